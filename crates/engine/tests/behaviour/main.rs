//! The engine as its callers see it. `TRUENEAR_TEST_DEVICE` lists the devices, such as `cuda:0,cpu`.
//! The default is `cpu`.

mod catalogue;
mod erasure;
mod gate;
mod groups;
mod histories;
mod ivf;
mod jobs;
mod lifecycle;
mod maps;
mod model;
mod pools;
mod ranking;
mod reads;
mod room;
mod searches;
mod spread;
mod support;
mod tiers;
mod writes;
