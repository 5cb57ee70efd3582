//! Files in and out, with no server.

mod bad_rows;
mod batching;
mod dumps;
mod fixture;
mod properties;
mod spellings;
mod values;
