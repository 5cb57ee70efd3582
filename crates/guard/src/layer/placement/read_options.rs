//! `consistency` and `min_sequence`. They are taken out of a read before its handler sees it, so every read has them.

use std::fmt;
use std::ops::Range;

use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, Method, Uri};
use memchr::memmem;
use serde::de::{IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use truenear_core::{Sequence, cost_of_copy, offload};

use super::hold_body;
use crate::{ApiError, Result, Rule};

const CONSISTENCY: &str = "consistency";
const MIN_SEQUENCE: &str = "min_sequence";
const HEADERS: [(HeaderName, &str); 2] = [
    (HeaderName::from_static("truenear-consistency"), CONSISTENCY),
    (HeaderName::from_static("truenear-min-sequence"), MIN_SEQUENCE),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Consistency {
    Fresh,
    Local,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct ReadOptions {
    pub consistency: Option<Consistency>,
    pub min_sequence: Option<Sequence>,
}

impl ReadOptions {
    pub fn are_in(headers: &HeaderMap) -> bool {
        HEADERS.iter().any(|(header, _)| headers.contains_key(header))
    }

    /// Any read takes them as headers. Native REST also takes them as parameters and as members, which come later and win.
    pub async fn take(rule: &Rule, request: &mut Request) -> Result<Self> {
        let mut options = Self::default();
        for (header, name) in &HEADERS {
            if let Some(value) = request.headers().get(header) {
                options
                    .set(name, &String::from_utf8_lossy(value.as_bytes()))
                    .map_err(|problem| ApiError::malformed(header.as_str(), problem))?;
            }
        }
        if rule.takes_read_options() {
            options.take_parameters(request.uri_mut())?;
            if rule.method == Method::POST {
                let body = hold_body(request).await?;
                if let Some(rest) = offload(cost_of_copy(body.len()), || options.take_members(&body))? {
                    *request.body_mut() = rest.into();
                }
            }
        }
        Ok(options)
    }

    fn set(&mut self, name: &str, text: &str) -> Result<(), String> {
        if name == CONSISTENCY {
            let read = Consistency::deserialize(text.into_deserializer());
            self.consistency = Some(read.map_err(|error: serde::de::value::Error| error.to_string())?);
        } else {
            self.min_sequence =
                Some(text.parse().map_err(|_| "expected a sequence, which is a whole number")?);
        }
        Ok(())
    }

    fn take_parameters(&mut self, uri: &mut Uri) -> Result<()> {
        let Some(query) =
            uri.query().filter(|query| query.contains(CONSISTENCY) || query.contains(MIN_SEQUENCE))
        else {
            return Ok(());
        };
        let mut rest = Vec::new();
        for pair in query.split('&') {
            match pair.split_once('=') {
                Some((name @ (CONSISTENCY | MIN_SEQUENCE), value)) => {
                    self.set(name, value).map_err(|problem| {
                        ApiError::malformed(format!("query parameter `{name}`"), problem)
                    })?;
                }
                _ => rest.push(pair),
            }
        }
        *uri = format!("{}?{}", uri.path(), rest.join("&")).parse().map_err(|_| ApiError::Bug)?;
        Ok(())
    }

    /// Gives the body with spaces in their place, so that an error in the rest still has its true line and column.
    /// Gives `None` if it has neither member, or is no JSON object, which its handler will report.
    fn take_members(&mut self, body: &[u8]) -> Result<Option<Vec<u8>>> {
        let may_have = |name: &str| memmem::find(body, name.as_bytes()).is_some();
        if !body.trim_ascii_start().starts_with(b"{") || !(may_have(CONSISTENCY) || may_have(MIN_SEQUENCE)) {
            return Ok(None);
        }
        let Ok(members) = serde_json::Deserializer::from_slice(body).deserialize_map(Members) else {
            return Ok(None);
        };
        let (mut rest, offset) =
            (body.to_vec(), |raw: &RawValue| raw.get().as_ptr().addr() - body.as_ptr().addr());
        for (key, value) in members {
            let name = key.get().trim_matches('"');
            let text = if name == CONSISTENCY { value.get().trim_matches('"') } else { value.get() };
            if value.get() != "null" {
                self.set(name, text).map_err(|problem| ApiError::malformed(format!("`{name}`"), problem))?;
            }
            blank(&mut rest, offset(key)..offset(value) + value.get().len());
        }
        Ok(Some(rest))
    }
}

/// Replaces a member of an object, and one comma beside it if there is any, with spaces.
fn blank(object: &mut [u8], member: Range<usize>) {
    let is_token = |byte: &u8| !byte.is_ascii_whitespace();
    let after = object[member.end..].iter().position(is_token).map(|distance| member.end + distance);
    let before = object[..member.start].iter().rposition(is_token);
    let comma = after.into_iter().chain(before).find(|&at| object[at] == b',');
    for at in member.chain(comma) {
        object[at] = if object[at] == b'\n' { b'\n' } else { b' ' };
    }
}

/// Finds the first two members that are read options. Any more are left for the handler to refuse.
struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(&'a RawValue, &'a RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut found = Vec::new();
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            if found.len() < 2 && [CONSISTENCY, MIN_SEQUENCE].contains(&key.get().trim_matches('"')) {
                found.push((key, value));
            }
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn taken(body: &str) -> Result<(ReadOptions, Value)> {
        let mut options = ReadOptions::default();
        let rest = options.take_members(body.as_bytes())?.unwrap_or_else(|| body.into());
        assert_eq!(rest.len(), body.len());
        Ok((options, serde_json::from_slice(&rest).unwrap()))
    }

    #[test]
    fn the_options_leave_an_object_wherever_they_stand_in_it() {
        let (local, at) = (r#""consistency" : "local""#, "\"min_sequence\":\n7");
        let both = ReadOptions { consistency: Some(Consistency::Local), min_sequence: Some(7) };
        for members in [[local, at, r#""k":1"#], [local, r#""k":1"#, at], [r#""k":1"#, at, local]] {
            let (options, rest) = taken(&format!(" {{ {} }}", members.join(" , "))).unwrap();
            assert_eq!((&options, rest), (&both, json!({"k": 1})));
        }
        assert_eq!(taken(&format!("{{{at},{local}}}")).unwrap(), (both, json!({})));
        assert_eq!(taken(r#"{"consistency":null}"#).unwrap(), (ReadOptions::default(), json!({})));
    }

    #[test]
    fn the_same_words_deeper_in_a_body_are_left_alone() {
        let body = json!({"filter": {"consistency": "local"}, "key": "min_sequence"});
        assert_eq!(taken(&body.to_string()).unwrap(), (ReadOptions::default(), body));
    }

    #[test]
    fn a_wrong_value_is_refused_by_name() {
        for (body, named) in [
            (r#"{"consistency":"quorum"}"#, "`fresh` or `local`"),
            (r#"{"min_sequence":-1}"#, "min_sequence"),
        ] {
            assert!(taken(body).unwrap_err().to_string().contains(named), "{body}");
        }
    }
}
