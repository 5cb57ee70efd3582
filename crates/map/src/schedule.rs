//! The loss, its three phases and Adam, as the numbers that each step needs.
//!
//! With `s = 1 + ‖yᵢ − yⱼ‖²`, a near pair costs `w·s / (10 + s)`, a mid-near one `w·s / (10000 + s)` and a
//! further one `w / (1 + s)`. Each has the gradient `pull · (yᵢ − yⱼ) / (reach + ‖yᵢ − yⱼ‖²)²` at `yᵢ`.

use bytemuck::{Pod, Zeroable};

use crate::pairs::KINDS;

/// The first phase sorts out the global structure, the second the local, and the third refines that.
const PHASE_STEPS: [usize; 3] = [100, 100, 250];
pub const STEPS: usize = PHASE_STEPS[0] + PHASE_STEPS[1] + PHASE_STEPS[2];
const KNEES: [f32; KINDS] = [10.0, 10_000.0, 1.0];
const LEARNING_RATE: f64 = 1.0;
const DECAYS: [f32; 2] = [0.9, 0.999];
const EPSILON: f32 = 1e-7;

/// Mirrors `Step` in `kernels/wgsl/map.wgsl`.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Step {
    pub pulls: [f32; KINDS],
    /// With Adam's correction for its moments' start at zero.
    pub rate: f32,
    pub reaches: [f32; KINDS],
    pub epsilon: f32,
    pub decays: [f32; 2],
    padding: [f32; 2],
}

fn weights(step: usize) -> [f32; KINDS] {
    let [first, second, _] = PHASE_STEPS;
    if step < first {
        let done = step as f32 / first as f32;
        [2.0, 1000.0 * (1.0 - done) + 3.0 * done, 1.0]
    } else if step < first + second {
        [3.0, 3.0, 1.0]
    } else {
        [1.0, 0.0, 1.0]
    }
}

impl Step {
    pub fn new(step: usize) -> Self {
        let [near, mid_near, further] = weights(step);
        let [first, second] = DECAYS.map(|decay| 1.0 - f64::from(decay).powi(step as i32 + 1));
        Self {
            pulls: [2.0 * near * KNEES[0], 2.0 * mid_near * KNEES[1], -2.0 * further],
            rate: (LEARNING_RATE * second.sqrt() / first) as f32,
            reaches: KNEES.map(|knee| knee + 1.0),
            epsilon: EPSILON,
            decays: DECAYS,
            padding: [0.0; 2],
        }
    }
}
