//! Reading a collection page by page, in id order.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::limits::PAGE_POINTS_MAX;
use crate::{Detail, Filter, PointId, Points, RequestError};

#[derive(Debug, Clone)]
pub struct Scroll {
    pub filter: Option<Arc<Filter>>,
    /// The most points in the page. It holds fewer if more would pass the limit on a reply's bytes.
    pub limit: u64,
    pub cursor: Option<Cursor>,
    pub detail: Detail,
}

impl Default for Scroll {
    fn default() -> Self {
        Self { filter: None, limit: 100, cursor: None, detail: Detail { payload: true, vectors: false } }
    }
}

impl Scroll {
    pub fn check(&self) -> Result<(), RequestError> {
        RequestError::check_range("limit", "`limit`", self.limit, PAGE_POINTS_MAX)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Page {
    pub points: Points,
    /// Where the next page starts, or `None` if this is the last.
    pub cursor: Option<Cursor>,
}

/// The first id that a page may hold. Its text, from `Display`, is safe in a URL and parses back.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cursor(pub PointId);

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            PointId::Int(id) => write!(f, "i{id}"),
            PointId::Text(id) => {
                f.write_str("s")?;
                id.bytes().try_for_each(|byte| write!(f, "{byte:02x}"))
            }
        }
    }
}

impl FromStr for Cursor {
    type Err = RequestError;

    fn from_str(text: &str) -> Result<Self, RequestError> {
        let id = match text.split_at_checked(1) {
            Some(("i", digits)) => digits.parse().ok().map(PointId::Int),
            Some(("s", hex)) => text_from_hex(hex).map(|id| PointId::Text(id.into())),
            _ => None,
        };
        id.filter(|id| id.check(0).is_ok())
            .map(Self)
            .ok_or(RequestError::rule("cursor", "is not one that a scroll gave"))
    }
}

fn text_from_hex(hex: &str) -> Option<String> {
    let (pairs, []) = hex.as_bytes().as_chunks::<2>() else { return None };
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let bytes = pairs.iter().map(|&[high, low]| Some((digit(high)? << 4 | digit(low)?) as u8));
    String::from_utf8(bytes.collect::<Option<_>>()?).ok()
}
