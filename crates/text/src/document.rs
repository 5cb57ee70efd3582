//! The model `qdrant/bm25`, which turns a text into a sparse vector with the same terms and weights as Qdrant does.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use truenear_core::limits::{PAYLOAD_BYTES_MAX, QUERY_TEXT_BYTES_MAX};
use truenear_core::{Bm25, Item, Quoted, RequestError, SparseVector};

use crate::analyzer::Analyzer;
use crate::language::Language;
use crate::options::{Role, TextOptions};

pub const BM25_MODEL: &str = "qdrant/bm25";

const OPTIONS: [&str; 11] = [
    "k",
    "b",
    "avg_len",
    "language",
    "tokenizer",
    "lowercase",
    "ascii_folding",
    "stopwords",
    "stemmer",
    "min_token_len",
    "max_token_len",
];

/// A text that stands in place of a sparse vector.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Document {
    pub text: String,
    pub model: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub options: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
struct ModelOptions {
    k: Option<f64>,
    b: Option<f64>,
    avg_len: Option<f64>,
    /// It gives the stop words and the stemmer, unless those are given.
    language: Option<String>,
    #[serde(flatten)]
    text: TextOptions,
}

struct Model {
    analyzer: Analyzer,
    bm25: Bm25,
    mean_len: f64,
}

impl Document {
    /// A stored text's terms are weighted by their counts, and a query's all weigh 1.
    pub fn embed(&self, role: Role) -> Result<SparseVector, RequestError> {
        if !self.model.eq_ignore_ascii_case(BM25_MODEL) && !self.model.eq_ignore_ascii_case("bm25") {
            let problem = format!(
                "the only inference here is `{BM25_MODEL}`, so send vectors for {}",
                Quoted(&self.model)
            );
            return Err(RequestError::Unusable { what: "the model", problem });
        }
        let bytes_max = if role == Role::Query { QUERY_TEXT_BYTES_MAX } else { PAYLOAD_BYTES_MAX };
        RequestError::check_size("a document's text", self.text.len(), bytes_max)?;
        let Model { analyzer, bm25, mean_len } = Model::of(self.options.clone().unwrap_or_default())?;
        let mut hashes = Vec::new();
        analyzer.each_term(&self.text, role, |term, _| {
            hashes.push(murmur3::murmur3_32_of_slice(term.as_bytes(), 0).cast_signed().unsigned_abs());
        });
        hashes.sort_unstable();
        let weight = |count: usize| match role {
            Role::Document => bm25.weight(count as f64, hashes.len() as f64 / mean_len) as f32,
            Role::Query => 1.0,
        };
        let (indices, values): (Vec<_>, Vec<_>) =
            hashes.chunk_by(u32::eq).map(|same| (same[0], weight(same.len()))).unzip();
        SparseVector::new(&indices, &values).map_err(|fault| fault.of(Item::Member("text")))
    }
}

impl Model {
    fn of(mut given: Map<String, Value>) -> Result<Self, RequestError> {
        let unusable = |problem| RequestError::Unusable { what: "the model's `options`", problem };
        given.retain(|_, value| !value.is_null());
        if let Some(name) = given.keys().find(|name| !OPTIONS.contains(&name.as_str())) {
            return Err(unusable(format!("{} is none of {}", Quoted(name), OPTIONS.join(", "))));
        }
        let (has_stopwords, has_stemmer) = (given.contains_key("stopwords"), given.contains_key("stemmer"));
        let ModelOptions { k, b, avg_len, language, mut text } =
            serde_json::from_value(given.into()).map_err(|error| unusable(error.to_string()))?;
        let language = language.unwrap_or_else(|| "english".to_owned());
        if language != "none" {
            let can_stem = Language::named(&language)?.stemmer().is_some();
            text.stopwords.languages.extend((!has_stopwords).then(|| language.clone()));
            text.stemmer = text.stemmer.or((can_stem && !has_stemmer).then_some(language));
        }
        let (bm25, mean_len) = (Bm25::with(k, b), avg_len.unwrap_or(256.0));
        bm25.check()?;
        if mean_len < 1e-6 {
            return Err(RequestError::rule("avg_len", "must be above 0"));
        }
        Ok(Self { analyzer: Analyzer::with(text, true)?, bm25, mean_len })
    }
}
