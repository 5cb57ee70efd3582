//! Finds the rows of filters that list their labels, in one pass for all the filters of a batch.

use truenear_core::{Label, Predicate};
use truenear_device::Rows;

use crate::Cpu;
use crate::codes::kernel::BLOCK_ROWS;

/// The blocks whose labels one thread tests at a time.
const TASK_BLOCKS: usize = 2048;

/// The shortest list that has every label that passes.
pub(super) fn required_list(test: &Predicate) -> Option<&[Label]> {
    match test {
        Predicate::Labels(labels) => Some(labels),
        Predicate::Shared(inner) => required_list(inner),
        Predicate::All(parts) => parts.iter().filter_map(required_list).min_by_key(|list| list.len()),
        _ => None,
    }
}

/// Some labels, each with every row that has it, live or not. They ascend.
pub(super) struct RowsByLabel(Vec<(Label, u32)>);

impl RowsByLabel {
    pub fn new(cpu: &Cpu, rows: &Rows<Cpu>, lists: &[&[Label]]) -> Self {
        let Some(&last) = lists.iter().filter_map(|list| list.last()).max() else { return Self(Vec::new()) };
        let mut wanted = vec![0_u32; last as usize / 32 + 1];
        lists.iter().copied().flatten().for_each(|&label| wanted[label as usize / 32] |= 1 << (label % 32));
        let tasks = rows.segments.iter().zip(0_u32..).flat_map(|(&(segment, count), at)| {
            let end = (count as usize).div_ceil(BLOCK_ROWS);
            (0..end)
                .step_by(TASK_BLOCKS)
                .map(move |first| (segment, at << rows.shift, first..end.min(first + TASK_BLOCKS)))
        });
        let tasks: Vec<_> = tasks.collect();
        let work = tasks.iter().map(|task| task.2.len()).sum::<usize>() * BLOCK_ROWS * 32;
        let found = cpu.threads.map(tasks, work, |(segment, first_row, blocks)| {
            let mut found = Vec::new();
            for (block, labels) in blocks.filter_map(|block| Some((block, segment.block(block)?.labels))) {
                let is_wanted =
                    |label: Label| wanted.get(label as usize / 32).map_or(0, |word| word >> (label % 32) & 1);
                let mut lanes = labels.iter().rfold(0, |lanes, &label| lanes << 1 | is_wanted(label));
                while lanes != 0 {
                    let lane = lanes.trailing_zeros();
                    found.push((labels[lane as usize], first_row + (block * BLOCK_ROWS) as u32 + lane));
                    lanes &= lanes - 1;
                }
            }
            found
        });
        let mut pairs = found.concat();
        pairs.sort_unstable_by_key(|&(label, _)| label);
        Self(pairs)
    }

    /// The rows of one of the lists.
    pub fn rows(&self, labels: &[Label]) -> Vec<u32> {
        let (mut rest, mut rows) = (&self.0[..], Vec::with_capacity(labels.len()));
        for &label in labels {
            let mut reach = 16;
            while rest.get(reach).is_some_and(|pair| pair.0 < label) {
                reach *= 4;
            }
            rest = &rest[rest[..reach.min(rest.len())].partition_point(|pair| pair.0 < label)..];
            rows.extend(rest.iter().take_while(|pair| pair.0 == label).map(|pair| pair.1));
        }
        rows
    }
}
