//! What the engine promises about crashes and about space, on the CPU device.

mod crashes;
mod doubt;
mod full;
mod heap;
mod history;
mod levelling;
mod support;
