//! Matching whole words, whatever their case.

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

/// Words to find within one string.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TextQuery {
    mode: TextMode,
    words: Vec<Box<str>>,
}

impl TextQuery {
    pub fn new(mode: TextMode, text: &str) -> Result<Self, FilterError> {
        if text.len() > FILTER_TEXT_BYTES_MAX {
            return Err(FilterError::TooMany { what: "bytes in a text", max: FILTER_TEXT_BYTES_MAX });
        }
        let folded = Self::fold(text);
        let spaced = |words: &str| format!(" {words} ").into();
        let words = match mode {
            TextMode::Phrase if !folded.trim().is_empty() => vec![spaced(folded.trim())],
            _ => folded.split_ascii_whitespace().map(spaced).collect(),
        };
        Ok(Self { mode, words })
    }

    /// The words of `text` in lower case, with one space before and after each, so that finding
    /// whole words is finding substrings.
    pub fn fold(text: &str) -> String {
        let mut folded = String::with_capacity(text.len() + 2);
        folded.push(' ');
        for word in text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()) {
            if word.is_ascii() {
                folded.extend(word.chars().map(|c| c.to_ascii_lowercase()));
            } else {
                folded.push_str(&word.to_lowercase());
            }
            folded.push(' ');
        }
        folded
    }

    pub(super) fn bytes(&self) -> usize {
        self.words.iter().map(|word| size_of_val(word) + word.len()).sum()
    }

    /// Tests what [`TextQuery::fold`] gave. A query without words matches nothing.
    pub fn matches_folded(&self, folded: &str) -> bool {
        let mut found = self.words.iter().map(|word| folded.contains(&**word));
        match self.mode {
            TextMode::Any => found.any(|found| found),
            TextMode::All | TextMode::Phrase => !self.words.is_empty() && found.all(|found| found),
        }
    }
}
