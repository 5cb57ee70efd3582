//! Routes, each with what the guard needs to know about it. There is no other way onto a port.

mod operation;

use std::convert::Infallible;

use axum::Router;
use axum::extract::Request;
use axum::handler::Handler;
use axum::http::Method;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on, post_service};
use serde::Serialize;
use tonic::server::NamedService;
use tower::Service;

pub use self::operation::{Operation, SchemaFn};
use crate::ApiError;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Rest,
    Grpc,
}

impl Protocol {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Rest => "rest",
            Self::Grpc => "grpc",
        }
    }
}

/// Who may use a route.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    /// Anyone, also under overload. Only for probes and static pages.
    Open,
    /// A key or token that reads the whole server, unless a setting opens it. It is answered under overload.
    Monitor,
    /// Any key or token. The engine keeps it to what it may see.
    Read,
    /// A key or token that may write something. The engine keeps it to that.
    Write,
}

impl Access {
    /// A probe is answered even under overload, so its body must be small.
    pub(crate) fn is_probe(self) -> bool {
        matches!(self, Self::Open | Self::Monitor)
    }
}

/// Which node of a cluster runs a route. It follows from the route's [`Access`], unless [`Routes::placed`] says otherwise.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// The node that was asked, at once.
    Node,
    /// The node that was asked, once it holds the writes that the read must see.
    Replica,
    Leader,
    /// The node of the job that the request names.
    Job,
}

/// Turns an error into the reply that a route's clients expect.
pub type Refuse = fn(ApiError) -> Response;

/// What the guard knows about one route.
#[derive(Clone)]
pub struct Rule {
    pub method: Method,
    /// A pattern such as `/v1/jobs/{id}`, which is also the route's label in metrics.
    pub path: String,
    pub access: Access,
    pub placement: Placement,
    pub(crate) streamed: bool,
    /// Whether the bytes of its requests count against the memory for bodies.
    pub(crate) charged: bool,
    pub(crate) refuse: Refuse,
    pub operation: Option<Operation>,
}

impl Rule {
    /// Whether it takes `consistency` and `min_sequence` as parameters, and in a JSON body.
    pub fn takes_read_options(&self) -> bool {
        self.placement == Placement::Replica && self.path.starts_with("/v1/")
    }
}

/// A router under construction, whose handlers need the state `S`.
pub struct Routes<S = ()> {
    pub(crate) router: Router<S>,
    pub(crate) rules: Vec<Rule>,
    refuse: Refuse,
}

macro_rules! shorthands {
    ($($name:ident => $method:ident),*) => {$(
        pub fn $name<T: 'static>(self, path: &str, access: Access, handler: impl Handler<T, S>) -> Self {
            self.on(Method::$method, path, access, handler)
        }
    )*};
}

impl<S: Clone + Send + Sync + 'static> Routes<S> {
    pub fn new(refuse: Refuse) -> Self {
        Self { router: Router::new(), rules: Vec::new(), refuse }
    }

    shorthands!(get => GET, post => POST, put => PUT, patch => PATCH, delete => DELETE);

    pub fn on<T: 'static>(
        mut self,
        method: Method,
        path: &str,
        access: Access,
        handler: impl Handler<T, S>,
    ) -> Self {
        let filter = MethodFilter::try_from(method.clone()).expect("a standard method");
        self.router = self.router.route(path, on(filter, handler));
        self.declare(method, path.to_owned(), access)
    }

    /// Serves these methods of a gRPC service. Any others stay out of reach.
    pub fn service<T>(mut self, service: T, methods: &[(&str, Access)]) -> Self
    where
        T: Service<Request, Error = Infallible, Response: IntoResponse, Future: Send>,
        T: NamedService + Clone + Send + Sync + 'static,
    {
        for &(method, access) in methods {
            let path = format!("/{}/{method}", T::NAME);
            self.router = self.router.route(&path, post_service(service.clone()));
            self = self.declare(Method::POST, path, access);
        }
        self
    }

    fn declare(mut self, method: Method, path: String, access: Access) -> Self {
        let placement = match access {
            Access::Open | Access::Monitor => Placement::Node,
            Access::Read => Placement::Replica,
            Access::Write => Placement::Leader,
        };
        self.rules.push(Rule {
            method,
            path,
            access,
            placement,
            streamed: false,
            charged: true,
            refuse: self.refuse,
            operation: None,
        });
        self
    }

    /// Marks the last route as one that never holds a whole body, so that it may be of any size and last
    /// for any time.
    pub fn streamed(mut self) -> Self {
        (self.last().streamed, self.last().charged) = (true, false);
        self
    }

    /// Marks the last route as a stream of whole messages, of any number. Their bytes are charged as they arrive,
    /// and its handler gives them back through the request's [`crate::MessageBudget`].
    pub fn streamed_messages(mut self) -> Self {
        self.last().streamed = true;
        self
    }

    /// Gives another placement to the routes so far whose paths have these endings.
    pub fn placed(mut self, placement: Placement, endings: &[&str]) -> Self {
        for ending in endings {
            let rules = self.rules.iter_mut().filter(|rule| rule.path.ends_with(ending));
            assert!(rules.map(|rule| rule.placement = placement).count() > 0, "no route ends with {ending}");
        }
        self
    }

    /// Puts the last route in the OpenAPI document.
    pub fn doc(mut self, operation: Operation) -> Self {
        self.last().operation = Some(operation);
        self
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    fn last(&mut self) -> &mut Rule {
        self.rules.last_mut().expect("a route comes first")
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.router = self.router.merge(other.router);
        self.rules.extend(other.rules);
        self
    }

    pub fn with_state(self, state: S) -> Routes {
        Routes { router: self.router.with_state(state), rules: self.rules, refuse: self.refuse }
    }
}
