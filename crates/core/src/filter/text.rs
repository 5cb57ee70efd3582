//! Matching whole words, whatever their case and Unicode form.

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
        // A run in a script without spaces is several words, which must then stand in a row.
        let parts = if mode == TextMode::Phrase { vec![text] } else { runs(text).collect() };
        let words =
            parts.into_iter().map(Self::fold).filter(|folded| folded != " ").map(Into::into).collect();
        Ok(Self { mode, words })
    }

    /// The words of `text`, normalised and in lower case, with one space before and after each, so that finding
    /// whole words is finding substrings.
    pub fn fold(text: &str) -> String {
        let mut folded = String::with_capacity(text.len() + 2);
        folded.push(' ');
        for run in runs(text) {
            if run.is_ascii() {
                folded.extend(run.chars().map(|c| c.to_ascii_lowercase()).chain([' ']));
            } else {
                // Turkish `İ` lowers to `i` with a second dot, which nobody types.
                let lower = run.nfkc().collect::<String>().to_lowercase().replace("i\u{307}", "i");
                folded.extend(lower.unicode_words().flat_map(|word| [word, " "]));
            }
        }
        folded
    }

    pub(super) fn is_empty(&self) -> bool {
        self.words.is_empty()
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

/// The runs of letters, digits and the marks that combine with them.
fn runs(text: &str) -> impl Iterator<Item = &str> {
    let is_in_word = |c: char| c.is_alphanumeric() || (!c.is_ascii() && is_combining_mark(c));
    text.split(move |c| !is_in_word(c)).filter(|run| !run.is_empty())
}
