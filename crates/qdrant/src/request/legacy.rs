//! The bodies of the search, recommend and discover routes that came before `query`. Each is a query by other names.

use serde::Deserialize;
use truenear_core::limits::BAG_IDS_MAX;
use truenear_core::{Dense, Strategy};

use super::explore::Pairs;
use super::json::by_kind;
use super::query::Params;

use super::{
    Example, Examples, Key, List, LookupFrom, Query, Rank, ShardKeys, Vector, Where, WithLookup, WithPayload,
    WithVector,
};

/// Declares a body with its own members and those that both share, and how it becomes a query.
macro_rules! legacy_body {
    ($name:ident { $($member:ident: $kind:ty),* } => $own:expr) => {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($member: $kind,)*
            filter: Option<Where>,
            params: Option<Params>,
            score_threshold: Option<f32>,
            #[serde(alias = "top")]
            limit: u64,
            offset: Option<u64>,
            with_payload: Option<WithPayload>,
            #[serde(alias = "with_vectors")]
            with_vector: Option<WithVector>,
            group_by: Option<Key>,
            group_size: Option<u64>,
            with_lookup: Option<WithLookup>,
            shard_key: Option<ShardKeys>,
        }

        impl From<$name> for Query {
            fn from(body: $name) -> Self {
                $(let $member = body.$member;)*
                Self {
                    filter: body.filter,
                    params: body.params,
                    score_threshold: body.score_threshold,
                    limit: Some(body.limit),
                    offset: body.offset,
                    with_payload: body.with_payload,
                    with_vector: body.with_vector,
                    group_by: body.group_by,
                    group_size: body.group_size,
                    with_lookup: body.with_lookup,
                    shard_key: body.shard_key,
                    ..$own
                }
            }
        }
    };
}

legacy_body! {
    Search { vector: SearchVector } => Query {
        query: Some(Rank::Nearest(Example::Vector(vector.vector), None)),
        using: vector.name,
        ..Query::default()
    }
}

legacy_body! {
    Recommend {
        positive: Option<List<Example, BAG_IDS_MAX>>,
        negative: Option<List<Example, BAG_IDS_MAX>>,
        strategy: Option<Strategy>,
        using: Option<String>,
        lookup_from: Option<LookupFrom>
    } => Query {
        query: Some(Rank::Recommend(Examples { positive, negative, strategy })),
        using,
        lookup_from,
        ..Query::default()
    }
}

legacy_body! {
    Discover {
        target: Option<Example>,
        context: Option<Pairs>,
        using: Option<String>,
        lookup_from: Option<LookupFrom>
    } => Query {
        query: Some(Rank::Discover(target, context.unwrap_or_default().0)),
        using,
        lookup_from,
        ..Query::default()
    }
}

struct SearchVector {
    name: Option<String>,
    vector: Vector,
}

#[derive(Deserialize)]
struct NamedVector {
    name: String,
    vector: Vector,
}

by_kind! {
    SearchVector, "an array of numbers, or an object with `name` and `vector`",
    array(dense: Dense) => Ok(SearchVector { name: None, vector: Vector::Dense(dense) }),
    object(named: NamedVector) => Ok(SearchVector { name: Some(named.name), vector: named.vector }),
}
