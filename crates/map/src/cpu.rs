//! The descent on the host's threads. `kernels/wgsl/map.wgsl` does the same on a card.

use std::ops::Range;

use rayon::prelude::*;
use truenear_device::DeviceError;

use crate::graph::Graph;
use crate::pairs::KINDS;
use crate::schedule::Step;
use crate::{Descent, Place, Problem};

/// Fewer points are not worth waking a thread.
const TASK_POINTS_MIN: usize = 512;

pub struct CpuDescent<'a> {
    graph: &'a Graph,
    places: Vec<Place>,
    next: Vec<Place>,
    /// The running means of each point's gradient and of its square.
    pub(crate) moments: Vec<[[f32; 2]; 2]>,
}

impl<'a> CpuDescent<'a> {
    pub fn new(Problem { graph, start }: &'a Problem) -> Self {
        Self { graph, places: start.clone(), next: start.clone(), moments: bytemuck::zeroed_vec(start.len()) }
    }
}

impl Descent for CpuDescent<'_> {
    fn take(&mut self, steps: Range<usize>) -> Result<(), DeviceError> {
        let Self { graph, places, next, moments } = self;
        for step in steps.map(Step::new) {
            let points = next.par_iter_mut().zip(&mut *moments).enumerate().with_min_len(TASK_POINTS_MIN);
            points.for_each(|(point, (next, [mean, square]))| {
                let (gradient, [keep_mean, keep_square]) =
                    (gradient(graph, places, point, &step), step.decays);
                for axis in 0..2 {
                    mean[axis] += (1.0 - keep_mean) * (gradient[axis] - mean[axis]);
                    square[axis] += (1.0 - keep_square) * (gradient[axis] * gradient[axis] - square[axis]);
                    next[axis] =
                        places[point][axis] - step.rate * mean[axis] / (square[axis].sqrt() + step.epsilon);
                }
            });
            std::mem::swap(places, next);
        }
        Ok(())
    }

    fn places(&mut self) -> Result<Vec<Place>, DeviceError> {
        Ok(self.places.clone())
    }
}

fn gradient(graph: &Graph, places: &[Place], point: usize, step: &Step) -> [f32; 2] {
    let ([x, y], mut total) = (places[point], [0.0; 2]);
    for kind in (0..KINDS).filter(|&kind| step.pulls[kind] != 0.0) {
        let (reach, pull) = (step.reaches[kind], step.pulls[kind]);
        for &partner in graph.list(point, kind) {
            let [other_x, other_y] = places[partner as usize];
            let (dx, dy) = (x - other_x, y - other_y);
            let spread = reach + dx * dx + dy * dy;
            let force = pull / (spread * spread);
            total = [total[0] + force * dx, total[1] + force * dy];
        }
    }
    total
}
