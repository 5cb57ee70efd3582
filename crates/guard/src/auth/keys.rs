//! API keys, and who presents one.

use std::num::NonZeroU32;
use std::sync::Arc;

use axum::http::{HeaderMap, HeaderName, header};
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;
use truenear_core::work;
use truenear_engine::access::Permissions;

use super::token::{self, Claims, ValueExists};
use crate::Refusal;

const API_KEY: HeaderName = HeaderName::from_static("api-key");

/// It has no `Debug`, so that it cannot reach a log.
pub struct Key {
    pub secret: String,
    /// Stands for the key in the log.
    pub name: Arc<str>,
    /// In place of the server's limit.
    pub requests_per_second: Option<NonZeroU32>,
}

impl Key {
    /// A key that is named after the start of its SHA-256.
    pub fn new(secret: String) -> Self {
        Self { name: fingerprint("key", secret.as_bytes(), 4), secret, requests_per_second: None }
    }
}

fn fingerprint(kind: &str, secret: &[u8], bytes: usize) -> Arc<str> {
    let hash = digest(&SHA256, secret);
    let start = hash.as_ref()[..bytes].iter().fold(0, |start: u64, &byte| start << 8 | u64::from(byte));
    format!("{kind}-{start:0digits$x}", digits = 2 * bytes).into()
}

#[derive(Default)]
pub struct Keys {
    /// These also sign tokens.
    pub read_write: Vec<Key>,
    pub read_only: Vec<Key>,
}

/// What a request's key or token says of its sender.
pub(crate) struct Identity {
    pub name: Arc<str>,
    pub is_token: bool,
    /// Whose share of the server it uses. Tokens with the same access have one, so that making more buys no turns.
    pub share: work::Caller,
    pub permissions: Permissions,
    pub requests_per_second: Option<NonZeroU32>,
    pub value_exists: Option<ValueExists>,
}

impl Identity {
    /// The sender of a request to a server without keys.
    pub fn anonymous() -> Self {
        Self { share: work::Caller::ANONYMOUS, ..Self::of_key("anonymous".into(), Permissions::Manage, None) }
    }

    fn of_key(name: Arc<str>, permissions: Permissions, requests_per_second: Option<NonZeroU32>) -> Self {
        let share = work::Caller::of(&name);
        Self { name, is_token: false, share, permissions, requests_per_second, value_exists: None }
    }

    fn of_token(token: &[u8], claims: Claims) -> Self {
        let Claims { access, value_exists, requests_per_second, subject, sub, .. } = claims;
        Self {
            name: subject.or(sub).map_or_else(|| fingerprint("token", token, 8), Into::into),
            is_token: true,
            share: work::Caller::of(&access),
            permissions: access,
            requests_per_second,
            value_exists,
        }
    }
}

/// The headers that may hold a key or a token. Either may, since a proxy may use the other for itself.
fn presented(headers: &HeaderMap) -> [Option<&[u8]>; 2] {
    let bearer = headers.get(header::AUTHORIZATION).and_then(|value| {
        let (scheme, token) = value.as_bytes().split_at_checked("bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
    });
    [headers.get(API_KEY).map(|value| value.as_bytes()), bearer]
}

impl Keys {
    pub fn is_empty(&self) -> bool {
        self.read_write.is_empty() && self.read_only.is_empty()
    }

    pub(crate) fn identify(&self, headers: &HeaderMap) -> Result<Identity, Refusal> {
        let given = presented(headers).into_iter().flatten();
        for (keys, permissions) in
            [(&self.read_write, Permissions::Manage), (&self.read_only, Permissions::Read)]
        {
            // The time of this never depends on how much of a key was guessed.
            let is_given = |key: &&Key| given.clone().any(|given| key.secret.as_bytes().ct_eq(given).into());
            if let Some(key) = keys.iter().find(is_given) {
                return Ok(Identity::of_key(key.name.clone(), permissions, key.requests_per_second));
            }
        }
        for token in given.clone() {
            if let Some(claims) = self.read_write.iter().find_map(|key| token::verify(token, &key.secret)) {
                return Ok(Identity::of_token(token, claims?));
            }
        }
        Err(if given.count() == 0 { Refusal::NoKey } else { Refusal::WrongKey })
    }
}
