//! A sparse vector as both transports give it: by its terms, or as a text.

use truenear_core::{Item, RequestError, SparseVector};
use truenear_engine::text::{BM25_MODEL, Document, Role};

use crate::Result;
use crate::payload_index::parse_options;

pub struct GivenSparse<'a> {
    pub indices: &'a [u32],
    pub values: &'a [f32],
    pub text: Option<String>,
    /// The text of a JSON object.
    pub options: Option<&'a str>,
}

impl GivenSparse<'_> {
    /// `owner` is the point that will store it, or the member of a search that holds it.
    pub fn read(self, owner: Item) -> Result<SparseVector> {
        let role = if let Item::Point(_) = owner { Role::Document } else { Role::Query };
        match self {
            Self { indices, values, text: None, options: None } => {
                Ok(SparseVector::new(indices, values).map_err(|fault| fault.of(owner))?)
            }
            Self { indices: [], values: [], text: Some(text), options } => {
                truenear_core::work::check()?;
                let options = options.map(|json| parse_options("options", json)).transpose()?;
                Ok(Document { text, model: BM25_MODEL.to_owned(), options }.embed(role)?)
            }
            _ => {
                let rule =
                    "needs `indices` and `values` for a sparse vector, or else `text` and any `options`";
                Err(RequestError::Rule { item: owner, rule }.into())
            }
        }
    }
}
