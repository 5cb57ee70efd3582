//! Who sent a request, and whether they have sent too many. The engine decides what they may do.

mod hs256;
mod keys;
mod rate;
mod token;

pub(crate) use self::keys::Identity;
pub use self::keys::{Key, Keys};
pub(crate) use self::rate::Rates;
pub(crate) use self::token::ValueExists;
pub use self::token::sign as sign_token;
