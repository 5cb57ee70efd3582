//! From text to terms: tokenisers, stop words, stemming, and the BM25 model.
//!
//! An [`Analyzer`] gives the terms of stored strings and of queries, for the text index. A [`Document`] becomes the
//! sparse vector that Qdrant's `qdrant/bm25` model gives. Nothing here holds an index.

mod analyzer;
mod document;
mod language;
mod options;
mod pattern;
mod split;
#[cfg(test)]
mod tests;

pub use analyzer::Analyzer;
pub use document::{BM25_MODEL, Document};
pub use options::{Role, Stopwords, TextOptions, Tokenizer};
pub use pattern::{Pattern, Run};
