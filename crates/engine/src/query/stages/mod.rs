//! The code of each kind of node. `Run::finish` chooses among them.

mod combination;
mod formula;
mod fusion;
mod listing;
mod mmr;
mod nearest;
mod recommend;
mod text;

pub use self::combination::Combination;
pub use self::fusion::Prefetched;
pub use self::listing::{at_random, by_id, by_value};
pub use self::nearest::Answer;
pub use self::recommend::{Recommendation, examples_method};
pub use self::text::by_text;
