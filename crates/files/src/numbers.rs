//! A vector written as text, in the spellings of JSON, PostgreSQL, Python, NumPy and spreadsheets.

use std::borrow::Cow;

use truenear_core::limits::DIMENSION_MAX;

use crate::RowFault;
use crate::error::excerpt;

/// What files have in place of a value that is missing.
pub fn is_missing(text: &str) -> bool {
    const MARKS: [&str; 9] = ["", "null", "nan", "na", "n/a", "none", "<na>", "\\n", "#n/a"];
    MARKS.iter().any(|mark| mark.eq_ignore_ascii_case(text))
}

/// Whether it is what a spreadsheet shows for a formula that failed, such as `#DIV/0!`.
pub fn is_formula_error(text: &str) -> bool {
    let is_code = |code: &str| code.bytes().all(|byte| byte.is_ascii_uppercase() || b"/0".contains(&byte));
    text == "#N/A"
        || text.strip_prefix('#').and_then(|rest| rest.strip_suffix(['!', '?'])).is_some_and(is_code)
}

/// With the typographic minus sign made plain.
pub fn plain_minus(text: &str) -> Cow<'_, str> {
    if text.is_ascii() { text.into() } else { text.replace('\u{2212}', "-").into() }
}

/// The vector's values; a missing vector has none. `spaced_commas_only` says that in `0,5, 1,5`
/// only a comma before a space separates two values, as it may where commas do not separate the file's cells.
pub fn parse_vector(text: &str, spaced_commas_only: bool) -> Result<Vec<f32>, RowFault> {
    let (text, mut values) = (text.trim(), Vec::new());
    if is_missing(text) {
        return Ok(values);
    }
    match unwrapped(text).and_then(|inner| parse_values(inner, spaced_commas_only, &mut values)) {
        Err(_) if text.contains("...") || text.contains('…') => Err(RowFault::Elided),
        parsed => parsed.map(|()| values),
    }
}

/// The vectors of `[[…], […]]`, with or without commas between them. `None` if it has another shape.
pub fn parse_vectors(text: &str, spaced_commas_only: bool) -> Option<Result<Vec<Vec<f32>>, RowFault>> {
    let inner = text.trim().strip_prefix('[')?.strip_suffix(']')?.trim_end();
    let rows = inner.split_inclusive(']').map(|row| row.trim_start_matches(',').trim_start());
    let is_flat = |row: &str| row.rfind('[') == Some(0);
    rows.clone().all(is_flat).then(|| rows.map(|row| parse_vector(row, spaced_commas_only)).collect())
}

/// What is between the brackets of `[…]`, `{…}`, `(…)`, `[[…]]` or `array([…], dtype=float32)`.
fn unwrapped(whole: &str) -> Result<&str, RowFault> {
    let is_call = whole.starts_with(|c: char| c.is_ascii_alphabetic()) && whole.ends_with(')');
    let mut text = match (whole.find("(["), whole.rfind(']')) {
        (Some(open), Some(close)) if is_call && open < close => &whole[open + 1..=close],
        _ => whole,
    };
    while let Some(at) = "[{(".find(|open| text.starts_with(open)) {
        let inner = text[1..].strip_suffix(&"]})"[at..=at]).ok_or(RowFault::CutShort)?;
        text = inner.trim();
    }
    match text.contains(['[', ']', '{', '}', ':']) {
        true => Err(RowFault::NotAVector(excerpt(whole))),
        false => Ok(text),
    }
}

fn parse_values(text: &str, spaced_commas_only: bool, out: &mut Vec<f32>) -> Result<(), RowFault> {
    if let Some(separator) = [';', '|'].into_iter().find(|&separator| text.contains(separator)) {
        return text.split_terminator(separator).try_for_each(|value| push_number(value, true, out));
    }
    let is_spaced = text.contains(char::is_whitespace);
    if !text.contains(',') || (is_spaced && has_decimal_commas(text, spaced_commas_only)) {
        return text
            .split_whitespace()
            .try_for_each(|value| push_number(value.trim_end_matches(','), true, out));
    }
    text.split_terminator(',').try_for_each(|value| match value.as_bytes() {
        // The decimals of `0,05`, which would otherwise pass for a second value.
        [b'0', b'0'..=b'9', ..] => {
            Err(RowFault::NotANumber { position: out.len() + 1, text: excerpt(value) })
        }
        _ => push_number(value, false, out),
    })
}

/// Whether a vector has a comma that can only be decimal, as `0,5 1,5` and `0,5;1` do.
pub fn shows_decimal_comma(text: &str, spaced_commas_only: bool) -> bool {
    let Ok(text) = unwrapped(text.trim()) else { return false };
    let is_inner_comma = |bytes: &[u8]| matches!(bytes, [b'0'..=b'9', b',', b'0'..=b'9']);
    let is_spaced = text.contains(char::is_whitespace) && has_decimal_commas(text, spaced_commas_only);
    (is_spaced || text.contains([';', '|'])) && text.as_bytes().windows(3).any(is_inner_comma)
}

/// Whether spaces separate the values, and the commas within them are decimal.
fn has_decimal_commas(text: &str, spaced_commas_only: bool) -> bool {
    let is_value = |word: &str| {
        let word = if spaced_commas_only { word.trim_end_matches(',') } else { word };
        !word.is_empty() && !word.starts_with(',') && !word.ends_with(',') && word.matches(',').count() <= 1
    };
    !text.contains('.') && text.split_whitespace().all(is_value)
}

/// Appends one value of a vector.
pub fn push_number(text: &str, decimal_comma: bool, out: &mut Vec<f32>) -> Result<(), RowFault> {
    let (text, position) = (text.trim(), out.len() + 1);
    if position > DIMENSION_MAX as usize {
        return Err(RowFault::TooManyValues);
    }
    match text.parse().ok().or_else(|| unusual_number(text, decimal_comma)) {
        Some(value) => out.push(value),
        None if is_missing(text) => return Err(RowFault::Null(position)),
        None if text == "..." || text == "…" => return Err(RowFault::Elided),
        None => return Err(RowFault::NotANumber { position, text: excerpt(text) }),
    }
    Ok(())
}

/// Reads `"0.5"`, `np.float32(0.5)`, `−0.5` and `0,5`.
fn unusual_number(text: &str, decimal_comma: bool) -> Option<f32> {
    let called = text.strip_prefix("np.").and_then(|call| call.strip_suffix(')')?.split_once('('));
    let quoted = || ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
    let text = plain_minus(called.map(|(_, value)| value).or_else(quoted).unwrap_or(text));
    if decimal_comma { text.replacen(',', ".", 1).parse().ok() } else { text.parse().ok() }
}
