//! How much memory a condition takes, for those who keep one.

use super::{Condition, FieldCondition, Filter, GeoPoint, GeoShape, Term, Test};

impl FieldCondition {
    /// An estimate of the memory that it owns.
    pub fn bytes(&self) -> usize {
        let term_bytes = |term: &Term| {
            size_of::<Term>() + if let Term::Keyword(text) = term { text.len() + 16 } else { 0 }
        };
        self.key.bytes()
            + match &self.test {
                Test::AnyOf(terms) | Test::Except(terms) => terms.as_slice().iter().map(term_bytes).sum(),
                Test::Prefix(text) | Test::Substring(text) => text.len(),
                Test::Text(query) => query.bytes(),
                Test::Geo(GeoShape::Polygon { exterior, interiors }) => {
                    (exterior.len() + interiors.iter().map(Vec::len).sum::<usize>()) * size_of::<GeoPoint>()
                }
                Test::Nested(filter) => filter_bytes(filter),
                _ => 0,
            }
    }
}

fn filter_bytes(filter: &Filter) -> usize {
    let owned = |condition: &Condition| match condition {
        Condition::Field(field) => field.bytes(),
        Condition::Filter(inner) => filter_bytes(inner),
        Condition::HasId(_) | Condition::HasVector(_) | Condition::Slice(_) => 0,
    };
    filter.conditions().map(|condition| size_of::<Condition>() + owned(condition)).sum()
}
