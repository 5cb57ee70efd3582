//! Pooled lookups, which sum bags of stored rows.

use std::ops::Range;

use truenear_device::{Bags, Rows};

use crate::Cpu;

/// Bags that a thread takes at a time.
const TASK_BAGS: usize = 16;
/// Reaching a row at random takes about as long as scanning this many bytes.
const ROW_SEEK_WORK: usize = 1024;

pub(crate) fn sum_bags(cpu: &Cpu, rows: &Rows<Cpu>, bags: &Bags, part: Range<usize>) -> Vec<f32> {
    let dimension = rows.field.dimension as usize;
    let mut pooled = vec![0.0; part.len() * dimension];
    let work = bags.span(part.clone()).len() * (rows.field.row_bytes() + ROW_SEEK_WORK);
    let tasks = pooled.chunks_mut(TASK_BAGS * dimension).zip(part.step_by(TASK_BAGS));
    cpu.threads.map(tasks, work, |(sums, first)| {
        let (mut sum, mut spare) = (vec![0.0; dimension], Vec::new());
        for (out, bag) in sums.chunks_mut(dimension).zip(first..) {
            cpu.kernel.vectorised(
                #[inline(always)]
                || sum_bag(rows, bags, bag, out, &mut sum, &mut spare),
            );
        }
    });
    pooled
}

/// Leaves `out` alone if the bag is empty.
#[inline(always)]
fn sum_bag(
    rows: &Rows<Cpu>,
    bags: &Bags,
    bag: usize,
    out: &mut [f32],
    sum: &mut [f64],
    spare: &mut Vec<f32>,
) {
    let members = bags.span(bag..bag + 1);
    if members.is_empty() {
        return;
    }
    // Negative zero is the one value that changes nothing it is added to.
    sum.fill(-0.0);
    for member in members {
        let (segment, row) = rows.locate(bags.rows[member].0);
        let weight = bags.weights.as_ref().map_or(1.0, |weights| f64::from(weights[member]));
        for (sum, &value) in sum.iter_mut().zip(segment.vector(row, spare)) {
            *sum += weight * f64::from(value);
        }
    }
    let divisor = bags.divisors.as_ref().map_or(1.0, |divisors| f64::from(divisors[bag]));
    out.iter_mut().zip(&*sum).for_each(|(out, sum)| *out = (sum / divisor) as f32);
}
