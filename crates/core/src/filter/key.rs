//! Keys: the way from the top of a payload to the values that a condition tests.

use std::sync::Arc;

use super::{FilterError, Json};
use crate::Quoted;
use crate::limits::FILTER_KEY_BYTES_MAX;

/// A key such as `a.b`, `a[].b`, `a[0]` or `"a.b".c`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Key(Arc<[Step]>);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Step {
    Field(Box<str>),
    Element(usize),
    EachElement,
}

impl Key {
    pub fn parse(text: &str) -> Result<Self, FilterError> {
        if text.len() > FILTER_KEY_BYTES_MAX {
            return Err(FilterError::TooMany { what: "bytes in a key", max: FILTER_KEY_BYTES_MAX });
        }
        steps(text).map(|steps| Self(steps.into())).ok_or_else(|| {
            FilterError::invalid(format!(
                "{} is not a key such as `a.b`, `a[].b`, `a[0]` or `\"a.b\"`",
                Quoted(text)
            ))
        })
    }

    pub fn steps(&self) -> &[Step] {
        &self.0
    }

    /// The key that leads to `inner` in each object of the array here, as `nested` does.
    pub fn nesting(&self, inner: &Self) -> Self {
        let steps = self.0.strip_suffix(&[Step::EachElement]).unwrap_or(&self.0);
        Self([steps, &[Step::EachElement], &inner.0].concat().into())
    }

    /// The top-level field that the key starts from.
    pub fn root(&self) -> &str {
        if let Some(Step::Field(name)) = self.0.first() { name } else { "" }
    }

    /// An estimate of the memory that it owns.
    pub fn bytes(&self) -> usize {
        let name_bytes = |step: &Step| if let Step::Field(name) = step { name.len() } else { 0 };
        size_of_val(&*self.0) + self.0.iter().map(name_bytes).sum::<usize>()
    }

    /// Whether `test` passes one of the values that the key leads to. An array there is one value.
    pub fn any<'j, 'a>(&self, object: &'j Json<'a>, mut test: impl FnMut(&'j Json<'a>) -> bool) -> bool {
        follow(&self.0, object, &mut test)
    }

    /// Visits the values that the key leads to, with each array there replaced by its elements.
    pub fn each_element<'j, 'a>(&self, object: &'j Json<'a>, mut visit: impl FnMut(&'j Json<'a>)) {
        self.any(object, |value| {
            value.elements().iter().for_each(&mut visit);
            false
        });
    }

    /// Visits the numbers that `values_count` tests: one for each value, or zero if there is none.
    pub fn each_count(&self, object: &Json, mut visit: impl FnMut(usize)) {
        let mut found = false;
        self.any(object, |value| {
            found = true;
            visit(value.count());
            false
        });
        if !found {
            visit(0);
        }
    }

    /// Visits the objects that `nested` tests: the elements of an array, with or without a last `[]`.
    pub fn each_object<'j, 'a>(&self, object: &'j Json<'a>, mut visit: impl FnMut(&'j Json<'a>)) {
        let steps = self.0.strip_suffix(&[Step::EachElement]).unwrap_or(&self.0);
        follow(steps, object, &mut |value| {
            if let Json::Array(elements) = value {
                elements.iter().filter(|element| matches!(element, Json::Object(_))).for_each(&mut visit);
            }
            false
        });
    }
}

/// As [`Key::parse`] reads it.
impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.iter().enumerate().try_for_each(|(at, step)| {
            let dot = if at == 0 { "" } else { "." };
            match step {
                Step::Field(name) if name.is_empty() || name.contains(['.', '[', ']']) => {
                    write!(f, "{dot}\"{name}\"")
                }
                Step::Field(name) => write!(f, "{dot}{name}"),
                Step::Element(at) => write!(f, "[{at}]"),
                Step::EachElement => write!(f, "[]"),
            }
        })
    }
}

fn follow<'j, 'a>(steps: &[Step], json: &'j Json<'a>, test: &mut impl FnMut(&'j Json<'a>) -> bool) -> bool {
    let Some((step, rest)) = steps.split_first() else { return test(json) };
    match (step, json) {
        (Step::Field(name), _) => json.get(name).is_some_and(|value| follow(rest, value, test)),
        (Step::Element(at), Json::Array(all)) => all.get(*at).is_some_and(|value| follow(rest, value, test)),
        (Step::EachElement, Json::Array(all)) => all.iter().any(|value| follow(rest, value, test)),
        _ => false,
    }
}

fn steps(mut text: &str) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    loop {
        let name;
        (name, text) = match text.strip_prefix('"') {
            Some(inside) => inside.split_once('"')?,
            None => Some(text.split_at(text.find(['.', '[', ']', '"']).unwrap_or(text.len())))
                .filter(|(name, _)| !name.is_empty())?,
        };
        steps.push(Step::Field(name.into()));
        while let Some(inside) = text.strip_prefix('[') {
            let index;
            (index, text) = inside.split_once(']')?;
            steps.push(match index {
                "" => Step::EachElement,
                _ if index.starts_with('+') => return None,
                _ => Step::Element(index.parse().ok()?),
            });
        }
        if text.is_empty() {
            return Some(steps);
        }
        text = text.strip_prefix('.')?;
    }
}
