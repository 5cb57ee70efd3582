//! The path of one request through the guard.

use std::collections::HashMap;
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use axum::extract::{MatchedPath, Request};
use axum::http::{HeaderValue, Method, StatusCode, Version, header};
use axum::response::{IntoResponse, Response};
use axum::routing::Route;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http_body::Body;
use tokio::time::Instant;
use tower::{Layer, Service};
use truenear_core::limits::BODY_BYTES_MAX;
use truenear_engine::with_reply_room;

use super::load::Account;
use super::peer::Working;
use super::traffic::Ending;
use super::{Guard, Peer, ReadOnlyKey, Traffic, reply_body, request_body};
use crate::error::RETRY_DELAY;
use crate::request_id::{self, CURRENT, REQUEST_ID};
use crate::{Access, ApiError, Protocol, Refusal, Refuse, Result, Rule, grpc};

/// The routes of one port.
pub(super) struct Table {
    guard: Guard,
    protocol: Protocol,
    by_path: HashMap<String, Vec<Arc<Traffic>>>,
    unmatched: Arc<Traffic>,
}

impl Table {
    pub fn new(guard: Guard, protocol: Protocol, rules: Vec<Rule>) -> Self {
        let mut by_path = HashMap::<_, Vec<_>>::new();
        for rule in rules {
            by_path.entry(rule.path.clone()).or_default().push(Arc::new(Traffic::new(protocol, Some(rule))));
        }
        Self { guard, protocol, by_path, unmatched: Arc::new(Traffic::new(protocol, None)) }
    }

    pub fn traffic(&self) -> Vec<Arc<Traffic>> {
        let mut all: Vec<_> = self.by_path.values().flatten().cloned().collect();
        all.sort_by_key(|traffic| traffic.rule.as_ref().map(|rule| rule.path.clone()));
        all.push(self.unmatched.clone());
        all
    }

    /// The request's route, and the shape of its errors.
    fn find(&self, request: &Request) -> (&Arc<Traffic>, Refuse) {
        let path = request.extensions().get::<MatchedPath>();
        let on_path = path.and_then(|path| self.by_path.get(path.as_str())).map_or(&[][..], Vec::as_slice);
        let method = if request.method() == Method::HEAD { &Method::GET } else { request.method() };
        let found =
            on_path.iter().find(|traffic| traffic.rule.as_ref().is_some_and(|rule| rule.method == method));
        let refuse =
            match (self.protocol, found.or(on_path.first()).and_then(|traffic| traffic.rule.as_ref())) {
                (Protocol::Grpc, _) if !grpc::is_grpc(request.headers()) => ApiError::into_response,
                (_, Some(rule)) => rule.refuse,
                (Protocol::Grpc, None) => grpc::refusal,
                (Protocol::Rest, None) => ApiError::into_response,
            };
        (found.unwrap_or(&self.unmatched), refuse)
    }

    fn authorise(&self, request: &Request, access: Access) -> Result<Option<ReadOnlyKey>, Refusal> {
        let config = self.guard.config();
        let keys = config.keys.read();
        match access {
            Access::Open => Ok(None),
            _ if keys.is_empty() => config.hosts.check(request).map(|()| None),
            Access::Monitor if config.open_metrics => Ok(None),
            _ => keys.check(request.headers(), access),
        }
    }
}

#[derive(Clone)]
pub(super) struct GuardLayer(pub Arc<Table>);

impl Layer<Route> for GuardLayer {
    type Service = Guarded;

    fn layer(&self, route: Route) -> Guarded {
        Guarded { table: self.0.clone(), route }
    }
}

#[derive(Clone)]
pub(super) struct Guarded {
    table: Arc<Table>,
    route: Route,
}

impl Service<Request> for Guarded {
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        let mut visit = Visit::new(&self.table, &mut request);
        let admitted = visit.admit(&mut request);
        let room = visit.account.clone().map(|account| account as _);
        let answer = admitted.map(|()| with_reply_room(room, self.route.call(request)));
        Box::pin(CURRENT.scope(visit.id.clone(), async move {
            let answer = match answer {
                Ok(answer) => AssertUnwindSafe(answer).catch_unwind().await.map_err(|_| ApiError::Bug),
                Err(refusal) => Err(refusal),
            };
            Ok(visit.reply(answer.map(|Ok(response)| response)))
        }))
    }
}

/// One request. Dropping it gives its place back, counts it and logs it, however it ended.
struct Visit {
    table: Arc<Table>,
    traffic: Arc<Traffic>,
    refuse: Refuse,
    id: HeaderValue,
    started: Instant,
    working: Option<Working>,
    /// The connection is one too many, and its protocol has a header to close it.
    closes: bool,
    holds_place: bool,
    account: Option<Arc<Account>>,
    ending: Ending,
}

impl Visit {
    fn new(table: &Arc<Table>, request: &mut Request) -> Self {
        let (traffic, refuse) = table.find(request);
        let peer = request.extensions_mut().remove::<Arc<Peer>>();
        Self {
            table: table.clone(),
            traffic: traffic.clone(),
            refuse,
            id: table.guard.0.ids.of(request.headers()),
            started: Instant::now(),
            closes: peer.as_ref().is_some_and(|peer| peer.surplus) && request.version() < Version::HTTP_2,
            working: peer.map(Working::new),
            holds_place: false,
            account: None,
            ending: Ending::Abandoned,
        }
    }

    /// Everything is decided from the head, so that a refused request's body is never held.
    fn admit(&mut self, request: &mut Request) -> Result<()> {
        let (Table { guard, protocol, .. }, rule) = (&*self.table, self.traffic.rule.as_ref());
        if *protocol == Protocol::Grpc && !grpc::is_grpc(request.headers()) {
            let problem = "this port speaks gRPC; REST is served on the HTTP port";
            return Err(ApiError::malformed("Content-Type", problem));
        }
        if let Some(key) = self.table.authorise(request, rule.map_or(Access::Read, |rule| rule.access))? {
            request.extensions_mut().insert(key);
        }
        let Some(rule) = rule else {
            let (method, path) = (request.method().clone(), request.uri().path().to_owned());
            let is_known = request.extensions().get::<MatchedPath>().is_some();
            return Err(if is_known {
                ApiError::WrongMethod { method, path }
            } else {
                ApiError::NoRoute(path)
            });
        };
        if !rule.access.is_probe() {
            if self.working.as_ref().is_some_and(|Working(peer)| peer.surplus) {
                return Err(Refusal::Connections.into());
            }
            let declared = if rule.streamed { 0 } else { request.body().size_hint().lower() };
            if declared > BODY_BYTES_MAX as u64 && *protocol == Protocol::Rest {
                return Err(ApiError::BodyTooLarge);
            }
            guard.load().admit(guard.config(), declared.min(BODY_BYTES_MAX as u64) as usize)?;
            self.holds_place = true;
        }
        self.account = Some(request_body::watch(guard, request, rule, self.started)?);
        Ok(())
    }

    fn reply(mut self, answer: Result<Response>) -> Response {
        let Table { guard, protocol, .. } = &*self.table;
        let cut_off = || self.account.as_ref()?.failure.lock().take();
        let answer = answer.and_then(|response| match Ending::of(*protocol, &response).is_success() {
            true => Ok(response),
            false => cut_off().map_or(Ok(response), Err),
        });
        let mut response = answer.unwrap_or_else(|error| {
            if let ApiError::Refused(refusal) = &error {
                guard.load().count(refusal);
            }
            (self.refuse)(error)
        });
        self.ending = Ending::of(*protocol, &response);
        let headers = response.headers_mut();
        headers.insert(REQUEST_ID, self.id.clone());
        if self.ending == Ending::Http(StatusCode::UNAUTHORIZED) {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        } else if self.ending == Ending::Http(StatusCode::TOO_MANY_REQUESTS) {
            headers.entry(header::RETRY_AFTER).or_insert(RETRY_DELAY.as_secs().into());
        }
        if self.closes {
            headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        let streamed = self.traffic.rule.as_ref().is_some_and(|rule| rule.streamed);
        match self.working.take() {
            Some(working) => reply_body::watch(guard, working, streamed, response),
            None => response,
        }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let (guard, took) = (&self.table.guard, self.started.elapsed());
        if self.holds_place {
            guard.load().requests.fetch_sub(1, Relaxed);
        }
        self.traffic.record(self.ending, took);
        macro_rules! log {
            ($level:ident) => {
                tracing::$level!(
                    request_id = request_id::text(&self.id),
                    route = self.traffic.label,
                    status = %self.ending,
                    seconds = took.as_secs_f64(),
                    "request"
                )
            };
        }
        if guard.config().access_log { log!(info) } else { log!(debug) }
    }
}
