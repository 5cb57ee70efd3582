//! Laying points out in two dimensions.

use schemars::JsonSchema;
use serde::{Serialize, Serializer};
use truenear_core::{Ids, Map};

use crate::openapi::shapes;

#[derive(Serialize, JsonSchema)]
pub struct MapReply<'a> {
    /// In id order.
    #[serde(serialize_with = "each_id")]
    #[schemars(with = "Vec<shapes::Id>")]
    ids: &'a Ids,
    /// One place for each id.
    xy: &'a [[f32; 2]],
    /// The points that have a vector in the field and pass the filter.
    matches: u64,
    /// Where the layout was optimised: `cpu` or `wgpu:N`.
    device: &'a str,
}

impl<'a> From<&'a Map> for MapReply<'a> {
    fn from(Map { ids, xy, matches, device }: &'a Map) -> Self {
        Self { ids, xy, matches: *matches, device }
    }
}

fn each_id<S: Serializer>(ids: &Ids, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(ids.iter())
}
