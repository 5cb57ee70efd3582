//! Reads a search's vector with lexical, since serde_json's number parser would take most of the request's time.
//!
//! Anything but a plain array of finite numbers is left to serde, which also words every error.

use lexical_parse_float::format::JSON;
use lexical_parse_float::{FromLexicalWithOptions, options};

/// The numbers of an object's own member `"vector"`, and the object with that array emptied.
pub fn extract_vector(body: &[u8]) -> Option<(Vec<f32>, Vec<u8>)> {
    let mut rest = past_vector_key(body)?.trim_ascii_start().strip_prefix(b":")?;
    rest = rest.trim_ascii_start().strip_prefix(b"[")?;
    let before = &body[..body.len() - rest.len()];
    let mut values = Vec::with_capacity((rest.len() / 8).min(truenear_core::limits::DIMENSION_MAX as usize));
    loop {
        skip_space(&mut rest);
        values.push(number(&mut rest)?);
        skip_space(&mut rest);
        match rest.split_first()? {
            (b',', after) => rest = after,
            (b']', _) => return Some((values, [before, rest].concat())),
            _ => return None,
        }
    }
}

fn past_vector_key(mut rest: &[u8]) -> Option<&[u8]> {
    let mut depth = 0usize;
    loop {
        match rest.split_off_first()? {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.checked_sub(1)?,
            b'"' if depth == 1 && rest.starts_with(b"vector\"") => return rest.get(b"vector\"".len()..),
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
    fn only_the_outermost_member_is_extracted() {
        let before = r#"{"filter":{"vector":[1],"a":"}\\"},"field":"\"vector\":[2]", "vector" : ["#;
        let extracted = extract_vector(format!(r#"{before}3,4],"k":1}}"#).as_bytes());
        assert_eq!(extracted, Some((vec![3.0, 4.0], format!(r#"{before}],"k":1}}"#).into_bytes())));
        assert_eq!(extract_vector(br#"{"like":{"vector":[1]}}"#), None);
    }
}
