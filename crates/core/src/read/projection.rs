//! Cuts a payload down to the keys that a request includes, or does not exclude.

use serde_json::value::RawValue;
use truenear_core::Members;
use truenear_core::filter::Step;

use crate::request::Key;

/// The text of `payload` with only the values under `keys`, or with all but those. What stays keeps its text.
pub fn project(payload: &[u8], keys: &[Key], include: bool) -> Vec<u8> {
    let paths: Vec<_> = keys.iter().map(|key| key.0.steps()).collect();
    let mut projector = Projector { include, out: Vec::with_capacity(payload.len()) };
    projector.value(payload, &paths);
    projector.out
}

struct Projector {
    include: bool,
    out: Vec<u8>,
}

impl Projector {
    /// `paths` are what is left of the keys that lead here. A payload's depth is bounded.
    fn value(&mut self, json: &[u8], paths: &[&[Step]]) {
        if let Ok(Members::<&RawValue>(members)) = serde_json::from_slice(json) {
            self.out.push(b'{');
            for (name, value) in members {
                let inner = following(paths, |step| matches!(step, Step::Field(field) if **field == name));
                self.child(Some(&name), value, &inner);
            }
            self.out.push(b'}');
        } else if let Ok(elements) = serde_json::from_slice::<Vec<&RawValue>>(json) {
            // As in Qdrant, `a[]` enters an array and `a[0]` matches no element.
            let inner = following(paths, |step| *step == Step::EachElement);
            self.out.push(b'[');
            elements.into_iter().for_each(|element| self.child(None, element, &inner));
            self.out.push(b']');
        } else {
            self.out.extend_from_slice(json);
        }
    }

    fn child(&mut self, name: Option<&str>, value: &RawValue, paths: &[&[Step]]) {
        let named = paths.iter().any(|path| path.is_empty());
        let whole = named || paths.is_empty();
        if whole && named != self.include {
            return;
        }
        if !matches!(self.out.last(), Some(b'{' | b'[')) {
            self.out.push(b',');
        }
        if let Some(name) = name {
            serde_json::to_writer(&mut self.out, name).expect("a vector takes any string");
            self.out.push(b':');
        }
        let json = value.get().as_bytes();
        if whole { self.out.extend_from_slice(json) } else { self.value(json, paths) }
    }
}

/// The rest of each path whose first step is taken.
fn following<'a>(paths: &[&'a [Step]], taken: impl Fn(&Step) -> bool) -> Vec<&'a [Step]> {
    let split = paths.iter().filter_map(|path| path.split_first());
    split.filter(|(first, _)| taken(first)).map(|(_, rest)| rest).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(keys: &[&str], include: bool) -> String {
        let keys: Vec<_> = keys.iter().map(|key| Key::parse(key).unwrap()).collect();
        let payload = br#"{"a":{"b":1.50,"c":"{"},"l":[{"b":1,"c":2},3],"n":18446744073709551615}"#;
        String::from_utf8(project(payload, &keys, include)).unwrap()
    }

    #[test]
    fn included_values_keep_their_text_and_their_parents() {
        assert_eq!(cut(&["a.b", "n"], true), r#"{"a":{"b":1.50},"n":18446744073709551615}"#);
        assert_eq!(cut(&["l[].c"], true), r#"{"l":[{"c":2},3]}"#);
        assert_eq!(cut(&[], true), "{}");
    }

    #[test]
    fn only_excluded_values_go() {
        assert_eq!(cut(&["a.b", "l[].b", "n"], false), r#"{"a":{"c":"{"},"l":[{"c":2},3]}"#);
    }
}
