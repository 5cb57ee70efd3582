//! Lets the pages of listed origins call the server. A key never travels as a cookie, so no credentials are allowed.

use std::time::Duration;

use axum::http::HeaderValue;
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, Any, CorsLayer};

/// How long a browser may keep the answer to a preflight.
const PREFLIGHT_LIFETIME: Duration = Duration::from_secs(600);

pub(super) fn allows(listed: &[String], origin: &HeaderValue) -> bool {
    listed.iter().any(|listed| listed == "*" || origin.as_bytes().eq_ignore_ascii_case(listed.as_bytes()))
}

/// It goes around the guard, since a preflight has no key and a page must be able to read a refusal.
pub(super) fn layer(listed: Vec<String>) -> CorsLayer {
    CorsLayer::new()
        .allow_origin(AllowOrigin::predicate(move |origin, _| allows(&listed, origin)))
        .allow_methods(AllowMethods::mirror_request())
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers(Any)
        .max_age(PREFLIGHT_LIFETIME)
}
