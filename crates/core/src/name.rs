//! Names of collections, aliases and fields.

use crate::limits::NAME_BYTES_MAX;
use crate::{NameFault, RequestError};

/// Checks a name. `kind` says what it names, such as "collection".
pub fn check_name(kind: &'static str, name: &str) -> Result<(), RequestError> {
    let fault = if name.is_empty() || name.len() > NAME_BYTES_MAX {
        NameFault::Length(name.len())
    } else if let Some(c) = name.chars().find(|&c| c == '/' || c.is_control()) {
        NameFault::Character(c)
    } else if name == "." || name == ".." {
        NameFault::Reserved
    } else {
        return Ok(());
    };
    Err(RequestError::Name { kind, name: name.to_owned(), fault })
}
