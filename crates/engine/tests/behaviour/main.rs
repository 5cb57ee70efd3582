//! The engine as its callers see it. `TRUENEAR_TEST_DEVICE` names the device, which is `cpu` by default.

mod catalogue;
mod gate;
mod groups;
mod histories;
mod lifecycle;
mod model;
mod pools;
mod reads;
mod room;
mod searches;
mod support;
mod writes;
