//! The id by which a reply and its lines in the log are matched.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};

use axum::http::{HeaderMap, HeaderName, HeaderValue};

pub(crate) const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const ID_BYTES_MAX: usize = 128;

tokio::task_local! {
    // A tracing span would format the id for every request, though few of them log anything.
    pub(crate) static CURRENT: HeaderValue;
}

/// The id of the request that this task is handling.
pub(crate) fn current_request_id() -> Option<String> {
    CURRENT.try_with(|id| text(id).to_owned()).ok()
}

pub(crate) fn text(id: &HeaderValue) -> &str {
    id.to_str().unwrap_or_default()
}

/// Counts on from a random start, so that those of two runs differ.
pub(crate) struct RequestIds(AtomicU64);

impl RequestIds {
    pub fn new() -> Self {
        Self(RandomState::new().hash_one(0).into())
    }

    /// The client's own, if it is a plain word that cannot forge part of a log line, or else a new one.
    pub fn of(&self, headers: &HeaderMap) -> HeaderValue {
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(byte);
        let given = headers.get(REQUEST_ID);
        let given =
            given.filter(|id| (1..=ID_BYTES_MAX).contains(&id.len()) && id.as_bytes().iter().all(is_plain));
        given.cloned().unwrap_or_else(|| {
            let number = self.0.fetch_add(1, Ordering::Relaxed);
            let digits: [u8; 16] =
                std::array::from_fn(|at| b"0123456789abcdef"[(number >> (60 - 4 * at)) as usize & 15]);
            HeaderValue::from_bytes(&digits).expect("hex digits are valid")
        })
    }
}
