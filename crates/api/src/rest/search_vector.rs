//! Reads a search's vectors with lexical, since serde_json's number parser would take most of the request's time.
//!
//! Anything but a plain array of finite numbers is left to serde, which also words every error.

use lexical_parse_float::format::JSON;
use lexical_parse_float::{FromLexicalWithOptions, options};
use truenear_core::limits::{DIMENSION_MAX, QUERIES_MAX};
use truenear_core::work::{self, Stop};

/// About a millisecond's worth of text.
const PIECE_BYTES: usize = 256 << 10;

/// The numbers of an object's own member `"vector"`, and the object with that array emptied.
pub fn extract_vector(body: &[u8]) -> Option<(Vec<f32>, Vec<u8>)> {
    let array = in_array(body, b"vector\"")?;
    let (values, rest) = numbers(array)?;
    Some((values, [&body[..body.len() - array.len()], rest].concat()))
}

/// The same for the arrays in `"vectors"`, which are read on several cores.
pub fn extract_vectors(body: &[u8]) -> Option<(Vec<Vec<f32>>, Vec<u8>)> {
    let array = in_array(body, b"vectors\"")?;
    let (mut rest, mut rows) = (array, Vec::new());
    loop {
        skip_space(&mut rest);
        rest = rest.strip_prefix(b"[").filter(|_| rows.len() < QUERIES_MAX)?;
        rows.push(rest.split_off(..=memchr::memchr(b']', rest)?)?);
        skip_space(&mut rest);
        match rest.split_first()? {
            (b',', after) => rest = after,
            (b']', _) => break,
            _ => return None,
        }
    }
    let read =
        |rows: &[&[u8]]| Ok::<Option<Vec<_>>, Stop>(rows.iter().map(|row| Some(numbers(row)?.0)).collect());
    let pieces = work::map(rows.chunks(PIECE_BYTES.div_ceil(rows[0].len())), read).ok()?;
    let vectors = pieces.into_iter().collect::<Option<Vec<_>>>()?.into_iter().flatten().collect();
    Some((vectors, [&body[..body.len() - array.len()], rest].concat()))
}

/// What follows the bracket that opens a member's array. `key` is its name with the closing quote.
fn in_array<'a>(body: &'a [u8], key: &[u8]) -> Option<&'a [u8]> {
    past_key(body, key)?.trim_ascii_start().strip_prefix(b":")?.trim_ascii_start().strip_prefix(b"[")
}

/// An array's numbers, and the rest from its closing bracket on.
fn numbers(mut rest: &[u8]) -> Option<(Vec<f32>, &[u8])> {
    let mut values = Vec::with_capacity((rest.len() / 8).min(DIMENSION_MAX as usize));
    loop {
        skip_space(&mut rest);
        values.push(number(&mut rest)?);
        skip_space(&mut rest);
        match rest.split_first()? {
            (b',', after) => rest = after,
            (b']', _) => return Some((values, rest)),
            _ => return None,
        }
    }
}

fn past_key<'a>(mut rest: &'a [u8], key: &[u8]) -> Option<&'a [u8]> {
    let mut depth = 0usize;
    loop {
        match rest.split_off_first()? {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.checked_sub(1)?,
            b'"' if depth == 1 && rest.starts_with(key) => return rest.get(key.len()..),
            b'"' => loop {
                match rest.split_off_first()? {
                    b'"' => break,
                    b'\\' => rest = rest.get(1..)?,
                    _ => {}
                }
            },
            _ => {}
        }
    }
}

fn skip_space(rest: &mut &[u8]) {
    while let [b' ' | b'\n' | b'\r' | b'\t', after @ ..] = rest {
        *rest = after;
    }
}

/// Takes the JSON number that `rest` starts with, if its nearest f32 is finite.
fn number(rest: &mut &[u8]) -> Option<f32> {
    // lexical would branch on the sign, and the processor would guess wrong half of the time.
    let is_negative = rest.first() == Some(&b'-');
    *rest = &rest[usize::from(is_negative)..];
    rest.first().filter(|byte| byte.is_ascii_digit())?;
    let (value, length) = f32::from_lexical_partial_with_options::<JSON>(rest, &options::JSON).ok()?;
    let text = rest.split_off(..length)?;
    // Serde rounds some integers of this size twice, and a query must be the same on every route.
    let is_long_integer = value > 9e17 && !text.iter().any(|byte| b".eE".contains(byte));
    let signed = f32::from_bits(value.to_bits() | u32::from(is_negative) << 31);
    (value.is_finite() && !is_long_integer).then_some(signed)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether `extract_vector` takes this array, in which case serde must read the same bits from it.
    fn agrees(array: &str) -> bool {
        let Some((values, _)) = extract_vector(format!(r#"{{"vector":{array}}}"#).as_bytes()) else {
            return false;
        };
        let expected: Vec<f32> =
            serde_json::from_str(array).unwrap_or_else(|error| panic!("{array}: {error}"));
        assert!(values.iter().map(|it| it.to_bits()).eq(expected.iter().map(|it| it.to_bits())), "{array}");
        true
    }

    #[test]
    fn numbers_round_as_serde_rounds_them_even_midway_between_floats() {
        for step in 0..6000u32 {
            let bits = step.wrapping_mul(0x9E37_79B9);
            let exponent = if step % 4 == 0 { step / 4 % 254 } else { 110 + step % 80 };
            let value = f32::from_bits(bits & 0x807F_FFFF | exponent << 23);
            let (wide, places) = (f64::from(value), step as usize % 23);
            let middle = f64::midpoint(wide, value.next_up().into());
            let (below, above) = (middle.next_down(), middle.next_up());
            assert!(agrees(&format!("[{value:e}, {middle:e} ,{above:E}]")));
            let plain = format!("[{value},{wide},{middle},{middle:.places$},{below},{above}]");
            assert!(agrees(&plain) || wide.abs() > 1e17, "{plain}");
        }
    }

    #[test]
    fn nothing_is_taken_that_serde_refuses() {
        const LETTERS: &[u8] = b"01-+.e, /:\x0C";
        let word = |number: usize| {
            let places = std::iter::successors(Some(number), |rest| {
                (*rest >= LETTERS.len()).then(|| rest / LETTERS.len() - 1)
            });
            places.map(|rest| char::from(LETTERS[rest % LETTERS.len()])).collect::<String>()
        };
        for ending in ["", "1234567"] {
            let taken =
                (0..17_000).filter(|&number| agrees(&format!("[0.1,{}{ending}]", word(number)))).count();
            assert!(taken > 100, "{taken}");
        }
        assert!(!["[1e39]", "[NaN]", "[]", "[1,]", "[[1]]", "[1"].into_iter().any(agrees));
    }

    #[test]
    fn a_batch_is_taken_only_if_it_is_plain_rows() {
        let extract = |array: &str| extract_vectors(format!(r#"{{"vectors":{array},"k":1}}"#).as_bytes());
        let rows: Vec<Vec<f32>> =
            (0..900).map(|row| (0..100 + row % 3).map(|at| (row * at) as f32 / 7.0).collect()).collect();
        let extracted = extract(&serde_json::to_string_pretty(&rows).unwrap());
        assert_eq!(extracted, Some((rows, br#"{"vectors":[],"k":1}"#.to_vec())));
        for other in ["[]", "[[]]", "[[1],]", "[[1] [2]]", "[[[1]]]", "[[1],2]", r#"[["]"]]"#, "[[1],[1e39]]"]
        {
            assert_eq!(extract(other), None, "{other}");
        }
    }

    #[test]
    fn only_the_outermost_member_is_extracted() {
        let before = r#"{"filter":{"vector":[1],"a":"}\\"},"field":"\"vector\":[2]", "vector" : ["#;
        let extracted = extract_vector(format!(r#"{before}3,4],"k":1}}"#).as_bytes());
        assert_eq!(extracted, Some((vec![3.0, 4.0], format!(r#"{before}],"k":1}}"#).into_bytes())));
        assert_eq!(extract_vector(br#"{"like":{"vector":[1]}}"#), None);
    }
}
