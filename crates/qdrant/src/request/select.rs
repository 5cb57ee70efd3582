//! Which parts of each point a reply shows.

use truenear_core::limits::FIELDS_MAX;
pub use truenear_guard::rest::WithPayload;

use super::List;
use super::json::by_kind;

#[derive(Debug, Clone)]
pub enum WithVector {
    All(bool),
    Named(Vec<String>),
}

by_kind! {
    WithVector, "true, false or an array of vector names",
    visit_bool(all: bool) => Ok(WithVector::All(all)),
    array(names: List<String, FIELDS_MAX>) => Ok(WithVector::Named(names.0)),
}
