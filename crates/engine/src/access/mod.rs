//! Who is asking, and what they may do.
//!
//! An [`Engine`](crate::Engine) handle acts for one [`Caller`], and each [`Collection`](crate::Collection) that
//! it gives carries that caller's [`Rights`]. So a front end checks nothing itself.

mod permissions;
mod scope;

use std::sync::{Arc, OnceLock};

use truenear_core::{Code, PointId, Quoted};

pub(crate) use self::permissions::Rights;
pub use self::permissions::{Grant, Mode, Permissions};
pub use self::scope::Scope;

tokio::task_local! {
    static CURRENT: Arc<Caller>;
}

/// The sender of one request.
#[derive(Debug)]
pub struct Caller {
    /// The name of its key, or the subject of its token. It is no secret.
    pub name: Arc<str>,
    pub permissions: Permissions,
    collection: OnceLock<Box<str>>,
}

impl Caller {
    pub fn new(name: impl Into<Arc<str>>, permissions: Permissions) -> Arc<Self> {
        Arc::new(Self { name: name.into(), permissions, collection: OnceLock::new() })
    }

    /// The caller of the request that this task is running.
    pub fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Arc::clone).ok()
    }

    /// Runs `request` with this as its [current](Self::current) caller.
    pub fn run<F: Future>(self: Arc<Self>, request: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, request)
    }

    /// The first collection or alias that the request named.
    pub fn collection(&self) -> Option<&str> {
        self.collection.get().map(|name| &**name)
    }

    pub(crate) fn note_collection(&self, name: &str) {
        self.collection.get_or_init(|| name.into());
    }
}

/// What a caller may not do. No message tells of a point or a collection that is out of the caller's reach.
#[derive(Debug, Clone, thiserror::Error)]
pub enum AccessError {
    #[error("the API key or token is read-only, and this request writes")]
    ReadOnly,
    #[error("the token gives no access to {}", Quoted(.0))]
    NoGrant(String),
    #[error("the token is for some collections only, and this request concerns the whole server")]
    WholeServer,
    #[error("the token may only read and write points, and this request concerns the whole collection")]
    WholeCollection,
    #[error("point {id} would leave the request's scope; its payload must have {scope}")]
    OutOfScope { id: PointId, scope: Arc<Scope> },
}

impl AccessError {
    pub fn code(&self) -> Code {
        if matches!(self, Self::ReadOnly) { Code::ReadOnly } else { Code::Forbidden }
    }
}
