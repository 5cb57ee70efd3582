//! What each route has served.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::Response;
use parking_lot::Mutex;
use truenear_core::Histogram;

use crate::{Protocol, Rule};

pub(crate) struct Traffic {
    pub protocol: Protocol,
    /// `None` gathers the requests that match no route.
    pub rule: Option<Rule>,
    pub label: String,
    /// Of the requests that succeeded, since quick refusals would make an overloaded server look fast.
    pub times: Histogram,
    pub failures: Mutex<BTreeMap<Ending, u64>>,
}

impl Traffic {
    pub(super) fn new(protocol: Protocol, rule: Option<Rule>) -> Self {
        let label = match (&rule, protocol) {
            (None, _) => "unmatched".to_owned(),
            (Some(rule), Protocol::Rest) => format!("{} {}", rule.method, rule.path),
            (Some(rule), Protocol::Grpc) => rule.path.clone(),
        };
        Self { protocol, rule, label, times: Histogram::of_times(), failures: Mutex::default() }
    }

    pub(super) fn record(&self, ending: Ending, time: Duration) {
        if ending.is_success() {
            self.times.record_time(time);
        } else {
            *self.failures.lock().entry(ending).or_default() += 1;
        }
    }
}

/// A reply's status.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Ending {
    Http(StatusCode),
    Grpc(i32),
    /// The client left before there was a reply.
    Abandoned,
}

impl Ending {
    pub(super) fn of(protocol: Protocol, response: &Response) -> Self {
        if protocol == Protocol::Rest || response.status() != StatusCode::OK {
            return Self::Http(response.status());
        }
        let status = response.headers().get(tonic::Status::GRPC_STATUS);
        Self::Grpc(status.map_or(0, |status| tonic::Code::from_bytes(status.as_bytes()).into()))
    }

    pub(super) fn is_success(self) -> bool {
        matches!(self, Self::Http(status) if status.as_u16() < 400) || self == Self::Grpc(0)
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Http(status) => f.write_str(status.as_str()),
            Self::Grpc(status) => write!(f, "{:?}", tonic::Code::from(status)),
            Self::Abandoned => f.write_str("abandoned"),
        }
    }
}
