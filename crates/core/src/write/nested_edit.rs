//! Payload edits that follow keys into objects and arrays. Values that they leave alone keep their text.

use std::collections::{BTreeMap, HashSet};

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::edit::entries;
use crate::filter::{Key, Step};
use crate::limits::PAYLOAD_BYTES_MAX;
use crate::{Payload, PayloadFault};

/// Puts the members of `source` into each object that `at` leads to, making objects on the way in place
/// of anything else. A null member removes its key.
pub(crate) fn merge(payload: &Payload, source: &Payload, at: Option<&Key>) -> Result<Payload, PayloadFault> {
    let (nulls, members): (Vec<_>, _) =
        entries(source.json())?.into_iter().partition(|(_, value)| value.get() == "null");
    let removed = nulls.into_iter().map(|(name, _)| name).collect();
    let mut root = Node::Object(Object::parse(payload.json()));
    Merge { members, removed, written_bytes: 0 }.apply(&mut root, at.map_or(&[], Key::steps))?;
    root.into_payload()
}

/// Removes the members that `keys` lead to. A last `[]` empties its array, and a last `[n]` does nothing.
pub(crate) fn remove(payload: &Payload, keys: &[Key]) -> Result<Payload, PayloadFault> {
    let mut root = Node::Object(Object::parse(payload.json()));
    keys.iter().for_each(|key| root.remove(key.steps()));
    root.into_payload()
}

/// JSON that is parsed only as deep as an edit goes.
#[derive(Serialize)]
#[serde(untagged)]
enum Node<'a> {
    Text(&'a RawValue),
    Object(Object<'a>),
    Array(Vec<Node<'a>>),
}

/// Members by name, each with its place in the order of writing.
#[derive(Default)]
struct Object<'a> {
    members: BTreeMap<String, (usize, Node<'a>)>,
    next_place: usize,
}

impl<'a> Object<'a> {
    fn parse(json: &'a [u8]) -> Self {
        let mut object = Self::default();
        for (name, value) in entries(json).unwrap_or_default() {
            *object.member(name) = Node::Text(value);
        }
        object
    }

    /// Adds a null if there is none.
    fn member(&mut self, name: String) -> &mut Node<'a> {
        self.next_place += 1;
        &mut self.members.entry(name).or_insert((self.next_place, Node::Text(RawValue::NULL))).1
    }
}

impl Serialize for Object<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut members: Vec<_> = self.members.iter().collect();
        members.sort_unstable_by_key(|(_, (place, _))| *place);
        out.collect_map(members.into_iter().map(|(name, (_, value))| (name, value)))
    }
}

impl<'a> Node<'a> {
    fn open(&mut self) -> &mut Self {
        if let Self::Text(raw) = *self {
            if raw.get().starts_with('{') {
                *self = Self::Object(Object::parse(raw.get().as_bytes()));
            } else if raw.get().starts_with('[') {
                let elements: Vec<&RawValue> = serde_json::from_str(raw.get()).unwrap_or_default();
                *self = Self::Array(elements.into_iter().map(Self::Text).collect());
            }
        }
        self
    }

    fn make_object(&mut self) -> &mut Object<'a> {
        if !matches!(self.open(), Self::Object(_)) {
            *self = Self::Object(Object::default());
        }
        let Self::Object(object) = self else { unreachable!("it has just been made one") };
        object
    }

    fn remove(&mut self, steps: &[Step]) {
        match (steps, self.open()) {
            ([Step::Field(name)], Self::Object(object)) => drop(object.members.remove(&**name)),
            ([Step::EachElement], Self::Array(elements)) => elements.clear(),
            ([Step::Field(name), rest @ ..], Self::Object(object)) => {
                object.members.get_mut(&**name).into_iter().for_each(|(_, value)| value.remove(rest));
            }
            ([step, rest @ ..], Self::Array(elements)) => {
                chosen(elements, step).iter_mut().for_each(|element| element.remove(rest));
            }
            _ => {}
        }
    }

    fn into_payload(self) -> Result<Payload, PayloadFault> {
        Payload::parse(&serde_json::to_vec(&self).expect("a vector takes any JSON"))
    }
}

fn chosen<'e, 'a>(elements: &'e mut [Node<'a>], step: &Step) -> &'e mut [Node<'a>] {
    match step {
        Step::EachElement => elements,
        Step::Element(at) => elements.get_mut(*at).map(std::slice::from_mut).unwrap_or_default(),
        Step::Field(_) => &mut [],
    }
}

struct Merge<'a> {
    members: Vec<(String, &'a RawValue)>,
    removed: HashSet<String>,
    /// Counted as it goes, since `a[]` could otherwise multiply a source far past the limit.
    written_bytes: usize,
}

impl<'a> Merge<'a> {
    fn apply(&mut self, node: &mut Node<'a>, steps: &[Step]) -> Result<(), PayloadFault> {
        match steps {
            [] => self.fill(node.make_object()),
            [Step::Field(name), rest @ ..] => {
                self.count(name.len() + 1)?;
                self.apply(node.make_object().member(name.to_string()), rest)
            }
            [step, rest @ ..] => match node.open() {
                Node::Array(all) => chosen(all, step).iter_mut().try_for_each(|one| self.apply(one, rest)),
                other => {
                    *other = Node::Array(Vec::new());
                    Ok(())
                }
            },
        }
    }

    fn fill(&mut self, object: &mut Object<'a>) -> Result<(), PayloadFault> {
        self.count(self.members.iter().map(|(name, value)| name.len() + value.get().len()).sum())?;
        object.members.retain(|name, _| !self.removed.contains(name));
        self.members.iter().for_each(|(name, value)| *object.member(name.clone()) = Node::Text(value));
        Ok(())
    }

    fn count(&mut self, bytes: usize) -> Result<(), PayloadFault> {
        self.written_bytes += bytes;
        if self.written_bytes > PAYLOAD_BYTES_MAX {
            Err(PayloadFault::TooLarge(self.written_bytes))
        } else {
            Ok(())
        }
    }
}
