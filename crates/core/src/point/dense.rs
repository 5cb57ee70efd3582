//! A dense vector or a multivector, as JSON gives either: an array of numbers, or an array of such arrays.

use std::fmt;

use serde::de::{DeserializeOwned, Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::{Matrix, MultiFault};

#[derive(Debug, Clone, PartialEq)]
pub enum Dense {
    /// In a multivector field, it is a multivector with one vector.
    Single(Vec<f32>),
    Multi(Matrix),
}

impl Serialize for Dense {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Single(values) => values.serialize(out),
            Self::Multi(vectors) => out.collect_seq(vectors.to_f32().chunks(vectors.dimension() as usize)),
        }
    }
}

impl<'de> Deserialize<'de> for Dense {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Items)
    }
}

struct Items;

impl<'de> Visitor<'de> for Items {
    type Value = Dense;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a vector: an array of numbers, or for a multivector an array of such arrays")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Dense, A::Error> {
        // The first item says which it is. It is taken as text, since a number of unknown type would be rounded twice.
        let Some(first) = items.next_element::<Box<RawValue>>()? else {
            return Ok(Dense::Single(Vec::new()));
        };
        if !first.get().starts_with('[') {
            let mut values = vec![parse(&first)?];
            while let Some(value) = items.next_element()? {
                values.push(value);
            }
            return Ok(Dense::Single(values));
        }
        let refuse = |fault: MultiFault| Error::custom(format_args!("the multivector {fault}"));
        let mut values: Vec<f32> = parse(&first)?;
        let (first, mut position) = (values.len(), 0);
        while let Some(vector) = items.next_element::<Vec<f32>>()? {
            position += 1;
            if vector.len() != first {
                return Err(refuse(MultiFault::Ragged { position, actual: vector.len(), first }));
            }
            values.extend(vector);
        }
        let vectors = u32::try_from(first).ok().and_then(|dimension| Matrix::from_f32(dimension, values));
        vectors.map(Dense::Multi).ok_or_else(|| refuse(MultiFault::Empty))
    }
}

/// The error leaves out its place within `json`, so that it gets its place in the whole text.
fn parse<T: DeserializeOwned, E: Error>(json: &RawValue) -> Result<T, E> {
    serde_json::from_str(json.get()).map_err(|error| {
        let message = error.to_string();
        E::custom(message.rsplit_once(" at line ").map_or(&*message, |(problem, _)| problem))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(json: &str) -> Result<Dense, String> {
        serde_json::from_str(json).map_err(|error| error.to_string())
    }

    #[test]
    fn the_first_item_tells_a_vector_from_a_multivector() {
        for json in ["[]", "[1.5,-2.0]", "[[1.0,2.0]]", "[[1.0],[2.0]]"] {
            let dense = read(json).unwrap();
            assert_eq!(matches!(dense, Dense::Multi(_)), json.starts_with("[["));
            assert_eq!(serde_json::to_string(&dense).unwrap(), json);
        }
        assert!(read("[[1,2],[3,4],[5]]").unwrap_err().contains("1 values in vector 2, and 2 in the first"));
        assert!(read("[[],[]]").unwrap_err().contains("is empty"));
        assert!(
            ["[1,[2]]", "[[1],2]", "[[[1]]]", "[\"1\"]", "[null]", "7"]
                .iter()
                .all(|json| read(json).is_err())
        );
    }
}
