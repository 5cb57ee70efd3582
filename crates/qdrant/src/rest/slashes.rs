//! Qdrant answers a path that ends in slashes as it does without them.

use axum::Router;
use axum::extract::Request;
use axum::http::Uri;
use tonic::codegen::Service;

/// The first segments of Qdrant's paths.
const ROOTS: [&str; 11] = [
    "aliases",
    "cluster",
    "collections",
    "healthz",
    "issues",
    "livez",
    "metrics",
    "quotas",
    "readyz",
    "snapshots",
    "telemetry",
];

/// Only a request that matches no route pays for this. `router` is behind the guard already.
pub fn with_trailing_slashes(router: Router) -> Router {
    let routes = router.clone();
    router.fallback(move |mut request: Request| {
        if let Some(uri) = trimmed(request.uri()) {
            *request.uri_mut() = uri;
        }
        routes.clone().call(request)
    })
}

fn trimmed(uri: &Uri) -> Option<Uri> {
    let path = uri.path().strip_suffix('/')?.trim_end_matches('/');
    path.split('/').nth(1).filter(|root| ROOTS.contains(root))?;
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = format!("{path}?{}", uri.query().unwrap_or_default()).parse().ok();
    Uri::from_parts(parts).ok()
}
