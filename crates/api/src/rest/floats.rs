//! A short cut for the numbers of a query, which are nearly all that a search's body holds.
//!
//! It takes only what is plainly right. Anything else is left to serde, which also words every error.

/// Ten to these powers is exact in f64.
const POWERS: [f64; 23] = {
    let (mut powers, mut at) = ([1.0; 23], 1);
    while at < powers.len() {
        powers[at] = 10.0 * powers[at - 1];
        at += 1;
    }
    powers
};
/// This many digits always fit in a u64.
const DIGITS_MAX: usize = 19;
/// The bits of an f64 that an f32 lacks.
const EXTRA_BITS: u32 = f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS;

/// The numbers of an object's own member `"vector"`, and the object with that array emptied.
pub fn lift_vector(body: &[u8]) -> Option<(Vec<f32>, Vec<u8>)> {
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

/// Appends the leading digits of `rest` to `value`, which may wrap, and counts them.
#[inline]
fn digits(rest: &mut &[u8], value: &mut u64) -> usize {
    const BYTES: u64 = u64::MAX / 255;
    let before = rest.len();
    while let Some((eight, after)) = rest.split_first_chunk() {
        let word = u64::from_le_bytes(*eight) ^ (BYTES * u64::from(b'0'));
        if (word | word.wrapping_add(BYTES * (0x80 - 10))) & (BYTES * 0x80) != 0 {
            break;
        }
        // Joins neighbours into numbers of two digits, then of four, then of eight.
        let word = (word * 10 + (word >> 8)) & 0x00FF_00FF_00FF_00FF;
        let word = (word * 100 + (word >> 16)) & 0x0000_FFFF_0000_FFFF;
        let word = (word & 0xFFFF) * 10_000 + (word >> 32);
        (*value, *rest) = (value.wrapping_mul(100_000_000).wrapping_add(word), after);
    }
    while let [digit @ b'0'..=b'9', after @ ..] = rest {
        (*value, *rest) = (value.wrapping_mul(10).wrapping_add(u64::from(digit - b'0')), after);
    }
    before - rest.len()
}

/// The f32 nearest to the JSON number that `rest` starts with, if that is finite.
#[inline]
fn number(rest: &mut &[u8]) -> Option<f32> {
    let start = *rest;
    // A branch on the sign would be guessed wrong half of the time.
    let is_negative = *rest.first()? == b'-';
    *rest = &rest[usize::from(is_negative)..];
    let (mut mantissa, mut whole, mut fraction) = (0, 0, 0);
    match rest.first()? {
        b'0' => *rest = &rest[1..],
        // Serde rounds some longer integers twice, and a query must be the same on every route.
        b'1'..=b'9' => whole = Some(digits(rest, &mut mantissa)).filter(|&count| count < DIGITS_MAX)?,
        _ => return None,
    }
    if let [b'.', after @ ..] = rest {
        *rest = after;
        fraction = Some(digits(rest, &mut mantissa)).filter(|&count| count > 0)?;
    }
    if let [b'e' | b'E', after @ ..] = rest {
        *rest = after.strip_prefix(b"-").or(after.strip_prefix(b"+")).unwrap_or(after);
        digits(rest, &mut 0);
    } else if whole + fraction <= DIGITS_MAX {
        // Two roundings leave this within two of its last places of the truth. So it rounds to the same f32,
        // unless it is about as near to the middle between two of them.
        let bits = (mantissa as f64 / POWERS[fraction]).to_bits();
        if (bits % (1 << EXTRA_BITS)).abs_diff(1 << (EXTRA_BITS - 1)) > 4 {
            return Some(f64::from_bits(bits | u64::from(is_negative) << 63) as f32);
        }
    }
    str::from_utf8(&start[..start.len() - rest.len()])
        .ok()?
        .parse()
        .ok()
        .filter(|value: &f32| value.is_finite())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the short cut takes this array, in which case serde must read the same bits from it.
    fn agrees(array: &str) -> bool {
        let Some((values, _)) = lift_vector(format!(r#"{{"vector":{array}}}"#).as_bytes()) else {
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
    fn only_the_outermost_member_is_lifted() {
        let before = r#"{"filter":{"vector":[1],"a":"}\\"},"field":"\"vector\":[2]", "vector" : ["#;
        let lifted = lift_vector(format!(r#"{before}3,4],"k":1}}"#).as_bytes());
        assert_eq!(lifted, Some((vec![3.0, 4.0], format!(r#"{before}],"k":1}}"#).into_bytes())));
        assert_eq!(lift_vector(br#"{"like":{"vector":[1]}}"#), None);
    }
}
