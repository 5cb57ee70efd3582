//! PaCMAP (Wang, Huang, Rudin and Shaposhnik, JMLR 22, 2021): lays points out in two dimensions.
//!
//! The caller feeds its rows to a [`Projection`], finds each distinct one's [`Neighbours`], and makes a
//! [`Problem`] of both. A [`CpuDescent`] or a [`GpuDescent`] then takes its steps. This crate knows matrices
//! and neighbour lists, not ids or collections.
//!
//! Host work runs on the current rayon pool, and no result depends on the number of its threads.

mod cpu;
mod gpu;
mod graph;
mod neighbours;
mod pairs;
mod problem;
mod projection;
mod random;
mod resources;
mod schedule;
#[cfg(test)]
mod tests;

pub use cpu::CpuDescent;
pub use gpu::{Gpu, GpuDescent};
pub use neighbours::Neighbours;
pub use problem::{Descent, Problem};
pub use projection::Projection;
pub use random::Random;
pub use resources::{MapResources, MemoryShare};
pub use schedule::STEPS;

/// A point's place on the map.
pub type Place = [f32; 2];

/// Stands where a list has no point.
const NONE: u32 = u32::MAX;
