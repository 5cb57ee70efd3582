//! What each route has served.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use bytes::Bytes;
use http_body::Frame;
use parking_lot::Mutex;
use truenear_core::Histogram;

use crate::{Protocol, Rule};

pub(crate) struct RouteStats {
    pub protocol: Protocol,
    /// `None` gathers the requests that match no route.
    pub rule: Option<Rule>,
    pub label: String,
    pub requests: AtomicU64,
    /// Of the requests that succeeded, since quick refusals would make an overloaded server look fast.
    pub times: Histogram,
    pub failures: Mutex<BTreeMap<ReplyStatus, u64>>,
}

impl RouteStats {
    pub(super) fn new(protocol: Protocol, rule: Option<Rule>) -> Self {
        let label = match (&rule, protocol) {
            (None, _) => "unmatched".to_owned(),
            (Some(rule), Protocol::Rest) => format!("{} {}", rule.method, rule.path),
            (Some(rule), Protocol::Grpc) => rule.path.clone(),
        };
        Self {
            protocol,
            rule,
            label,
            requests: 0.into(),
            times: Histogram::of_times(),
            failures: Mutex::default(),
        }
    }

    pub(super) fn record(&self, status: ReplyStatus, time: Duration) {
        self.requests.fetch_add(1, Relaxed);
        if status.is_success() {
            self.times.record_time(time);
        } else {
            *self.failures.lock().entry(status).or_default() += 1;
        }
    }

    /// Counts a failure if this frame ends a stream with one, after its headers reported success.
    pub(super) fn record_frame(&self, frame: &Result<Frame<Bytes>, axum::Error>) {
        let status = match frame {
            Ok(frame) => frame.trailers_ref().map(ReplyStatus::of_grpc),
            Err(_) => Some(ReplyStatus::Http(StatusCode::INTERNAL_SERVER_ERROR)),
        };
        if let Some(status) = status.filter(|status| !status.is_success()) {
            *self.failures.lock().entry(status).or_default() += 1;
        }
    }
}

/// A reply's status.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ReplyStatus {
    Http(StatusCode),
    Grpc(i32),
    /// The client left before there was a reply.
    Abandoned,
}

impl ReplyStatus {
    pub(super) fn of(protocol: Protocol, response: &Response) -> Self {
        if protocol == Protocol::Rest || response.status() != StatusCode::OK {
            return Self::Http(response.status());
        }
        Self::of_grpc(response.headers())
    }

    fn of_grpc(headers: &HeaderMap) -> Self {
        let status = headers.get(tonic::Status::GRPC_STATUS);
        Self::Grpc(status.map_or(0, |status| tonic::Code::from_bytes(status.as_bytes()).into()))
    }

    pub(super) fn is_success(self) -> bool {
        matches!(self, Self::Http(status) if status.as_u16() < 400) || self == Self::Grpc(0)
    }
}

impl fmt::Display for ReplyStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Http(status) => f.write_str(status.as_str()),
            Self::Grpc(status) => write!(f, "{:?}", tonic::Code::from(status)),
            Self::Abandoned => f.write_str("abandoned"),
        }
    }
}
