//! The web console at `/ui`: the files of `console/page`, which the build script embeds.

use std::hash::{DefaultHasher, Hash, Hasher};

use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};

use crate::Access::Open;
use crate::{ApiError, Routes};

/// Each file's name, media type and text.
const FILES: &[(&str, &str, &str)] = include!(concat!(env!("OUT_DIR"), "/console.rs"));

/// The page runs only its own files and talks only to its own server. With Trusted Types required and no
/// policy allowed, the browser refuses to parse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// The files hold no data, so they need no key. Every address is relative, so that a proxy may add a prefix.
pub fn routes() -> Routes {
    Routes::new(ApiError::into_response)
        .get("/ui", Open, async |headers: HeaderMap| file("index.html", &headers))
        .get("/ui/", Open, async || Redirect::temporary("../ui"))
        .get("/ui/{*file}", Open, async |uri: Uri, headers: HeaderMap| {
            match uri.path().strip_prefix("/ui/").unwrap_or_default() {
                "index.html" => Redirect::temporary("../ui").into_response(),
                name => file(name, &headers),
            }
        })
}

fn file(name: &str, request: &HeaderMap) -> Response {
    let Some(&(_, media_type, text)) = FILES.iter().find(|(known, ..)| *known == name) else {
        return ApiError::NoRoute(format!("/ui/{name}")).into_response();
    };
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    let tag = format!("\"{:x}\"", hasher.finish());
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // Under `no-referrer` a browser may send `Origin: null`, which a server without keys refuses.
        (header::REFERRER_POLICY, "same-origin"),
        // An upgrade must not meet the scripts of the version before.
        (header::CACHE_CONTROL, "no-cache"),
        (header::ETAG, tag.as_str()),
    ];
    match request.get(header::IF_NONE_MATCH) {
        Some(held) if held == tag.as_str() => (StatusCode::NOT_MODIFIED, headers).into_response(),
        _ => (headers, text).into_response(),
    }
}
