//! Puts a row's lists, maps and structs back together from its leaves' levels.

use std::ops::Range;

use parquet::basic::{ConvertedType, Repetition};
use parquet::schema::types::Type;
use truenear_core::PayloadFault;
use truenear_core::limits::DIMENSION_MAX;

use super::leaf::Leaf;
use super::scalar::Scalar;
use crate::RowFault;
use crate::json::parse_json_vector;
use crate::limits::ROW_BYTES_MAX;
use crate::record::push_json_string;

pub struct Node {
    shape: Shape,
    /// The definition level from which it is not null.
    defined: i16,
    /// Among the leaves of its top-level column.
    pub leaves: Range<usize>,
}

enum Shape {
    Leaf,
    Struct(Vec<(String, Node)>),
    /// `filled` is the definition level from which it has an item, and `depth` its repetition level. A map's
    /// item is a struct of its key and its value.
    List {
        filled: i16,
        depth: i16,
        item: Box<Node>,
        is_map: bool,
    },
}

/// The levels of a node's parent.
#[derive(Clone, Copy, Default)]
struct Levels {
    defined: i16,
    depth: i16,
}

impl Node {
    pub fn of(column: &Type) -> Self {
        Self::field(column, Levels::default(), 0)
    }

    fn field(field: &Type, mut levels: Levels, first: usize) -> Self {
        match field.get_basic_info().repetition() {
            Repetition::REPEATED => return Self::list(field, levels, first, false, false),
            Repetition::OPTIONAL => levels.defined += 1,
            Repetition::REQUIRED => {}
        }
        Self::value(field, levels, first)
    }

    /// A field, apart from whether it is optional or repeated.
    fn value(field: &Type, levels: Levels, first: usize) -> Self {
        let Type::GroupType { fields, basic_info } = field else {
            return Self { shape: Shape::Leaf, defined: levels.defined, leaves: first..first + 1 };
        };
        let repeated = match &fields[..] {
            [only] if only.get_basic_info().repetition() == Repetition::REPEATED => Some(only),
            _ => None,
        };
        match (basic_info.converted_type(), repeated) {
            (ConvertedType::LIST, Some(items)) => {
                // Older writers have no group around the item, and these names mark a struct that is one.
                let is_item = items.name() == "array" || items.name() == format!("{}_tuple", field.name());
                Self::list(items, levels, first, !is_item, false)
            }
            (ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, Some(pairs)) => {
                Self::list(pairs, levels, first, false, true)
            }
            _ => {
                let mut end = first;
                let members = fields.iter().map(|member| {
                    let node = Self::field(member, levels, end);
                    end = node.leaves.end;
                    (member.name().to_owned(), node)
                });
                Self { shape: Shape::Struct(members.collect()), defined: levels.defined, leaves: first..end }
            }
        }
    }

    fn list(repeated: &Type, outer: Levels, first: usize, may_wrap: bool, is_map: bool) -> Self {
        let inner = Levels { defined: outer.defined + 1, depth: outer.depth + 1 };
        let item = match repeated {
            Type::GroupType { fields, .. } if may_wrap && fields.len() == 1 => {
                Self::field(&fields[0], inner, first)
            }
            _ => Self::value(repeated, inner, first),
        };
        let is_map = is_map && matches!(&item.shape, Shape::Struct(members) if members.len() == 2);
        let leaves = item.leaves.clone();
        let shape = Shape::List { filled: inner.defined, depth: inner.depth, item: Box::new(item), is_map };
        Self { shape, defined: outer.defined, leaves }
    }

    pub fn write_json(&self, leaves: &mut [Leaf], out: &mut String) -> Result<(), RowFault> {
        if out.len() > ROW_BYTES_MAX {
            return Err(PayloadFault::TooLarge(out.len()).into());
        }
        let definition = leaves[self.leaves.clone()].first().map(Leaf::definition);
        let Some(definition) = definition.filter(|&definition| definition >= self.defined) else {
            self.pass_over(leaves, "null", out);
            return Ok(());
        };
        match &self.shape {
            Shape::Leaf => {
                let leaf = &mut leaves[self.leaves.start];
                let meaning = leaf.meaning;
                match leaf.take() {
                    Some(Scalar::Bytes(bytes)) if bytes.len() > ROW_BYTES_MAX => {
                        return Err(PayloadFault::TooLarge(bytes.len()).into());
                    }
                    Some(value) => meaning.write_json(value, out)?,
                    None => out.push_str("null"),
                }
            }
            Shape::Struct(members) => {
                for (index, (name, member)) in members.iter().enumerate() {
                    out.push(if index == 0 { '{' } else { ',' });
                    push_json_string(name, out);
                    out.push(':');
                    member.write_json(leaves, out)?;
                }
                out.push('}');
            }
            &Shape::List { filled, is_map, .. } if definition < filled => {
                self.pass_over(leaves, if is_map { "{}" } else { "[]" }, out);
            }
            Shape::List { depth, item, is_map, .. } => {
                out.push(if *is_map { '{' } else { '[' });
                loop {
                    if *is_map {
                        item.write_pair(leaves, out)?
                    } else {
                        item.write_json(leaves, out)?
                    }
                    if leaves[self.leaves.start].repetition() != Some(*depth) {
                        break;
                    }
                    out.push(',');
                }
                out.push(if *is_map { '}' } else { ']' });
            }
        }
        Ok(())
    }

    /// A null or an empty list takes one level of each leaf under it.
    fn pass_over(&self, leaves: &mut [Leaf], json: &str, out: &mut String) {
        for leaf in &mut leaves[self.leaves.clone()] {
            leaf.take();
        }
        out.push_str(json);
    }

    fn write_pair(&self, leaves: &mut [Leaf], out: &mut String) -> Result<(), RowFault> {
        let Shape::Struct(members) = &self.shape else { unreachable!("a map's item has a key and a value") };
        let mut key = String::new();
        members[0].1.write_json(leaves, &mut key)?;
        if key.starts_with('"') {
            out.push_str(&key)
        } else {
            push_json_string(&key, out)
        }
        out.push(':');
        members[1].1.write_json(leaves, out)
    }

    /// Appends a vector: straight from a list of numbers, and otherwise by way of its JSON.
    pub fn read_vector(&self, leaves: &mut [Leaf], out: &mut Vec<f32>) -> Result<(), RowFault> {
        let is_flat = match &self.shape {
            Shape::Leaf => true,
            Shape::List { item, .. } => matches!(item.shape, Shape::Leaf),
            Shape::Struct(_) => false,
        };
        if let [leaf] = leaves
            && is_flat
            && leaf.definitions().iter().all(|&definition| definition == leaf.present)
        {
            if leaf.levels() > DIMENSION_MAX as usize {
                return Err(RowFault::TooManyValues);
            }
            if leaf.copy_components(out) {
                return Ok(());
            }
        }
        let mut json = String::new();
        self.write_json(leaves, &mut json)?;
        parse_json_vector(&json, out)
    }
}
