//! The REST front end.

mod collections;
mod duplicates;
mod extract;
mod fields;
mod index;
mod jobs;
mod map;
mod npy_hits;
mod payload_index;
mod point_replies;
mod points;
mod pool;
mod ranks;
mod search;
mod search_request;
mod search_vector;
mod status;
mod values;

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::response::IntoResponse;
use bytes::Bytes;
use truenear_guard::rest::{json, lists};

use crate::openapi::{self, Operation, schemas};
use crate::{Access, Api, ApiError, Guard, Protocol, Routes};

/// The native routes. Merge in any others, then [`finish`] the whole.
pub fn routes(api: Api) -> Routes {
    status::routes()
        .merge(collections::routes())
        .merge(fields::routes())
        .merge(points::routes())
        .merge(values::routes())
        .merge(search::routes())
        .merge(pool::routes())
        .merge(index::routes())
        .merge(payload_index::routes())
        .merge(jobs::routes())
        .merge(map::routes())
        .merge(duplicates::routes())
        .with_state(api)
        .merge(crate::console::routes())
}

fn native<S: Clone + Send + Sync + 'static>() -> Routes<S> {
    Routes::new(ApiError::into_response)
}

/// The path of something that belongs to a collection.
fn in_collection(rest: &str) -> String {
    format!("/v1/collections/{{name}}{rest}")
}

/// Adds `/openapi.json`, and puts everything behind the guard.
pub fn finish(routes: Routes, guard: &Guard) -> Router {
    let document = Arc::new(OnceLock::<Bytes>::new());
    let served = document.clone();
    let serve = async move || json::json_bytes(served.get().cloned().unwrap_or_default());
    let own = native()
        .get("/openapi.json", Access::Open, serve)
        .doc(Operation::new("openapi", "This document").gives::<schemas::Document>());
    let routes = routes.merge(own);
    document.get_or_init(|| format!("{}\n", openapi::document(routes.rules())).into());
    guard.protect(Protocol::Rest, routes)
}
