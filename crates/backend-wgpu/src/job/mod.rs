//! A job's commands, the memory that they use, and their submission.

pub(crate) mod heap;
pub(crate) mod mirrors;
pub(crate) mod script;
pub(crate) mod slot;
pub(crate) mod workspace;
