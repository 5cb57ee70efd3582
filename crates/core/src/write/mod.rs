//! Requests that change a collection, and the mutations that they become.

pub mod batch;
pub mod edit;
pub mod mutation;
mod nested_edit;
