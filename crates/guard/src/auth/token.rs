//! Tokens: JSON Web Tokens with Qdrant's claims, signed with a read-write key.

use std::num::NonZeroU32;
use std::sync::{Arc, LazyLock};

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use truenear_core::{Code, Filter};
use truenear_engine::Engine;
use truenear_engine::access::Permissions;

use super::hs256;
use crate::{Refusal, Result};

/// How far ahead the clock of a token's maker may be.
const CLOCK_SKEW_SECONDS: u64 = 30;

static VALIDATION: LazyLock<Validation> = LazyLock::new(|| {
    let mut validation = Validation::new(Algorithm::HS256);
    validation.required_spec_claims.clear();
    (validation.validate_aud, validation.validate_nbf) = (false, true);
    // Together these allow for skew in `nbf`, and end a token exactly at its `exp`.
    (validation.leeway, validation.reject_tokens_expiring_in_less_than) =
        (CLOCK_SKEW_SECONDS, CLOCK_SKEW_SECONDS);
    validation
});

/// The library checks `exp` and `nbf`. Other claims are ignored.
#[derive(Deserialize)]
pub(super) struct Claims {
    #[serde(default = "full_access")]
    pub access: Permissions,
    pub value_exists: Option<ValueExists>,
    pub requests_per_second: Option<NonZeroU32>,
    pub sub: Option<String>,
    /// Qdrant's name for the subject that is logged.
    pub subject: Option<String>,
    /// It belongs in a grant. Ignoring it here would open every point.
    payload: Option<IgnoredAny>,
}

fn full_access() -> Permissions {
    Permissions::Manage
}

impl Claims {
    fn checked(self) -> Result<Self, Refusal> {
        match self.payload {
            Some(_) => Err(Refusal::Token("`payload` belongs beside a `collection`, within `access`".into())),
            None => Ok(self),
        }
    }
}

/// Signs `claims`, unless the server would refuse a token that had them.
pub fn sign(claims: &Value, key: &str) -> Result<String, Refusal> {
    let refusal = |problem: &dyn ToString| Refusal::Token(problem.to_string());
    Claims::deserialize(claims).map_err(|error| refusal(&error))?.checked()?;
    hs256::install();
    let key = EncodingKey::from_secret(key.as_bytes()).map_err(|error| refusal(&error))?;
    jsonwebtoken::encode(&Header::new(Algorithm::HS256), claims, &key).map_err(|error| refusal(&error))
}

/// The claims of a token, or what is wrong with them. `None` unless it is a token that `key` signed.
pub(super) fn verify(token: &[u8], key: &str) -> Option<Result<Claims, Refusal>> {
    hs256::install();
    let key = DecodingKey::from_secret(key.as_bytes()).ok()?;
    let problem = match jsonwebtoken::decode::<Claims>(token, &key, &VALIDATION) {
        Ok(token) => return Some(token.claims.checked()),
        Err(problem) => problem,
    };
    // Only the holder of a true token is told more than that it is wrong.
    let (signed, signature) = str::from_utf8(token).ok()?.rsplit_once('.')?;
    if !jsonwebtoken::crypto::verify(signature, signed.as_bytes(), &key, Algorithm::HS256).ok()? {
        return None;
    }
    Some(Err(Refusal::Token(match problem.kind() {
        ErrorKind::ExpiredSignature => "it has expired".to_owned(),
        ErrorKind::ImmatureSignature => "its `nbf` has not come yet".to_owned(),
        ErrorKind::Json(error) => error.to_string(),
        _ => problem.to_string(),
    })))
}

/// A token with this claim is good only while some point of a collection has these values.
#[derive(Deserialize)]
#[serde(try_from = "GivenValueExists")]
pub(crate) struct ValueExists {
    collection: String,
    filter: Arc<Filter>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GivenValueExists {
    collection: String,
    matches: Vec<Match>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Match {
    key: String,
    value: Value,
}

impl TryFrom<GivenValueExists> for ValueExists {
    type Error = String;

    fn try_from(GivenValueExists { collection, matches }: GivenValueExists) -> Result<Self, String> {
        let must =
            matches.into_iter().map(|Match { key, value }| json!({"key": key, "match": {"value": value}}));
        let filter = Filter::parse(json!({"must": Value::from_iter(must)}).to_string());
        Ok(Self { collection, filter: Arc::new(filter.map_err(|error| format!("`value_exists`: {error}"))?) })
    }
}

impl ValueExists {
    /// `engine` must reach the collection, which the token itself need not.
    pub async fn check(self, engine: &Engine) -> Result<()> {
        let matches = match engine.collection(&self.collection) {
            Err(error) if matches!(error.code(), Code::CollectionNotFound | Code::InvalidName) => 0,
            collection => collection?.count(Some(self.filter), None).await?,
        };
        if matches == 0 {
            return Err(Refusal::Token("no point has the values of its `value_exists`".into()).into());
        }
        Ok(())
    }
}
