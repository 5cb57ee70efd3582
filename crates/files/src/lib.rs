//! Reads and writes files of vectors, points and hits. It knows no server.
//!
//! Each format's reader gives rows, or blocks of bare vectors. [`Input`] joins files and looks a little way
//! ahead, and [`Batches`] checks their rows, numbers them and packs them. Memory is bounded at every step.

mod batches;
mod error;
mod input;
mod json;
mod layout;
mod limits;
mod matrix;
mod open;
mod options;
mod parquet;
mod reader;
mod record;
mod source;
mod sparse;
mod table;
mod vecs;
mod vector_text;
mod window;
pub mod write;

pub use batches::{Batch, Batches, Event, Plan, Position, ReadError};
pub use error::{BadRow, FileError, FileFault, LayoutFault, Place, RowFault};
pub use input::Input;
pub use options::{Encoding, Format, ReadOptions};
pub use source::{Progress, STANDARD_INPUT};
