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
    /// The memory that it takes.
    fn bytes(&self) -> usize;
}

/// Words to find within one string.
#[derive(Debug, Clone)]
pub struct TextQuery {
    mode: TextMode,
    text: Arc<str>,
    /// Folded, one on each line, so that they take about as much memory as the text. A run in a script without spaces
    /// is several words, which must then stand in a row.
    runs: Arc<str>,
    /// Overrides `runs`.
    pattern: Option<Arc<dyn TextPattern>>,
}

impl TextQuery {
    pub fn new(mode: TextMode, text: &str) -> Result<Self, FilterError> {
        if text.len() > FILTER_TEXT_BYTES_MAX {
            return Err(FilterError::TooMany { what: "bytes in a text", max: FILTER_TEXT_BYTES_MAX });
        }
        let parts = if mode == TextMode::Phrase { vec![text] } else { runs(text).collect() };
        let runs: Vec<_> = parts.into_iter().map(fold).filter(|folded| !folded.is_empty()).collect();
        Ok(Self { mode, text: text.into(), runs: runs.join("\n").into(), pattern: None })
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
        self.text.len() + self.runs.len() + self.pattern.as_ref().map_or(0, |pattern| pattern.bytes())
    }

    /// A query without words matches nothing.
    pub fn matches(&self, text: &str) -> bool {
        if let Some(pattern) = &self.pattern {
            return pattern.matches(text);
        }
        let folded = fold(text);
        let stored: Vec<&str> = folded.split_whitespace().collect();
        let mut found = self.runs.lines().map(|run| has_in_a_row(&stored, run));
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

/// A Korean word also finds those that begin with it, since endings are written with no space before them.
fn has_in_a_row(stored: &[&str], run: &str) -> bool {
    let wanted: Vec<&str> = run.split_whitespace().collect();
    let is_found = |(stored, wanted): (&&str, &&str)| {
        stored == wanted || (wanted.starts_with(is_korean) && stored.starts_with(wanted))
    };
    stored.windows(wanted.len()).any(|words| words.iter().zip(&wanted).all(is_found))
}

/// The words of `text` in lower case, with a space after each.
fn fold(text: &str) -> String {
    let mut folded = String::new();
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
            korean_apart(word).for_each(&mut visit);
        }
    }
}

/// Whether it is a syllable or a letter of Hangul.
pub fn is_korean(c: char) -> bool {
    matches!(u32::from(c), 0x1100..0x1200 | 0xac00..0xd800)
}

/// Cuts a word where Hangul meets another script, as the ending does in `Python을` and `2024년`.
pub fn korean_apart(mut word: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let first = is_korean(word.chars().next()?);
        let (piece, rest) = word.split_at(word.find(|c| is_korean(c) != first).unwrap_or(word.len()));
        word = rest;
        Some(piece)
    })
}

pub fn lower_case(word: &str) -> Cow<'_, str> {
    if word.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        return word.into();
    }
    let lower = word.to_lowercase();
    // Turkish `İ` lowers to `i` with a second dot, which nobody types.
    if lower.contains('\u{307}') { lower.replace("i\u{307}", "i").into() } else { lower.into() }
}
