//! From words to terms: case, accents, stop words, stems, lengths and prefixes.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use qdrant_rust_stemmers::Stemmer;
use truenear_core::filter::text::{is_korean, lower_case, normalised};
use truenear_core::{Quoted, RequestError};

use crate::language::{Language, WordSet};
use crate::options::{Role, TextOptions, Tokenizer};
use crate::split::{Link, split};

/// The longest prefix that is a term, in characters, so that a word's terms do not grow with the square of its length.
const PREFIX_LEN_MAX: usize = 64;
/// A longer word is no word of a language, and some stemmers' time grows with the square of its length.
const STEMMED_BYTES_MAX: usize = 256;
/// Comes between the two characters of a pair. No word has it, so no word is taken for a pair.
const PAIR_SEPARATOR: &str = " ";

/// Checked options, ready to use. A clone is cheap, and analysers with equal options are equal.
#[derive(Clone)]
pub struct Analyzer(Arc<Steps>);

struct Steps {
    options: TextOptions,
    /// Whether its terms are to be Qdrant's, which are neither normalised nor split in scripts without spaces.
    is_literal: bool,
    stop_lists: Vec<&'static WordSet>,
    custom_stop_words: HashSet<String>,
    stemmer: Option<Stemmer>,
}

impl Analyzer {
    pub fn new(options: &TextOptions) -> Result<Self, RequestError> {
        Self::with(options.clone(), false)
    }

    pub(crate) fn with(options: TextOptions, is_literal: bool) -> Result<Self, RequestError> {
        if options.max_token_len.is_some_and(|max| max < options.min_token_len.unwrap_or(1).max(1)) {
            return Err(RequestError::rule(
                "max_token_len",
                "must be at least 1, and at least `min_token_len`",
            ));
        }
        let mut stop_lists: Vec<&WordSet> = Vec::new();
        for name in &options.stopwords.languages {
            let list = Language::named(name)?.stop_words();
            stop_lists.retain(|&other| !std::ptr::eq(other, list));
            stop_lists.push(list);
        }
        let stemmer = |name: &str| {
            let problem = || format!("{} has none", Quoted(name));
            let algorithm = Language::named(name)?.stemmer();
            algorithm.ok_or_else(|| RequestError::Unusable { what: "the stemmer", problem: problem() })
        };
        let stemmer = options.stemmer.as_deref().map(stemmer).transpose()?.map(Stemmer::create);
        let mut steps = Steps { options, is_literal, stop_lists, custom_stop_words: HashSet::new(), stemmer };
        let folded = |word: &String| steps.folded(&normalised(word)).into_owned();
        steps.custom_stop_words = steps.options.stopwords.custom.iter().map(folded).collect();
        Ok(Self(Arc::new(steps)))
    }

    /// Visits the terms of a string with their positions, which never fall, and returns its length. As in Qdrant, that
    /// counts its words, their prefixes and its joined identifiers.
    ///
    /// Two characters in a row of a script without spaces also make a term, at the position of the first. Such pairs
    /// are much rarer than characters, so they are quicker to look up and rank better.
    pub fn each_term(&self, text: &str, role: Role, mut visit: impl FnMut(&str, u32)) -> u32 {
        let (mut words, mut others, mut previous) = (0_u32, 0, String::new());
        self.each_word(text, role, |word, link| {
            if link == Link::Joined {
                others += 1;
                return visit(word, words.saturating_sub(1));
            }
            let is_character = self.is_character(word);
            if is_character && !previous.is_empty() {
                visit(&pair(&previous, word), words - 1);
            }
            previous.clear();
            previous.push_str(if is_character { word } else { "" });
            visit(word, words);
            for prefix in self.0.prefixes(word, role) {
                visit(prefix, words);
                others += 1;
            }
            self.0.each_syllable_pair(word, |pair| visit(pair, words));
            words += 1;
        });
        words + others
    }

    /// The distinct terms by which a query ranks.
    pub fn query_terms(&self, text: &str) -> Vec<String> {
        let mut terms = Vec::new();
        self.each_term(text, Role::Query, |term, _| terms.push(term.to_owned()));
        terms.sort_unstable();
        terms.dedup();
        terms
    }

    /// Visits the words that are kept, in their final form.
    pub(crate) fn each_word(&self, text: &str, role: Role, mut visit: impl FnMut(&str, Link)) {
        split(self.0.options.tokenizer, self.0.is_literal, text, |word, link| {
            if let Some(term) = self.0.refined(word, role) {
                visit(&term, link);
            }
        });
    }

    pub(crate) fn is_character(&self, word: &str) -> bool {
        self.0.is_character(word)
    }
}

pub(crate) fn pair(first: &str, second: &str) -> String {
    [first, PAIR_SEPARATOR, second].concat()
}

impl Steps {
    /// Whether a word is one character of a script without spaces.
    fn is_character(&self, word: &str) -> bool {
        let has_no_spaces = |c: char| {
            matches!(u32::from(c), 0xe00..0xf00 | 0x1000..0x10a0 | 0x1780..0x1800 | 0x3040..0x3100
                | 0x3400..0xa000 | 0xf900..0xfb00 | 0x2_0000..0x4_0000)
        };
        self.splits_characters() && word.starts_with(has_no_spaces)
    }

    fn splits_characters(&self) -> bool {
        !self.is_literal && matches!(self.options.tokenizer, Tokenizer::Word | Tokenizer::Prefix)
    }

    fn folded<'a>(&self, word: &'a str) -> Cow<'a, str> {
        let lower = |word| if self.is_literal { str::to_lowercase(word).into() } else { lower_case(word) };
        let folds = self.options.ascii_folding || self.options.tokenizer == Tokenizer::Multilingual;
        match (folds && !word.is_ascii(), self.options.lowercase) {
            (true, true) => without_accents(word).to_lowercase().into(),
            (true, false) => without_accents(word).into(),
            (false, true) => lower(word),
            (false, false) => word.into(),
        }
    }

    fn refined<'a>(&self, word: &'a str, role: Role) -> Option<Cow<'a, str>> {
        let TextOptions { tokenizer, min_token_len, max_token_len, .. } = self.options;
        if self.is_literal && tokenizer == Tokenizer::Multilingual && !word.contains(char::is_alphabetic) {
            return None;
        }
        let (mut term, by_prefix) = (self.folded(word), tokenizer == Tokenizer::Prefix);
        let is_stop_word = self.stop_lists.iter().any(|list| list.contains(&*term))
            || self.custom_stop_words.contains(&*term);
        // A query for `the` may be the beginning of `theory`.
        if is_stop_word && !(by_prefix && role == Role::Query) {
            return None;
        }
        if let Some(stemmer) = self.stemmer.as_ref().filter(|_| term.len() <= STEMMED_BYTES_MAX) {
            term = stemmer.stem_cow(term);
        }
        if (by_prefix || min_token_len.or(max_token_len).is_some()) && !self.is_character(&term) {
            let len = term.chars().count() as u32;
            if len < min_token_len.unwrap_or(0) || (!by_prefix && len > max_token_len.unwrap_or(len)) {
                return None;
            }
            let longest = max_token_len.map_or(PREFIX_LEN_MAX, |max| PREFIX_LEN_MAX.min(max as usize));
            if let Some((end, _)) = term.char_indices().nth(longest).filter(|_| by_prefix) {
                term.to_mut().truncate(end);
            }
        }
        (!term.is_empty()).then_some(term)
    }

    /// The shorter terms by which a stored word is found too.
    fn prefixes<'a>(&self, word: &'a str, role: Role) -> impl Iterator<Item = &'a str> {
        let has_some = role == Role::Document
            && match self.options.tokenizer {
                Tokenizer::Prefix => !self.is_character(word),
                Tokenizer::Word | Tokenizer::Multilingual => self.has_endings(word),
                Tokenizer::Whitespace | Tokenizer::Code => false,
            };
        let (word, shortest) =
            (if has_some { word } else { "" }, self.options.min_token_len.unwrap_or(1).max(1));
        word.char_indices().take(PREFIX_LEN_MAX + 1).skip(shortest as usize).map(|(end, _)| &word[..end])
    }

    /// Whether a word is Korean, and so may have endings attached.
    fn has_endings(&self, word: &str) -> bool {
        !self.is_literal && word.starts_with(is_korean)
    }

    /// Korean words also rank by their pairs of syllables, whatever the query's ending. No filter asks for those.
    fn each_syllable_pair(&self, word: &str, mut visit: impl FnMut(&str)) {
        if self.has_endings(word) {
            let syllables: Vec<&str> = word.split_inclusive(|_| true).collect();
            syllables.windows(2).for_each(|two| visit(&pair(two[0], two[1])));
        }
    }
}

/// Latin letters become ASCII ones, and other scripts stay as they are.
fn without_accents(word: &str) -> String {
    let mut folded = String::with_capacity(word.len());
    for c in word.chars() {
        let is_latin = matches!(u32::from(c), 0xc0..0x2b0 | 0x1e00..0x1f00 | 0xfb00..0xfb07 | 0xff01..0xff5f);
        match deunicode::deunicode_char(c).filter(|_| is_latin && c.is_alphanumeric()) {
            Some(ascii) => folded.push_str(ascii),
            None => folded.push(c),
        }
    }
    folded
}

impl Default for Analyzer {
    fn default() -> Self {
        static DEFAULT: LazyLock<Analyzer> =
            LazyLock::new(|| Analyzer::new(&TextOptions::default()).expect("the defaults are valid"));
        DEFAULT.clone()
    }
}

impl PartialEq for Analyzer {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.options == other.0.options
    }
}

impl Eq for Analyzer {}

impl Hash for Analyzer {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.options.tokenizer.hash(state);
    }
}

impl fmt::Debug for Analyzer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.options.fmt(f)
    }
}
