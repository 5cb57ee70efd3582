//! The languages that have stop words or a stemmer.

use std::collections::HashSet;
use std::sync::OnceLock;

use qdrant_rust_stemmers::Algorithm::{self, *};
use truenear_core::{Quoted, RequestError};

/// Each with its name, its ISO 639 code and its stemmer.
const LANGUAGES: [(&str, &str, Option<Algorithm>); 32] = [
    ("arabic", "ar", Some(Arabic)),
    ("armenian", "hy", Some(Armenian)),
    ("azerbaijani", "az", None),
    ("basque", "eu", None),
    ("bengali", "bn", None),
    ("catalan", "ca", None),
    ("chinese", "zh", None),
    ("danish", "da", Some(Danish)),
    ("dutch", "nl", Some(Dutch)),
    ("english", "en", Some(English)),
    ("finnish", "fi", Some(Finnish)),
    ("french", "fr", Some(French)),
    ("german", "de", Some(German)),
    ("greek", "el", Some(Greek)),
    ("hebrew", "he", None),
    ("hinglish", "hinglish", None),
    ("hungarian", "hu", Some(Hungarian)),
    ("indonesian", "id", None),
    ("italian", "it", Some(Italian)),
    ("japanese", "ja", None),
    ("kazakh", "kk", None),
    ("nepali", "ne", None),
    ("norwegian", "no", Some(Norwegian)),
    ("portuguese", "pt", Some(Portuguese)),
    ("romanian", "ro", Some(Romanian)),
    ("russian", "ru", Some(Russian)),
    ("slovene", "sl", None),
    ("spanish", "es", Some(Spanish)),
    ("swedish", "sv", Some(Swedish)),
    ("tajik", "tg", None),
    ("tamil", "ta", Some(Tamil)),
    ("turkish", "tr", Some(Turkish)),
];

pub type WordSet = HashSet<&'static str>;

#[derive(Clone, Copy)]
pub struct Language(usize);

impl Language {
    /// By its name or its code.
    pub fn named(given: &str) -> Result<Self, RequestError> {
        let is_given = |name: &str| name.eq_ignore_ascii_case(given);
        let found = LANGUAGES.iter().position(|(name, code, _)| is_given(name) || is_given(code));
        found.map(Self).ok_or_else(|| {
            let known = LANGUAGES.map(|(name, ..)| name).join(", ");
            RequestError::Unusable {
                what: "the language",
                problem: format!("{} is none of {known}", Quoted(given)),
            }
        })
    }

    pub fn stemmer(self) -> Option<Algorithm> {
        LANGUAGES[self.0].2
    }

    pub fn stop_words(self) -> &'static WordSet {
        static SETS: [OnceLock<WordSet>; LANGUAGES.len()] = [const { OnceLock::new() }; LANGUAGES.len()];
        let listed = || stop_words::lookup(LANGUAGES[self.0].1).unwrap_or_default();
        SETS[self.0].get_or_init(|| listed().iter().copied().collect())
    }
}
