//! API keys.

use axum::http::{HeaderMap, HeaderName, header};
use subtle::{Choice, ConstantTimeEq};

use crate::{Access, Refusal};

const API_KEY: HeaderName = HeaderName::from_static("api-key");

/// It has no `Debug`, so that it cannot reach a log.
#[derive(Default)]
pub struct Keys {
    pub read_write: Vec<String>,
    pub read_only: Vec<String>,
}

/// Marks a request that came with a read-only key.
#[derive(Clone, Copy)]
pub struct ReadOnlyKey;

impl Keys {
    pub fn is_empty(&self) -> bool {
        self.read_write.is_empty() && self.read_only.is_empty()
    }

    /// Either header may hold the key, since a proxy may use the other for itself.
    pub(super) fn check(&self, headers: &HeaderMap, access: Access) -> Result<Option<ReadOnlyKey>, Refusal> {
        let bearer = headers.get(header::AUTHORIZATION).and_then(|value| {
            let (scheme, token) = value.as_bytes().split_at_checked("bearer ".len())?;
            scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
        });
        let given = [headers.get(API_KEY).map(|value| value.as_bytes()), bearer];
        let is_among = |keys| given.iter().flatten().any(|given| contains(keys, given));
        match (is_among(&self.read_write), is_among(&self.read_only)) {
            (true, _) => Ok(None),
            (_, true) if access == Access::Write => Err(Refusal::ReadOnly),
            (_, true) => Ok(Some(ReadOnlyKey)),
            _ if given == [None, None] => Err(Refusal::NoKey),
            _ => Err(Refusal::WrongKey),
        }
    }
}

/// Its time depends on the lengths of the keys, and never on how much of one was guessed.
fn contains(keys: &[String], given: &[u8]) -> bool {
    keys.iter().fold(Choice::from(0), |found, key| found | key.as_bytes().ct_eq(given)).into()
}
