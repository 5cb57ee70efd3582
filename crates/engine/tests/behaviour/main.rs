//! The engine as its callers see it. `TRUENEAR_TEST_DEVICE` lists the devices, such as `cuda:0,cpu`.
//! The default is `cpu`.

mod batches;
mod capacity;
mod catalogue;
mod cluster;
mod duplicates;
mod erasure;
mod explain;
mod field_histories;
mod fields;
mod gate;
mod group_commit;
mod histories;
mod ivf;
mod jobs;
mod lifecycle;
mod maps;
mod model;
mod multi_device;
mod payload_indexes;
mod pools;
mod ranking;
mod reads;
mod recall;
mod reservations;
mod searches;
mod shards;
mod support;
mod tenant_rows;
mod tenants;
mod tiers;
mod unloaded;
mod writes;
