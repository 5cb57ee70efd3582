//! Names of collections, aliases and fields.

use crate::limits::NAME_BYTES_MAX;
use crate::{NameFault, RequestError};

/// Checks a name. `kind` says what it names, such as "collection".
pub fn check_name(kind: &'static str, name: &str) -> Result<(), RequestError> {
    check(kind, name, true)
}

/// A field's name is never part of a route, and is often a model's, such as `Qdrant/bm25`.
pub fn check_field_name(name: &str) -> Result<(), RequestError> {
    check("field", name, false)
}

fn check(kind: &'static str, name: &str, is_in_routes: bool) -> Result<(), RequestError> {
    let fault = if name.is_empty() || name.len() > NAME_BYTES_MAX {
        NameFault::Length(name.len())
    } else if let Some(c) = name.chars().find(|&c| (is_in_routes && c == '/') || c.is_control()) {
        NameFault::Character(c)
    } else if name == "." || name == ".." {
        NameFault::Reserved
    } else {
        return Ok(());
    };
    Err(RequestError::Name { kind, name: name.to_owned(), fault })
}
