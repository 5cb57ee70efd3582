//! What a point is made of: ids, payloads, and dense and sparse vectors.

pub mod components;
pub mod dense;
pub mod ids;
pub mod matrix;
pub mod members;
pub mod payload;
pub mod sparse;
