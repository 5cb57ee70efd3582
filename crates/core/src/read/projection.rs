//! Cuts a payload down to the keys that a request includes, or does not exclude.

use std::sync::Arc;

use serde_json::value::RawValue;

use crate::filter::{Key, Step};
use crate::limits::PROJECTED_KEYS_MAX;
use crate::{Members, Payload, RequestError, offload};

/// The part of each payload that a reply shows.
#[derive(Debug, Clone)]
pub struct Projection {
    keys: Arc<[Key]>,
    include: bool,
}

impl Projection {
    /// Keeps only the values under `keys`, or with `include` false, all but those.
    pub fn new(keys: Vec<Key>, include: bool) -> Result<Self, RequestError> {
        RequestError::check_limit("the number of keys in `with_payload`", keys.len(), PROJECTED_KEYS_MAX)?;
        Ok(Self { keys: keys.into(), include })
    }

    /// The text of what stays of a payload. Values keep their own text.
    pub fn text(&self, payload: &Payload) -> Vec<u8> {
        let paths: Vec<_> = self.keys.iter().map(Key::steps).collect();
        let mut projector = Projector { include: self.include, out: Vec::new() };
        projector.value(payload.json(), &paths);
        projector.out
    }

    pub fn apply(&self, payloads: &mut [Payload]) {
        let bytes: usize = payloads.iter().map(|payload| payload.stored().len()).sum();
        offload(bytes.saturating_mul(1 + self.keys.len() / 16), || {
            for payload in payloads.iter_mut().filter(|payload| !payload.is_empty()) {
                *payload = Payload::from_stored(self.text(payload).into());
            }
        });
    }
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
        let projection = Projection::new(keys, include).unwrap();
        String::from_utf8(projection.text(&Payload::parse(payload).unwrap())).unwrap()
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
