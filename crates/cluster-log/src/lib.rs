//! One log in a bucket, whose conditional writes settle every conflict. `docs/internals/cluster.md` gives the
//! protocol and the format.
//!
//! A [`Node`] follows the log, and takes it over when its leader falls silent. It knows entries as bytes, and
//! hands them to a [`Replica`]. All its I/O, time and randomness come from an [`Env`], so the simulation in
//! `tests` runs the code that a server runs.

mod blob;
mod conditions;
mod env;
mod error;
mod head;
mod key;
mod node;
mod peer;
mod reader;
mod replica;
mod slot;

pub use blob::{Blob, PART_BYTES};
pub use conditions::check_conditions;
pub use env::{Condition, Env, Object, Rule};
pub use error::{LogError, Result};
pub use head::{Head, Saved};
pub use key::{BlobId, Folder, Key};
pub use node::{Config, NewPiece, Node, Receipt, Route, Status, Upload, Uploaded};
pub use peer::{Member, Reply, Request};
pub use replica::{Replica, Tail, replay_until};
pub use slot::{Entry, Piece, Position, Slot};
