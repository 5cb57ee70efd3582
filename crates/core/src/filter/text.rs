//! Matching whole words, whatever their case and Unicode form.
//!
//! This is what a text condition means by default. `truenear-text` builds the declared tokenisers on it.

use std::any::Any;
use std::borrow::Cow;
use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;
use unicode_segmentation::UnicodeSegmentation;

use super::FilterError;
use crate::limits::FILTER_TEXT_BYTES_MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum TextMode {
    /// Every word, in any order.
    All,
    /// At least one word.
    Any,
    /// Every word, one after the other.
    Phrase,
}

/// A query's text, as the analyser of its key reads it.
pub trait TextPattern: Any + Debug + Send + Sync {
    fn matches(&self, text: &str) -> bool;
    fn is_same(&self, other: &dyn TextPattern) -> bool;
}

/// Words to find within one string.
#[derive(Debug, Clone)]
pub struct TextQuery {
    mode: TextMode,
    text: Arc<str>,
    /// Each folded. A run in a script without spaces is several words, which must then stand in a row.
    runs: Arc<[String]>,
    /// Overrides `runs`.
    pattern: Option<Arc<dyn TextPattern>>,
}

impl TextQuery {
    pub fn new(mode: TextMode, text: &str) -> Result<Self, FilterError> {
        if text.len() > FILTER_TEXT_BYTES_MAX {
            return Err(FilterError::TooMany { what: "bytes in a text", max: FILTER_TEXT_BYTES_MAX });
        }
        let parts = if mode == TextMode::Phrase { vec![text] } else { runs(text).collect() };
        let runs = parts.into_iter().map(fold).filter(|folded| folded != " ").collect();
        Ok(Self { mode, text: text.into(), runs, pattern: None })
    }

    pub fn mode(&self) -> TextMode {
        self.mode
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn set_pattern(&mut self, pattern: Arc<dyn TextPattern>) {
        self.pattern = Some(pattern);
    }

    pub fn pattern<P: TextPattern>(&self) -> Option<&P> {
        (self.pattern.as_deref()? as &dyn Any).downcast_ref()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.text.len() + self.runs.iter().map(|run| size_of_val(run) + run.len()).sum::<usize>()
    }

    /// A query without words matches nothing.
    pub fn matches(&self, text: &str) -> bool {
        if let Some(pattern) = &self.pattern {
            return pattern.matches(text);
        }
        let folded = fold(text);
        let mut found = self.runs.iter().map(|run| folded.contains(run));
        match self.mode {
            TextMode::Any => found.any(|found| found),
            TextMode::All | TextMode::Phrase => !self.is_empty() && found.all(|found| found),
        }
    }
}

impl PartialEq for TextQuery {
    fn eq(&self, other: &Self) -> bool {
        match (&self.pattern, &other.pattern) {
            (None, None) => (self.mode, &self.runs) == (other.mode, &other.runs),
            (Some(own), Some(theirs)) => self.runs == other.runs && own.is_same(&**theirs),
            _ => false,
        }
    }
}

impl Eq for TextQuery {}

impl Hash for TextQuery {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.runs.hash(state);
    }
}

/// The words of `text` in lower case, with one space before and after each, so that finding whole words is finding
/// substrings.
fn fold(text: &str) -> String {
    let mut folded = String::from(" ");
    for run in runs(text) {
        each_word(&normalised(run), |word| folded.extend([&*lower_case(word), " "]));
    }
    folded
}

/// The runs of letters, digits and the marks that combine with them.
pub fn runs(text: &str) -> impl Iterator<Item = &str> {
    let is_in_word = |c: char| c.is_alphanumeric() || (!c.is_ascii() && is_combining_mark(c));
    text.split(move |c| !is_in_word(c)).filter(|run| !run.is_empty())
}

/// In Unicode's form NFKC.
pub fn normalised(text: &str) -> Cow<'_, str> {
    if text.is_ascii() { text.into() } else { text.nfkc().collect::<String>().into() }
}

/// Visits the words of a normalised run. In a script without spaces, each character is one.
pub fn each_word(run: &str, mut visit: impl FnMut(&str)) {
    if run.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return visit(run);
    }
    for word in run.unicode_words() {
        // Unicode keeps katakana together, but its compounds have no spaces either.
        if word.starts_with(|c| ('\u{30a0}'..='\u{30ff}').contains(&c)) {
            word.graphemes(true).for_each(&mut visit);
        } else {
            visit(word);
        }
    }
}

pub fn lower_case(word: &str) -> Cow<'_, str> {
    if word.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        return word.into();
    }
    let lower = word.to_lowercase();
    // Turkish `İ` lowers to `i` with a second dot, which nobody types.
    if lower.contains('\u{307}') { lower.replace("i\u{307}", "i").into() } else { lower.into() }
}
