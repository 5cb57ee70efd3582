//! What a descent starts from, and what every descent can do.

use std::ops::Range;

use truenear_device::DeviceError;

use crate::graph::Graph;
use crate::pairs::{POINTS_MIN, Pairs};
use crate::random::Use;
use crate::{Neighbours, Place, Projection};

/// The start is tiny, so that the first steps can still move any point past any other.
const START_RADIUS: f64 = 0.01;
/// Points that start in one place or on one line would never leave it.
const JITTER: f32 = 1e-5;
/// The size of a map that is only PCA: about that of any other.
const PLAIN_RADIUS: f64 = 10.0;

/// The pairs, and where the points start.
pub struct Problem {
    pub(crate) graph: Graph,
    pub(crate) start: Vec<Place>,
}

impl Problem {
    /// The most host memory that a point takes at any stage, from its projection to its place.
    pub const HOST_BYTES_A_POINT: u64 = 768;

    /// `neighbours` is of the projection's points, once copies are merged. `go_on` is asked between stages, and
    /// its error ends the work.
    pub fn new<E>(
        projection: Projection,
        mut neighbours: Neighbours,
        seed: u64,
        go_on: impl Fn() -> Result<(), E>,
    ) -> Result<Self, E> {
        let points = projection.points.len();
        neighbours.blend(&projection);
        let near = go_on().map(|()| neighbours.near_pairs())?;
        drop(neighbours);
        let mid_near = go_on().map(|()| Pairs::mid_near(&projection, seed))?;
        let further = go_on().map(|()| Pairs::further(points, &near, seed))?;
        let (radius, jitter) = if points < POINTS_MIN { (PLAIN_RADIUS, 0.0) } else { (START_RADIUS, JITTER) };
        let (mut start, mut random) = (projection.flatten(radius), Use::Jitter.of(seed));
        start.as_flattened_mut().iter_mut().for_each(|value| *value += jitter * random.signed());
        drop(projection);
        go_on().map(|()| Self { graph: Graph::new(points, &[near, mid_near, further]), start })
    }

    /// Without pairs, no step moves anything.
    pub fn has_pairs(&self) -> bool {
        !self.graph.partners.is_empty()
    }
}

/// Adam on the loss of one [`Problem`]. The same steps give the same places, however they are grouped.
pub trait Descent {
    /// Returns once these steps are done. Calls must cover `0..STEPS` in order.
    fn take(&mut self, steps: Range<usize>) -> Result<(), DeviceError>;

    fn places(&mut self) -> Result<Vec<Place>, DeviceError>;
}
