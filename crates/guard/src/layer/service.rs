//! The path of one request through the guard.

use std::borrow::Cow;
use std::collections::HashMap;
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::extract::{MatchedPath, Request};
use axum::http::{HeaderValue, Method, StatusCode, Uri, Version, header};
use axum::response::{IntoResponse, Response};
use axum::routing::Route;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either};
use http_body::Body;
use percent_encoding::percent_decode_str;
use tokio::time::Instant;
use tower::{Layer, Service};
use truenear_core::limits::BODY_BYTES_MAX;
use truenear_core::work::{self, Flow};
use truenear_core::{Charge, check_name};
use truenear_engine::access::{Caller, Permissions};

use super::caller::check_route;
use super::connection::Active;
use super::load::Account;
use super::placement::{Placed, may_have_options};
use super::route_stats::ReplyStatus;
use super::{Guard, Peer, RouteStats, StreamCredentials, reply_body, request_body};
use crate::auth::ValueExists;
use crate::error::RETRY_DELAY;
use crate::request_id::{self, CURRENT, REQUEST_ID};
use crate::{Access, ApiError, Protocol, Refusal, Refuse, Result, Rule, grpc};

/// The routes of one port.
pub(super) struct RouteTable {
    guard: Guard,
    protocol: Protocol,
    by_path: HashMap<String, Vec<Arc<RouteStats>>>,
    unmatched: Arc<RouteStats>,
}

impl RouteTable {
    pub fn new(guard: Guard, protocol: Protocol, rules: Vec<Rule>) -> Self {
        let mut by_path = HashMap::<_, Vec<_>>::new();
        for rule in rules {
            by_path
                .entry(rule.path.clone())
                .or_default()
                .push(Arc::new(RouteStats::new(protocol, Some(rule))));
        }
        Self { guard, protocol, by_path, unmatched: Arc::new(RouteStats::new(protocol, None)) }
    }

    pub fn stats(&self) -> Vec<Arc<RouteStats>> {
        let mut all: Vec<_> = self.by_path.values().flatten().cloned().collect();
        all.sort_by_key(|stats| stats.rule.as_ref().map(|rule| rule.path.clone()));
        all.push(self.unmatched.clone());
        all
    }

    /// The request's route, and the function that words its errors for that route's clients.
    fn find(&self, request: &Request) -> (&Arc<RouteStats>, Refuse) {
        let path = request.extensions().get::<MatchedPath>();
        let on_path = path.and_then(|path| self.by_path.get(path.as_str())).map_or(&[][..], Vec::as_slice);
        let method = if request.method() == Method::HEAD { &Method::GET } else { request.method() };
        let found =
            on_path.iter().find(|stats| stats.rule.as_ref().is_some_and(|rule| rule.method == method));
        let refuse = match (self.protocol, found.or(on_path.first()).and_then(|stats| stats.rule.as_ref())) {
            (Protocol::Grpc, _) if !grpc::is_grpc(request.headers()) => ApiError::into_response,
            (_, Some(rule)) => rule.refuse,
            (Protocol::Grpc, None) => grpc::refusal,
            (Protocol::Rest, None) => self.beside(request.uri().path()).unwrap_or(ApiError::into_response),
        };
        (found.unwrap_or(&self.unmatched), refuse)
    }

    /// How the routes that begin with the same segment as an unknown path word their errors.
    fn beside(&self, path: &str) -> Option<Refuse> {
        let first = path.split('/').nth(1);
        let (_, routes) = self.by_path.iter().find(|(known, _)| known.split('/').nth(1) == first)?;
        Some(routes.first()?.rule.as_ref()?.refuse)
    }
}

#[derive(Clone)]
pub(super) struct GuardLayer(pub Arc<RouteTable>);

impl Layer<Route> for GuardLayer {
    type Service = Guarded;

    fn layer(&self, route: Route) -> Guarded {
        Guarded { table: self.0.clone(), route }
    }
}

#[derive(Clone)]
pub(super) struct Guarded {
    table: Arc<RouteTable>,
    route: Route,
}

impl Guarded {
    /// A lone server goes straight to the handler, unless the request may hold options that are for replicas.
    fn handle(
        &mut self,
        stats: &Arc<RouteStats>,
        request: Request,
    ) -> impl Future<Output = Result<Response, Infallible>> + use<> {
        let is_placed =
            |rule| self.table.guard.config().cluster.is_some() || may_have_options(rule, &request);
        if !stats.rule.as_ref().is_some_and(is_placed) {
            return Either::Left(self.route.call(request));
        }
        let (Self { table, route }, stats) = (self.clone(), stats.clone());
        Either::Right(Box::pin(async move {
            let (config, rule) = (table.guard.config(), stats.rule.as_ref().expect("it was just seen"));
            let placed = Placed {
                cluster: config.cluster.as_ref(),
                engine: &config.engine,
                protocol: table.protocol,
                rule,
                route,
            };
            Ok(placed.serve(request).await.unwrap_or_else(rule.refuse))
        }))
    }
}

impl Service<Request> for Guarded {
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        let mut in_flight = InFlight::new(&self.table, &mut request);
        let admitted = in_flight.admit(&mut request);
        let answer = admitted.map(|account| account.work.clone());
        let answer = answer.map(|work| (work, self.handle(&in_flight.stats, request)));
        Box::pin(CURRENT.scope(in_flight.id.clone(), async move {
            let answer = match answer {
                Ok((work, answer)) => AssertUnwindSafe(work.scope(in_flight.run(answer)))
                    .catch_unwind()
                    .await
                    .unwrap_or(Err(ApiError::Bug)),
                Err(refusal) => Err(refusal),
            };
            Ok(in_flight.reply(answer.map(|Ok(response)| response)))
        }))
    }
}

/// One request in progress. Dropping it frees its share of the limits, and records and logs it, however it ended.
struct InFlight {
    table: Arc<RouteTable>,
    stats: Arc<RouteStats>,
    refuse: Refuse,
    id: HeaderValue,
    started: Instant,
    working: Option<Active>,
    /// The connection is past the limit, so an HTTP/1 reply tells the client to close it.
    closes: bool,
    /// Its count towards the limit on requests in progress.
    place: Option<Charge>,
    account: Option<Arc<Account>>,
    status: ReplyStatus,
    /// Set once its key or token is known.
    caller: Option<Arc<Caller>>,
    value_exists: Option<ValueExists>,
    uri: Uri,
}

impl InFlight {
    fn new(table: &Arc<RouteTable>, request: &mut Request) -> Self {
        let (stats, refuse) = table.find(request);
        let peer = request.extensions_mut().remove::<Arc<Peer>>();
        Self {
            table: table.clone(),
            stats: stats.clone(),
            refuse,
            id: table.guard.0.ids.of(request.headers()),
            started: Instant::now(),
            closes: peer.as_ref().is_some_and(|peer| peer.surplus) && request.version() < Version::HTTP_2,
            working: peer.map(Active::new),
            place: None,
            account: None,
            status: ReplyStatus::Abandoned,
            caller: None,
            value_exists: None,
            uri: request.uri().clone(),
        }
    }

    /// Checks the key, the route and the limits from the headers alone, so that a refused body is never read.
    fn admit(&mut self, request: &mut Request) -> Result<&Account> {
        let (RouteTable { guard, protocol, .. }, rule) = (&*self.table, self.stats.rule.as_ref());
        if *protocol == Protocol::Grpc && !grpc::is_grpc(request.headers()) {
            let problem = "this port speaks gRPC; REST is served on the HTTP port";
            return Err(ApiError::malformed("Content-Type", problem));
        }
        let access = rule.map_or(Access::Read, |rule| rule.access);
        let mut caller = work::Caller::ANONYMOUS;
        if let Some(identity) = guard.identify(request, access)? {
            caller = identity.share;
            self.caller = Some(Caller::new(identity.name.clone(), identity.permissions.clone()));
            check_route(&identity.permissions, access)?;
            if rule.is_some_and(|rule| rule.streamed && rule.charged) {
                let credentials =
                    StreamCredentials { guard: guard.clone(), headers: request.headers().clone() };
                request.extensions_mut().insert(credentials);
            } else if !access.is_probe() {
                guard.count_request(&identity).map_err(|(refusal, _)| refusal)?;
            }
            self.value_exists = identity.value_exists;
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
            if self.working.as_ref().is_some_and(|Active(peer)| peer.surplus) {
                return Err(Refusal::Connections.into());
            }
            let declared = if rule.streamed { 0 } else { request.body().size_hint().lower() };
            if declared > BODY_BYTES_MAX as u64 && *protocol == Protocol::Rest {
                return Err(ApiError::BodyTooLarge);
            }
            self.place = Some(guard.load().admit(caller, declared.min(BODY_BYTES_MAX as u64) as usize)?);
        }
        let flow = Flow { caller, kind: Arc::as_ptr(&self.stats).addr() };
        let account = self.account.insert(Arc::new(Account::new(guard.clone(), flow)));
        request_body::watch(account, request, rule, self.started)?;
        Ok(account)
    }

    /// Runs the handler for the request's caller, once the part of admission that has to wait is done.
    async fn run<F: Future>(&mut self, handler: F) -> Result<F::Output> {
        if let Some(condition) = self.value_exists.take() {
            let config = self.table.guard.config();
            // A token that was revoked through another node must be refused here too.
            if let Some(cluster) = &config.cluster {
                Box::pin(cluster.catch_up()).await?;
            }
            Box::pin(condition.check(&config.engine)).await?;
        }
        // A route that asks for no key reaches no collection.
        let nobody = || Caller::new("anonymous", Permissions::Collections(Arc::default()));
        Ok(self.caller.clone().unwrap_or_else(nobody).run(handler).await)
    }

    /// The collection that the engine was asked for, or else the one in the path of a request that never got that far.
    fn collection(&self) -> Option<Cow<'_, str>> {
        self.caller.as_ref().and_then(|caller| caller.collection()).map(Cow::from).or_else(|| {
            let rest = self.uri.path().trim_start_matches("/v1").strip_prefix("/collections/")?;
            let name = percent_decode_str(rest.split('/').next()?).decode_utf8().ok()?;
            check_name("collection", &name).is_ok().then_some(name)
        })
    }

    fn reply(mut self, answer: Result<Response>) -> Response {
        let RouteTable { guard, protocol, .. } = &*self.table;
        let cut_off = || self.account.as_ref()?.failure.lock().take();
        let answer = answer.and_then(|response| match ReplyStatus::of(*protocol, &response).is_success() {
            true => Ok(response),
            false => cut_off().map_or(Ok(response), Err),
        });
        let mut response = answer.unwrap_or_else(|error| {
            if let ApiError::Refused(refusal) = &error {
                guard.load().count(refusal);
            }
            (self.refuse)(error)
        });
        self.status = ReplyStatus::of(*protocol, &response);
        let headers = response.headers_mut();
        headers.insert(REQUEST_ID, self.id.clone());
        if self.status == ReplyStatus::Http(StatusCode::UNAUTHORIZED) {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        } else if self.status == ReplyStatus::Http(StatusCode::TOO_MANY_REQUESTS) {
            headers.entry(header::RETRY_AFTER).or_insert(RETRY_DELAY.as_secs().into());
        }
        if self.closes {
            headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        let caller = self.account.as_ref().map(|account| account.work.flow().caller).unwrap_or_default();
        match self.working.take() {
            Some(working) => reply_body::watch(guard, caller, working, &self.stats, response),
            None => response,
        }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let (guard, took) = (&self.table.guard, self.started.elapsed());
        self.stats.record(self.status, took);
        macro_rules! log {
            ($level:ident) => {
                tracing::$level!(
                    request_id = request_id::text(&self.id),
                    route = self.stats.label,
                    key = self.caller.as_ref().map(|caller| &*caller.name),
                    collection = self.collection().as_deref(),
                    status = %self.status,
                    seconds = took.as_secs_f64(),
                    "request"
                )
            };
        }
        if guard.config().access_log { log!(info) } else { log!(debug) }
    }
}
