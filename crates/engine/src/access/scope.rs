//! The points of one tenant.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};
use truenear_core::filter::{Condition, Json, Key, Number, Range, Step, Term, Terms, Test};
use truenear_core::{Filter, Item, Payload, PayloadEdit, PointId, Quoted, RequestError};

/// Values that a point's payload must have. Its serialised form is the `payload` of a token's grant.
///
/// A point with a list of several values under a key is shared: each tenant in the list reads it, and none of them
/// changes it. So no tenant can put a point into another's results, or take one out.
#[derive(Debug, Deserialize)]
#[serde(try_from = "BTreeMap<String, Value>")]
pub struct Scope {
    values: BTreeMap<String, Term>,
    /// In the order of `values`.
    keys: Vec<Key>,
    readable: Arc<Filter>,
    writable: Arc<Filter>,
    /// A further key, which a request has chosen values of. No token has one.
    narrowed: Option<(Key, Terms)>,
    /// The scope that it narrows, unless that was all points.
    outer: Option<Arc<Scope>>,
}

impl TryFrom<BTreeMap<String, Value>> for Scope {
    type Error = String;

    fn try_from(given: BTreeMap<String, Value>) -> Result<Self, String> {
        if given.is_empty() {
            return Err("`payload` has no key; leave it out to reach every point".to_owned());
        }
        let one = Some(Number::Int(1));
        let is_single = Test::ValuesCount(Range { gt: None, gte: one, lt: None, lte: one });
        let (mut values, mut keys) = (BTreeMap::new(), Vec::new());
        let (mut readable, mut writable) = (Filter::default(), Filter::default());
        for (text, value) in given {
            let is_plain = |key: &Key| key.steps().iter().all(|step| matches!(step, Step::Field(_)));
            let key = Key::parse(&text).ok().filter(is_plain);
            let key = key
                .ok_or_else(|| format!("{} in `payload` is not a key such as `a` or `a.b`", Quoted(&text)))?;
            let term = Json::of_stored(value.to_string().as_bytes(), &|_| false).as_term();
            let term = term.ok_or_else(|| {
                format!("{} in `payload` needs a string, an integer or a boolean", Quoted(&text))
            })?;
            let matches = Condition::field(key.clone(), Test::AnyOf([term.clone()].into_iter().collect()));
            writable.must.extend([matches.clone(), Condition::field(key.clone(), is_single.clone())]);
            readable.must.push(matches);
            keys.push(key);
            values.insert(text, term);
        }
        writable.validate().map_err(|error| format!("`payload`: {error}"))?;
        let (readable, writable) = (Arc::new(readable), Arc::new(writable));
        Ok(Self { values, keys, readable, writable, narrowed: None, outer: None })
    }
}

impl Scope {
    /// The points of `outer`, or all points, that have one of `terms` under `key`, whose steps are all fields.
    pub(crate) fn narrowing(outer: Option<&Arc<Self>>, key: Key, terms: Terms) -> Self {
        let narrow = |filter: Option<&Arc<Filter>>| {
            let mut filter = filter.map(|filter| Filter::clone(filter)).unwrap_or_default();
            filter.must.push(Condition::field(key.clone(), Test::AnyOf(terms.clone())));
            Arc::new(filter)
        };
        let (values, keys) = outer.map(|it| (it.values.clone(), it.keys.clone())).unwrap_or_default();
        let readable = narrow(outer.map(|it| it.readable()));
        let writable = narrow(outer.map(|it| it.writable()));
        Self { values, keys, readable, writable, narrowed: Some((key, terms)), outer: outer.cloned() }
    }

    /// What it was before a request narrowed it. `None` stands for all points.
    pub(crate) fn widest(self: &Arc<Self>) -> Option<Arc<Self>> {
        if self.narrowed.is_some() { self.outer.as_ref()?.widest() } else { Some(self.clone()) }
    }

    /// Each key, with its value if only one will do.
    fn wanted(&self) -> impl Iterator<Item = (&Key, Option<&Term>)> {
        let narrowed = self.narrowed.iter().map(|(key, terms)| match terms.as_slice() {
            [only] => (key, Some(only)),
            _ => (key, None),
        });
        self.keys.iter().zip(self.values.values().map(Some)).chain(narrowed)
    }

    /// Passes the points that the tenant sees.
    pub fn readable(&self) -> &Arc<Filter> {
        &self.readable
    }

    /// Passes the points that are the tenant's alone.
    pub fn writable(&self) -> &Arc<Filter> {
        &self.writable
    }

    fn read<'a>(&self, payload: &'a Payload) -> Json<'a> {
        Json::of_stored(payload.json(), &|name| self.wanted().any(|(key, _)| key.root() == name))
    }

    /// Whether a point with this payload is the tenant's alone.
    pub(crate) fn owns(&self, payload: &Payload) -> bool {
        self.writable.matches_object(&self.read(payload))
    }

    /// Gives each payload the values whose keys it lacks.
    pub(crate) fn complete(&self, ids: &[PointId], payloads: &mut [Payload]) -> Result<(), RequestError> {
        for (key, value) in self.wanted().filter_map(|(key, value)| Some((key, value?))) {
            let edit = setting(key, value)?;
            for (id, payload) in ids.iter().zip(&mut *payloads) {
                if !key.any(&self.read(payload), |_| true) {
                    *payload = edit.apply(payload).map_err(|fault| fault.of(Item::Point(id.clone())))?;
                }
            }
        }
        Ok(())
    }
}

/// The edit that puts `value` under `key`, whose steps are all fields.
fn setting(key: &Key, value: &Term) -> Result<PayloadEdit, RequestError> {
    let names =
        key.steps().iter().filter_map(|step| if let Step::Field(name) = step { Some(&**name) } else { None });
    let mut names: Vec<&str> = names.collect();
    let last = names.pop().unwrap_or_default();
    // At the top there is no parent, and the empty text is no key.
    let parent = Vec::from_iter(names.iter().map(|name| format!("\"{name}\""))).join(".");
    PayloadEdit::merge(json!({last: value}).to_string().as_bytes(), Key::parse(&parent).ok())
}

impl Serialize for Scope {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.values.serialize(serializer)
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut values = json!(self);
        if let Some((key, terms)) = &self.narrowed {
            values[key.to_string()] = json!(terms.as_slice());
        }
        values.fmt(f)
    }
}

impl PartialEq for Scope {
    fn eq(&self, other: &Self) -> bool {
        self.values == other.values && self.narrowed == other.narrowed
    }
}

impl Eq for Scope {}

impl Hash for Scope {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.values.hash(hasher);
    }
}
