//! Cells: training their centroids, sealing rows in them, and searching some of them.
//!
//! docs/internals/cells.md describes the method.

mod assess;
mod assign;
mod recall;
mod sample;
mod sealer;
mod search;
mod train;
mod window;

pub use self::assess::measure_recall;
pub use self::recall::{Calibration, MeasuredRecall};
pub use self::sealer::{Change, Sealer};
pub use self::train::train;
pub use self::window::Urgency;
