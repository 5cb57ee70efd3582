//! JSON that stays text, so that its numbers keep every digit.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::RowFault;
use crate::context::Context;
use crate::window::is_line_end;

/// A float that is not finite becomes null.
pub fn to_json(value: impl Serialize) -> String {
    serde_json::to_string(&value).expect("text, numbers and ids are always JSON")
}

pub fn unquoted(json: &str) -> Option<String> {
    json.starts_with('"').then(|| serde_json::from_str(json).ok()).flatten()
}

/// The object that is spelt inside a JSON string.
pub fn object_in_string(json: &str) -> Option<String> {
    let text = json.starts_with("\"{").then(|| unquoted(json))??;
    serde_json::from_str::<IgnoredAny>(&text).is_ok().then_some(text)
}

/// The value with which `text` begins, and its length.
pub fn first<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Option<(T, usize)> {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter();
    Some((values.next()?.ok()?, values.byte_offset()))
}

/// As [`first`], for text that may be invalid or have Python's `NaN`. Unless it is `in_array`, a line may end the value.
pub fn first_lenient<'a>(
    text: &'a [u8],
    in_array: bool,
    context: &Context,
) -> Option<(Result<Cow<'a, str>, RowFault>, usize)> {
    if let Some((json, bytes)) = first::<&RawValue>(text) {
        return Some((Ok(json.get().into()), bytes));
    }
    // It is not valid, so its brackets must show where it ends. Python's words for floats become null on the way.
    let (mut mended, mut at, mut depth, mut in_string) = (Vec::new(), 0, 0, false);
    while at == 0 || depth > 0 {
        let word = ["NaN", "Infinity", "-Infinity"]
            .into_iter()
            .find(|word| !in_string && text[at..].starts_with(word.as_bytes()));
        let mut bytes = word.map_or(1, str::len);
        match *text.get(at)? {
            // A line that starts as this row did begins the next row.
            b'\n' | b'\r' if in_string || (!in_array && text.get(at + 1) == text.first()) => {
                return (!in_array).then_some((Err(RowFault::CutShort), at));
            }
            b'\\' if in_string && !is_line_end(*text.get(at + 1)?) => bytes = 2,
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth -= 1,
            _ if word.is_some_and(|word| word != "NaN") => context.note_infinity(),
            _ => {}
        }
        mended.extend_from_slice(word.map_or(&text[at..at + bytes], |_| b"null"));
        at += bytes;
    }
    let json = String::from_utf8(mended).map_err(|_| RowFault::InvalidText);
    let checked =
        |json: String| serde_json::from_str::<IgnoredAny>(&json).map_err(syntax).map(|_| json.into());
    // Only brackets tell where a row of an array ends.
    matches!(text[0], b'{' | b'[' | b'N').then(|| (json.and_then(checked), at))
}

/// The values in a valid list or object, one at a time. Those of an object come with their keys, still quoted.
pub fn items(json: &str) -> impl Iterator<Item = (Option<&str>, &str)> {
    let mut rest = json.strip_prefix(['[', '{']).unwrap_or_default();
    let mut next = move || {
        let text = rest.trim_start().trim_start_matches([',', ':']);
        let (value, bytes) = first::<&RawValue>(text.as_bytes())?;
        rest = &text[bytes..];
        Some(value.get())
    };
    std::iter::from_fn(move || Some((json.starts_with('{').then(&mut next).flatten(), next()?)))
}

/// What follows `step` in a path such as `a.b[0]`, if the path begins with that step.
pub fn rest_of_path<'a>(path: &'a str, step: &str) -> Option<&'a str> {
    let (head, rest) = path.split_at_checked(step.len())?;
    (head.eq_ignore_ascii_case(step) && (rest.is_empty() || rest.starts_with(['.', '[']))).then_some(rest)
}

pub type Changed = Result<Option<String>, RowFault>;

/// Replaces the value at a path such as `.b[0]` by what `change` gives, or removes it if that is `None`.
pub fn edit(json: &str, path: &str, change: &mut dyn FnMut(&str) -> Changed) -> Changed {
    if path.is_empty() {
        return change(json);
    }
    let inner = object_in_string(json);
    let json = inner.as_deref().map_or(json, str::trim);
    if !json.starts_with(['[', '{']) {
        return Ok(Some(json.to_owned()));
    }
    let mut kept = Vec::new();
    for (at, (key, value)) in items(json).enumerate() {
        let step = key.and_then(unquoted).map_or_else(|| format!("[{at}]"), |key| format!(".{key}"));
        let value =
            rest_of_path(path, &step).map_or(Ok(Some(value.into())), |rest| edit(value, rest, change))?;
        kept.extend(value.map(|value| key.map_or_else(|| value.clone(), |key| format!("{key}:{value}"))));
    }
    Ok(Some([&json[..1], &kept.join(","), &json[json.len() - 1..]].concat()))
}

/// The message without its line, which counts from the row's.
pub fn syntax(error: serde_json::Error) -> RowFault {
    let message = error.to_string();
    RowFault::Json(message.rsplit_once(" at line ").map_or(&*message, |(problem, _)| problem).to_owned())
}
