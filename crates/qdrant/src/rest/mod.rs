//! Qdrant's REST routes.

pub mod cluster;
mod collections;
mod exchange;
mod matrix;
mod points;
mod service;
mod slashes;
mod snapshots;

use axum::http::Method;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use truenear_engine::Engine;
use truenear_guard::Access::{Open, Read, Write};
use truenear_guard::rest::json::json_response;
use truenear_guard::{Access, ApiError, Routes};

pub use self::service::service_routes;
pub use self::slashes::with_trailing_slashes;
use crate::error::{CLUSTERS, Error, QUOTAS, SHARD_SNAPSHOTS};
use crate::request::{Discover, Query, Recommend, Search, Update};
use crate::{TITLE, VERSION};

/// The routes that are answered only with the reason why not. `C` stands for a collection's path.
const REFUSED: &[(Method, &str, Access, &str)] = &[
    (Method::GET, "/quotas", Read, QUOTAS),
    (Method::PUT, "/quotas", Write, QUOTAS),
    (Method::GET, "C/shards/{*rest}", Read, SHARD_SNAPSHOTS),
    (Method::POST, "C/shards/{*rest}", Write, SHARD_SNAPSHOTS),
    (Method::PUT, "C/shards/{*rest}", Write, SHARD_SNAPSHOTS),
    (Method::DELETE, "C/shards/{*rest}", Write, SHARD_SNAPSHOTS),
    (Method::GET, "/cluster/{*rest}", Read, CLUSTERS),
    (Method::POST, "/cluster/{*rest}", Write, CLUSTERS),
    (Method::PUT, "/cluster/{*rest}", Write, CLUSTERS),
    (Method::DELETE, "/cluster/{*rest}", Write, CLUSTERS),
    (Method::POST, "C/cluster", Write, CLUSTERS),
];

const POINT_OPERATIONS: &[&str] =
    &["batch", "count", "delete", "discover", "payload", "query", "recommend", "scroll", "search", "vectors"];

fn new<S: Clone + Send + Sync + 'static>() -> Routes<S> {
    Routes::new(|error: ApiError| Error::from(error).into_response())
}

pub fn routes(engine: &Engine) -> Routes {
    let c = |rest: &str| format!("/collections/{{name}}{rest}");
    let served = new()
        .merge(snapshots::routes())
        .get("/", Open, version)
        .get("/livez", Open, async || "livez check passed")
        .get("/collections", Read, collections::list)
        .get(&c(""), Read, collections::describe)
        .put(&c(""), Write, collections::create)
        .patch(&c(""), Write, collections::change)
        .delete(&c(""), Write, collections::delete)
        .get(&c("/optimizations"), Read, collections::optimizations)
        .get(&c("/exists"), Read, collections::exists)
        .put(&c("/index"), Write, collections::declare_index)
        .delete(&c("/index/{item}"), Write, collections::forget_index)
        .get(&c("/shards"), Read, collections::shard_keys)
        .put(&c("/shards"), Write, collections::create_shard_key)
        .post(&c("/shards/delete"), Write, collections::delete_shard_key)
        .put(&c("/vectors/{item}"), Write, collections::add_vector)
        .delete(&c("/vectors/{item}"), Write, collections::remove_vector)
        .get("/aliases", Read, collections::aliases)
        .get(&c("/aliases"), Read, collections::aliases_of_collection)
        // A fixed `/collections/aliases` would hide a collection of that name from the other methods.
        .post(&c(""), Write, collections::change_aliases)
        .put(&c("/points"), Write, |it| points::update(it, Update::Upsert))
        .post(&c("/points/delete"), Write, |it| points::update(it, Update::Delete))
        .post(&c("/points/payload"), Write, |it| points::update(it, Update::SetPayload))
        .put(&c("/points/payload"), Write, |it| points::update(it, Update::OverwritePayload))
        .post(&c("/points/payload/delete"), Write, |it| points::update(it, Update::DeletePayload))
        .post(&c("/points/payload/clear"), Write, |it| points::update(it, Update::ClearPayload))
        .put(&c("/points/vectors"), Write, |it| points::update(it, Update::UpdateVectors))
        .post(&c("/points/vectors/delete"), Write, |it| points::update(it, Update::DeleteVectors))
        .post(&c("/points/batch"), Write, points::update_batch)
        .post(&c("/points"), Read, points::retrieve)
        .get(&c("/points/{item}"), Read, points::point)
        .post(&c("/points/scroll"), Read, points::scroll)
        .post(&c("/points/count"), Read, points::count)
        .post(&c("/facet"), Read, points::facet)
        .post(&c("/points/query"), Read, points::query)
        .post(&c("/points/query/batch"), Read, points::query_batch)
        .post(&c("/points/query/groups"), Read, points::groups::<Query>)
        .post(&c("/points/search"), Read, points::legacy::<Search>)
        .post(&c("/points/search/batch"), Read, points::legacy_batch::<Search>)
        .post(&c("/points/search/groups"), Read, points::groups::<Search>)
        .post(&c("/points/search/matrix/pairs"), Read, matrix::pairs)
        .post(&c("/points/search/matrix/offsets"), Read, matrix::offsets)
        .post(&c("/points/discover"), Read, points::legacy::<Discover>)
        .post(&c("/points/discover/batch"), Read, points::legacy_batch::<Discover>)
        .post(&c("/points/recommend"), Read, points::legacy::<Recommend>)
        .post(&c("/points/recommend/batch"), Read, points::legacy_batch::<Recommend>)
        .post(&c("/points/recommend/groups"), Read, points::groups::<Recommend>);
    // A fixed path would otherwise hide the point whose id is its last word.
    let served = POINT_OPERATIONS.iter().fold(served, |routes, &word| {
        routes.get(&c(&format!("/points/{word}")), Read, move |mut it: exchange::Exchange| {
            it.path.item = word.to_owned();
            points::point(it)
        })
    });
    let all = REFUSED.iter().fold(served, |routes, &(ref method, path, access, what)| {
        let path = path.strip_prefix('C').map_or(path.to_owned(), c);
        routes.on(method.clone(), &path, access, move || async move { Error::UnsupportedCall(what) })
    });
    all.with_state(engine.for_requests())
}

async fn version() -> Response {
    json_response(json!({"title": TITLE, "version": VERSION}).to_string().into_bytes())
}
