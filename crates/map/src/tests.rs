//! The method against its definition. Tests of the card run on the best adapter, be it a software one.

use truenear_backend_wgpu::Compute;
use truenear_device::WgpuTuning;

use super::*;
use crate::graph::{CHOSEN_MAX, Graph};
use crate::pairs::{KINDS, POINTS_MIN, Pairs, widths};
use crate::schedule::Step;

const DIMENSION: usize = 40;

fn gpu(tuning: WgpuTuning) -> Gpu {
    Gpu::new(Compute::open(0, &tuning).unwrap()).unwrap()
}

/// Uniform in a box, whose sides along the last two axes are 5 and 20 times the others.
fn rows(points: usize) -> Vec<f32> {
    let mut random = Random::new(7);
    let side = |at| [20.0, 5.0].get(DIMENSION - 1 - at % DIMENSION).unwrap_or(&1.0);
    (0..points * DIMENSION).map(|at| 100.0 + side(at) * random.signed()).collect()
}

fn projection(rows: &[f32], dimension: usize, directions_only: bool) -> Projection {
    let mut projection = Projection::fit(rows.to_vec(), dimension, directions_only, 0);
    projection.extend(rows.to_vec());
    projection
}

fn distance(rows: &[f32], dimension: usize, a: usize, b: usize) -> f32 {
    (0..dimension).map(|at| (rows[a * dimension + at] - rows[b * dimension + at]).powi(2)).sum::<f32>().sqrt()
}

fn neighbours(rows: &[f32], dimension: usize) -> Neighbours {
    let points = rows.len() / dimension;
    let mut neighbours = Neighbours::new(points);
    neighbours.fill(0..points, |own| {
        let mut all: Vec<_> =
            (0..points).map(|other| (other as u32, distance(rows, dimension, own, other))).collect();
        all.sort_by(|a, b| a.1.total_cmp(&b.1));
        all.into_iter()
    });
    neighbours
}

fn pairs(points: usize) -> [Pairs; KINDS] {
    let rows = rows(points);
    let near = neighbours(&rows, DIMENSION).near_pairs();
    let further = Pairs::further(points, &near, 0);
    [near, Pairs::mid_near(&projection(&rows, DIMENSION, false), 0), further]
}

fn problem(points: usize, seed: u64) -> Problem {
    let rows = rows(points);
    Problem::new(projection(&rows, DIMENSION, false), neighbours(&rows, DIMENSION), seed, || Ok::<_, ()>(()))
        .unwrap()
}

fn descend(mut descent: impl Descent, steps: usize, at_once: usize) -> Vec<Place> {
    (0..steps).step_by(at_once).for_each(|first| descent.take(first..steps.min(first + at_once)).unwrap());
    descent.places().unwrap()
}

/// As the paper states it.
fn loss(pairs: &[Pairs; KINDS], [near, mid_near, further]: [f64; KINDS], places: &[[f64; 2]]) -> f64 {
    let sum = |pairs: &Pairs, cost: fn(f64) -> f64| {
        let ends = pairs
            .partners
            .iter()
            .enumerate()
            .map(|(at, &to)| (places[at / pairs.width], places[to as usize]));
        ends.map(|(a, b)| cost(1.0 + (a[0] - b[0]).powi(2) + (a[1] - b[1]).powi(2))).sum::<f64>()
    };
    near * sum(&pairs[0], |s| s / (10.0 + s))
        + mid_near * sum(&pairs[1], |s| s / (10_000.0 + s))
        + further * sum(&pairs[2], |s| 1.0 / (1.0 + s))
}

/// `moments` takes one step from the start. Adam's mean is then a fixed share of the gradient.
fn check_gradient(moments: impl Fn(&Problem, usize) -> Vec<[[f32; 2]; 2]>) {
    const POINTS: usize = 70;
    const NUDGE: f64 = 1e-5;
    let (pairs, mut random) = (pairs(POINTS), Random::new(3));
    let phases = [
        (0, [2.0, 1000.0, 1.0]),
        (50, [2.0, 501.5, 1.0]),
        (100, [3.0, 3.0, 1.0]),
        (199, [3.0, 3.0, 1.0]),
        (200, [1.0, 0.0, 1.0]),
    ];
    for ((step, weights), radius) in phases.into_iter().flat_map(|phase| [(phase, 2.0), (phase, 40.0)]) {
        let start: Vec<Place> = (0..POINTS).map(|_| [0; 2].map(|_| radius * random.signed())).collect();
        let places: Vec<_> = start.iter().map(|place| place.map(f64::from)).collect();
        let moments = moments(&Problem { graph: Graph::new(POINTS, &pairs), start }, step);
        for (point, axis) in (0..POINTS).flat_map(|point| [(point, 0), (point, 1)]) {
            let nudged = |by: f64| {
                let mut places = places.clone();
                places[point][axis] += by;
                loss(&pairs, weights, &places)
            };
            let expected = (nudged(NUDGE) - nudged(-NUDGE)) / (2.0 * NUDGE);
            let actual = f64::from(moments[point][0][axis] / (1.0 - Step::new(step).decays[0]));
            let error = (actual - expected).abs();
            assert!(error < 2e-5 * (1.0 + expected.abs()), "step {step}: {actual} for {expected}");
        }
    }
}

#[test]
fn the_gradient_on_the_cpu_agrees_with_finite_differences() {
    check_gradient(|problem, step| {
        let mut descent = CpuDescent::new(problem);
        descent.take(step..step + 1).unwrap();
        descent.moments
    });
}

#[test]
#[ignore = "needs a wgpu adapter; scripts/test runs it where there is one"]
fn the_gradient_on_the_card_agrees_with_finite_differences_on_wgpu() {
    let gpu = gpu(WgpuTuning::default());
    check_gradient(|problem, step| {
        let mut descent = GpuDescent::new(&gpu, problem).unwrap();
        descent.take(step..step + 1).unwrap();
        descent.moments().unwrap()
    });
}

#[test]
fn the_first_step_moves_each_coordinate_by_the_learning_rate() {
    let problem = problem(100, 0);
    let moved = descend(CpuDescent::new(&problem), 1, 1);
    for (after, before) in moved.as_flattened().iter().zip(problem.start.as_flattened()) {
        assert!(((after - before).abs() - 1.0).abs() < 0.05, "{before} to {after}");
    }
}

#[test]
#[ignore = "needs a wgpu adapter; scripts/test runs it where there is one"]
fn the_card_follows_the_cpu_and_repeats_itself_however_its_work_is_divided_on_wgpu() {
    let narrow = WgpuTuning { dispatch_groups_max: Some(1), ..WgpuTuning::default() };
    let (whole, sharded) = (gpu(WgpuTuning::default()), gpu(narrow));
    let problem = problem(300, 0);
    let on = |gpu, steps, at_once| descend(GpuDescent::new(gpu, &problem).unwrap(), steps, at_once);
    for (card, cpu) in
        on(&whole, 5, 5).as_flattened().iter().zip(descend(CpuDescent::new(&problem), 5, 5).as_flattened())
    {
        assert!((card - cpu).abs() < 1e-2, "{card} and {cpu}");
    }
    assert_eq!(on(&whole, STEPS, STEPS), on(&sharded, STEPS, 7));
}

#[test]
#[ignore = "needs a wgpu adapter; scripts/test runs it where there is one"]
fn a_lost_card_is_an_error_on_wgpu() {
    let compute = Compute::open(0, &WgpuTuning::default()).unwrap();
    let (device, gpu, problem) = (compute.device().clone(), Gpu::new(compute).unwrap(), problem(50, 0));
    let mut descent = GpuDescent::new(&gpu, &problem).unwrap();
    device.destroy();
    assert!(descent.take(0..1).is_err() && descent.places().is_err() && gpu.health().is_err());
    assert!(GpuDescent::new(&gpu, &problem).is_err());
}

#[test]
fn the_seed_alone_decides_the_map_whatever_the_threads() {
    let map = |threads, seed| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| descend(CpuDescent::new(&problem(1100, seed)), 20, threads))
    };
    let first = map(1, 5);
    assert_eq!(first, map(3, 5));
    assert_ne!(first, map(3, 6));
}

#[test]
fn the_start_is_the_two_widest_axes_at_any_magnitude() {
    let rows = rows(2000);
    for scale in [1e-30, 1.0, 1e12] {
        let scaled: Vec<_> = rows.iter().map(|value| value * scale).collect();
        let places = projection(&scaled, DIMENSION, false).flatten(1.0);
        for axis in 0..2 {
            let truth = rows.chunks(DIMENSION).map(|row| row[DIMENSION - 1 - axis] - 100.0);
            let sums = places.iter().zip(truth).fold([0.0; 3], |[ab, aa, bb], (place, b)| {
                [ab + place[axis] * b, aa + place[axis].powi(2), bb + b * b]
            });
            assert!(sums[0].abs() / (sums[1] * sums[2]).sqrt() > 0.99, "axis {axis} at {scale}: {sums:?}");
        }
    }
}

/// A job reads rows in pieces whose sizes depend on timing.
#[test]
fn a_sketch_does_not_depend_on_the_pieces_in_which_rows_come() {
    const WIDE: usize = 15 * DIMENSION;
    let rows = rows(15 * 300);
    let mut pieces = Projection::fit(rows.clone(), WIDE, true, 0);
    rows.chunks(13 * WIDE).for_each(|piece| pieces.extend(piece.to_vec()));
    assert_eq!(pieces.points, projection(&rows, WIDE, true).points);
}

#[test]
fn copies_merge_and_under_cosine_so_do_multiples() {
    let rows = [1.0, 0.0, 3.0, 4.0, 1.0, -0.0, 6.0, 8.0, 0.0, 0.0, 3.0, 4.0];
    assert_eq!(projection(&rows, 2, false).merge_copies(), [0, 1, 0, 2, 3, 1]);
    let mut directions = projection(&rows, 2, true);
    let before = directions.points.clone();
    assert_eq!(directions.merge_copies(), [0, 1, 0, 1, 2, 1]);
    assert_eq!(directions.points, [before[0], before[1], before[4]]);
}

#[test]
fn pairs_are_distinct_and_of_their_kind_at_every_size() {
    for points in [POINTS_MIN, 17, 35, 36, 37, 400] {
        let ([near, mid_near, further], rows) = (pairs(points), rows(points));
        assert_eq!([near.width, mid_near.width, further.width], widths(points));
        for point in 0..points {
            let mut ends = [near.of(point), further.of(point), &[point as u32]].concat();
            ends.sort();
            assert!(ends.is_sorted_by(|a, b| a < b) && !ends.contains(&NONE), "{ends:?}");
        }
        let mean_rank = |pairs: &Pairs| {
            let rank = |(at, &to): (usize, &u32)| {
                let apart = |other| distance(&rows, DIMENSION, at / pairs.width, other);
                (0..points).filter(|&other| apart(other) < apart(to as usize)).count()
            };
            pairs.partners.iter().enumerate().map(rank).sum::<usize>() as f32
                / (pairs.partners.len() * points) as f32
        };
        if points == 400 {
            // The second of six draws is expected 2/7 of the way out.
            let ranks = [&near, &mid_near, &further].map(mean_rank);
            assert!(
                ranks[0] < 0.03 && (ranks[1] - 2.0 / 7.0).abs() < 0.02 && (ranks[2] - 0.51).abs() < 0.02,
                "{ranks:?}"
            );
        }
    }
}

#[test]
fn a_point_prefers_sparse_neighbours_to_a_nearer_crowd() {
    // Point 0 has a tight crowd of 30 at distance 1, and a loose line that starts at distance 2.
    let crowd = (0..30).map(|at| -1.0 - 1e-4 * at as f32);
    let rows: Vec<_> = [0.0].into_iter().chain(crowd).chain((2..40).map(|at| at as f32)).collect();
    let near = neighbours(&rows, 1).near_pairs();
    assert_eq!(near.of(0), (31..41).collect::<Vec<_>>());
}

#[test]
fn the_sketch_chooses_among_neighbours_that_are_equally_far() {
    let (line, mut neighbours): (Vec<_>, _) = ((0..40).map(|at| at as f32).collect(), Neighbours::new(40));
    neighbours.fill(0..40, |_| (5..40).rev().map(|other| (other, 1.0)));
    assert_eq!(neighbours.near_pairs().of(0), (30..40).rev().collect::<Vec<_>>());
    neighbours.blend(&projection(&line, 1, false));
    assert_eq!(neighbours.near_pairs().of(0), (5..15).collect::<Vec<_>>());
}

#[test]
fn a_hub_feels_a_bounded_and_even_share_of_its_pairs() {
    let points = 4 * CHOSEN_MAX as usize + 1;
    let hub = |point, partners: &mut [u32]| partners[0] = if point == 0 { NONE } else { 0 };
    let graph = Graph::new(
        points,
        &[Pairs::choose(points, 1, hub), Pairs::choose(points, 0, hub), Pairs::choose(points, 0, hub)],
    );
    assert_eq!(graph.list(0, 0), (1..=CHOSEN_MAX).map(|at| 4 * at).collect::<Vec<_>>());
    assert!((1..points).all(|point| graph.list(point, 0) == [0] && graph.list(point, 2).is_empty()));
}
