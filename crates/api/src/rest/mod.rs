//! The REST front end.

mod collections;
mod extract;
mod json;
mod lists;
mod point_replies;
mod points;
mod search;
mod status;

use std::panic::AssertUnwindSafe;

use axum::Router;
use axum::extract::Request;
use axum::http::{Method, Uri};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use futures_util::FutureExt;

pub(crate) use json::json_response;

use crate::{Api, ApiError};

/// The native routes. Merge in any others, then [`finish`] the whole.
pub fn routes(api: Api) -> Router {
    let collection = |rest: &str| format!("/v1/collections/{{name}}{rest}");
    Router::new()
        .route("/healthz", get(status::healthz))
        .route("/readyz", get(status::readyz))
        .route("/v1/devices", get(status::devices))
        .route("/v1/collections", get(collections::list))
        .route(
            &collection(""),
            put(collections::create).get(collections::describe).delete(collections::delete),
        )
        .route(&collection("/snapshot"), get(collections::save).put(collections::restore))
        .route(&collection("/points"), put(points::upsert))
        .route(&collection("/points/vectors"), put(points::update_vectors))
        .route(&collection("/points/get"), post(points::get))
        .route(&collection("/points/delete"), post(points::delete))
        .route(&collection("/points/payload"), post(points::edit_payloads))
        .route(&collection("/points/count"), post(points::count))
        .route(&collection("/points/scroll"), post(points::scroll))
        .route(&collection("/search"), post(search::search))
        .route(&collection("/search/batch"), post(search::batch))
        .route(&collection("/pool"), post(search::pool))
        .route("/v1/aliases", get(collections::list_aliases))
        .route(
            "/v1/aliases/{name}",
            get(collections::get_alias).put(collections::set_alias).delete(collections::delete_alias),
        )
        .with_state(api)
}

/// Gives an unknown route, a wrong method and a handler's panic the shape of every other error.
pub fn finish(router: Router) -> Router {
    router.fallback(no_route).method_not_allowed_fallback(wrong_method).layer(from_fn(catch_panic))
}

async fn no_route(uri: Uri) -> ApiError {
    ApiError::NoRoute(uri.path().to_owned())
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    ApiError::WrongMethod { method, path: uri.path().to_owned() }
}

async fn catch_panic(request: Request, next: Next) -> Response {
    AssertUnwindSafe(next.run(request)).catch_unwind().await.unwrap_or_else(|_| ApiError::Bug.into_response())
}
