//! How a text becomes terms, in the JSON that Qdrant's text indexes have.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Whether a text is stored or is searched for. Some tokenisers give a stored one more terms.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Document,
    Query,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tokenizer {
    /// Runs of letters and digits. In a script without spaces, characters that stand in a row.
    #[default]
    Word,
    /// Whatever lies between spaces, with its punctuation.
    Whitespace,
    /// Words, which also match by their beginnings.
    Prefix,
    /// Words without their accents, and dictionaries for the scripts without spaces.
    Multilingual,
    /// The parts of identifiers such as `getUserName` and `user_name`, and each identifier joined.
    Code,
}

/// Members that it does not know are passed over, since they share an object with an index's other options.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct TextOptions {
    pub tokenizer: Tokenizer,
    pub lowercase: bool,
    pub ascii_folding: bool,
    /// In characters, after stemming.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_token_len: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_token_len: Option<u32>,
    #[serde(skip_serializing_if = "Stopwords::is_empty")]
    pub stopwords: Stopwords,
    /// The language of a Snowball stemmer.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "write_stemmer")]
    #[serde(deserialize_with = "read_stemmer")]
    pub stemmer: Option<String>,
}

impl Default for TextOptions {
    fn default() -> Self {
        Self {
            tokenizer: Tokenizer::Word,
            lowercase: true,
            ascii_folding: false,
            min_token_len: None,
            max_token_len: None,
            stopwords: Stopwords::default(),
            stemmer: None,
        }
    }
}

/// Words that are left out. In JSON, a language's name alone will also do.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "StopwordsForm")]
pub struct Stopwords {
    pub languages: Vec<String>,
    pub custom: Vec<String>,
}

impl Stopwords {
    pub fn is_empty(&self) -> bool {
        self.languages.is_empty() && self.custom.is_empty()
    }
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(
    expecting = "`stopwords` must be a language, or an object with lists of `languages` and `custom` words"
)]
enum StopwordsForm {
    Language(String),
    Lists { languages: Option<Vec<String>>, custom: Option<Vec<String>> },
}

impl From<StopwordsForm> for Stopwords {
    fn from(form: StopwordsForm) -> Self {
        match form {
            StopwordsForm::Language(language) => Self { languages: vec![language], custom: Vec::new() },
            StopwordsForm::Lists { languages, custom } => {
                Self { languages: languages.unwrap_or_default(), custom: custom.unwrap_or_default() }
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Stemmer {
    Snowball { language: String },
    None,
}

#[derive(Deserialize)]
#[serde(untagged)]
#[serde(expecting = "`stemmer` must be a language, or an object whose `type` is `snowball` or `none`")]
enum StemmerForm {
    Language(String),
    Object(Stemmer),
}

fn read_stemmer<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    Ok(match Option::deserialize(input)? {
        Some(StemmerForm::Language(language) | StemmerForm::Object(Stemmer::Snowball { language })) => {
            Some(language)
        }
        Some(StemmerForm::Object(Stemmer::None)) | None => None,
    })
}

fn write_stemmer<S: Serializer>(language: &Option<String>, out: S) -> Result<S::Ok, S::Error> {
    language.clone().map(|language| Stemmer::Snowball { language }).serialize(out)
}
