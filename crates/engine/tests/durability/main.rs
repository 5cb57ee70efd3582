//! What the engine promises about crashes and about space, on the CPU device.

mod crashes;
mod failed_writes;
mod full;
mod heap;
mod history;
mod steady_state;
mod support;
