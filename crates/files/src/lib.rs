//! Reads and writes files of vectors, points and hits. It knows no server.
//!
//! Libraries take each format apart into records of named columns. `layout` says which columns are the id, the
//! vectors and the payload, and `record` makes a row of them. [`Input`] joins files and looks a little way ahead,
//! and [`Batches`] checks their rows, numbers them and packs them.

mod arrays;
mod batches;
mod columnar;
mod context;
mod error;
mod input;
mod json;
mod json_text;
mod layout;
mod listing;
mod matrix;
mod numbers;
mod open;
mod options;
mod record;
mod source;
mod table;
mod threads;
mod vector;
mod window;
pub mod write;

pub use batches::{Batch, Batches, Event, Plan, Position, ReadError};
pub use error::{BadRow, FileError, FileFault, LayoutFault, Place, RowFault};
pub use input::Input;
pub use listing::STANDARD_INPUT;
pub use options::{Dtype, Encoding, Format, ReadOptions};
pub use source::Progress;
