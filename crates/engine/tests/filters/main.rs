//! Filters through the whole engine, against a reference that shares no code with it.
//!
//! `TRUENEAR_TEST_DEVICE` lists the devices, such as `cuda:0,cpu`. The default is `cpu`.

mod generate;
mod histories;
mod reference;
mod truth_table;
mod world;
