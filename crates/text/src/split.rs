//! The tokenisers: where a text's words begin and end.

use icu_segmenter::WordSegmenter;
use truenear_core::filter::text::{each_word, korean_apart, normalised, runs};

use crate::options::Tokenizer;

/// The dictionaries' time grows faster than their input, so they are given a long run in pieces.
const DICTIONARY_PIECE_BYTES: usize = 2048;

/// How a word stands to the one before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Link {
    Apart,
    /// Nothing separates them, so a query needs them in a row.
    Touching,
    /// It is the words before it, joined.
    Joined,
}

/// Visits the words of `text`, in their own case. If `is_literal`, the text is not normalised and `Word` splits it as
/// Qdrant does, at every character that is neither a letter nor a digit.
pub fn split(tokenizer: Tokenizer, is_literal: bool, text: &str, mut visit: impl FnMut(&str, Link)) {
    let prepared = |text| if is_literal { std::borrow::Cow::Borrowed(text) } else { normalised(text) };
    match tokenizer {
        Tokenizer::Word | Tokenizer::Prefix if is_literal => {
            let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
            words.for_each(|word| visit(word, Link::Apart));
        }
        Tokenizer::Word | Tokenizer::Prefix => {
            for run in runs(text) {
                let mut link = Link::Apart;
                each_word(&normalised(run), |word| visit(word, std::mem::replace(&mut link, Link::Touching)));
            }
        }
        Tokenizer::Whitespace => {
            prepared(text).split_whitespace().for_each(|word| visit(word, Link::Apart));
        }
        Tokenizer::Multilingual if is_literal => {
            runs(text).for_each(|run| by_dictionary(&normalised(run), |word| visit(word, Link::Apart)));
        }
        Tokenizer::Multilingual => {
            for run in runs(text).map(normalised) {
                korean_apart(&run).for_each(|piece| by_dictionary(piece, |word| visit(word, Link::Apart)));
            }
        }
        Tokenizer::Code => {
            for identifier in prepared(text).split(|c: char| !c.is_alphanumeric() && c != '_') {
                split_identifier(identifier, &mut visit);
            }
        }
    }
}

fn by_dictionary(mut run: &str, mut visit: impl FnMut(&str)) {
    if run.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return visit(run);
    }
    let segmenter = WordSegmenter::new_dictionary(Default::default());
    while !run.is_empty() {
        let piece = &run[..run.floor_char_boundary(DICTIONARY_PIECE_BYTES)];
        let mut ends: Vec<usize> = segmenter.segment_str(piece).collect();
        if piece.len() < run.len() && ends.len() > 2 {
            // The last word may go on in the next piece.
            ends.pop();
        }
        let words = ends.windows(2).map(|pair| &piece[pair[0]..pair[1]]);
        words.filter(|word| word.contains(char::is_alphanumeric)).for_each(&mut visit);
        run = &run[ends.last().copied().unwrap_or(piece.len())..];
    }
}

/// `getHTTPResponse_code` is `get`, `HTTP`, `Response` and `code`. A number stays whole.
fn split_identifier(identifier: &str, visit: &mut impl FnMut(&str, Link)) {
    if identifier.starts_with(|c: char| c.is_ascii_digit()) {
        return visit(&identifier.replace('_', ""), Link::Apart);
    }
    let mut parts = 0;
    for piece in identifier.split('_').filter(|piece| !piece.is_empty()) {
        let chars: Vec<(usize, char)> = piece.char_indices().collect();
        let is_lower = |at: usize| chars.get(at).is_some_and(|(_, c)| !c.is_uppercase() && !c.is_numeric());
        // After an acronym, a capital begins a word unless only a plural `s` follows it.
        let ends_acronym = |at: usize| is_lower(at + 1) && (chars[at + 1].1 != 's' || is_lower(at + 2));
        let begins =
            |&at: &usize| chars[at].1.is_uppercase() && (!chars[at - 1].1.is_uppercase() || ends_acronym(at));
        let mut start = 0;
        for end in (1..chars.len()).filter(begins).map(|at| chars[at].0).chain([piece.len()]) {
            visit(&piece[std::mem::replace(&mut start, end)..end], Link::Apart);
            parts += 1;
        }
    }
    if parts > 1 {
        visit(&identifier.replace('_', ""), Link::Joined);
    }
}
