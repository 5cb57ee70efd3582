//! Scripts a pool. A dispatch sees one segment and a bag is summed in order, so members are first gathered.

use std::ops::Range;

use truenear_device::{Bags, Rows};
use wgpu::BindGroup;

use super::tiers::Tiers;
use crate::Wgpu;
use crate::job::script::{Script, Space};
use crate::kernels::params::{Frame, NONE};
use crate::kernels::{Kernel, THREADS, params};

/// Members in one round, which one thread may have to loop over.
const ROUND_MEMBERS_MAX: u64 = 32_768;

/// Sums these bags into words that start at `sums_at`.
pub(crate) fn script_pool(
    backend: &Wgpu,
    script: &mut Script,
    rows: &Rows<Wgpu>,
    bags: &Bags,
    part: Range<usize>,
    sums_at: u32,
) {
    let (frame, span) = (Frame::from(&rows.field), bags.span(part.clone()));
    let ends = bags.ends[part.clone()].iter().map(|end| end - span.start as u32);
    let edges: Vec<u32> = [0].into_iter().chain(ends).collect();
    let row_quads = u64::from(frame.row_quads);
    let round = (backend.share_bytes() / (16 * row_quads)).clamp(1, ROUND_MEMBERS_MAX) as usize;
    let mut task = params::Pool {
        edges_at: script.put(&edges),
        weights_at: bags.weights.as_ref().map_or(NONE, |weights| script.put(&weights[span.clone()])),
        divisors_at: bags.divisors.as_ref().map_or(NONE, |divisors| script.put(&divisors[part.clone()])),
        members_at: script.take(Space::Quads, round.min(span.len()) as u64 * row_quads),
        sums_at,
        carried_at: script.take(Space::Words, frame.dimension.into()),
        carry_at: script.take(Space::Words, frame.dimension.into()),
        ..Default::default()
    };
    script.clear(Space::Words.at(sums_at), part.len() * frame.dimension as usize);
    for members in bags.rows[span].chunks(round) {
        gather(&backend.tiers, script, rows, bytemuck::cast_slice(members), task.members_at);
        (task.first_member, task.end_member) = (task.end_member, task.end_member + members.len() as u32);
        task.first_bag = edges[1..].partition_point(|&end| end <= task.first_member) as u32;
        task.end_bag = edges.partition_point(|&start| start < task.end_member) as u32;
        let groups = ((task.end_bag - task.first_bag) * frame.dimension).div_ceil(THREADS);
        script.run(Kernel::Pool, groups, &frame, &task);
        std::mem::swap(&mut task.carried_at, &mut task.carry_at);
    }
}

fn gather(tiers: &Tiers, script: &mut Script, rows: &Rows<Wgpu>, members: &[u32], members_at: u32) {
    // Takes each row's place in the source, with its place among the members.
    let copy = |script: &mut Script, (frame, source): (&Frame, &BindGroup), places: &[(u32, u32)]| {
        let pairs: Vec<_> = places.iter().map(|&(from, to)| [from, to]).collect();
        let task = params::Gather { pairs_at: script.put(&pairs), count: pairs.len() as u32, members_at };
        let groups = (task.count * frame.row_quads).div_ceil(THREADS);
        script.run_on(Kernel::Gather, groups, (frame, &task), Some(source), None);
    };
    let (mut places, mut on_host): (Vec<(u32, u32)>, _) =
        (members.iter().copied().zip(0..).collect(), Vec::new());
    places.sort_unstable();
    for own in places.chunk_by(|a, b| a.0 >> rows.shift == b.0 >> rows.shift) {
        let (segment, own) =
            (rows.locate(own[0].0).0, own.iter().map(|&(row, to)| (rows.locate(row).1 as u32, to)));
        match &segment.split {
            Some(split) => on_host.extend(own.map(|(from, to)| (split, from, to))),
            None => copy(script, (&segment.frame, segment.group()), &own.collect::<Vec<_>>()),
        }
    }
    tiers.fetch(script, &Frame::from(&rows.field), &on_host, copy);
}
