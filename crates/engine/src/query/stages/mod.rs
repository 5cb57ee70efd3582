//! The code of each kind of node. `Run::finish` chooses among them.

mod combination;
mod formula;
mod fusion;
mod host;
mod listing;
mod mmr;
mod nearest;
mod recommend;

pub use self::combination::Combination;
pub use self::fusion::Prefetched;
pub use self::listing::{at_random, by_id, by_value, by_value_now};
pub use self::nearest::Answer;
pub use self::recommend::{Recommendation, examples_method};
