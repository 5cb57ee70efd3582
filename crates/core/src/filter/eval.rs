//! What a filter means, one payload at a time.

use super::{Condition, FieldCondition, Filter, Json, Number, Test};

impl Filter {
    /// Tests one object, as `nested` does. An object has no id and no vector, so conditions on those fail.
    pub fn matches_object(&self, object: &Json) -> bool {
        let holds = |condition: &Condition| match condition {
            Condition::Filter(inner) => inner.matches_object(object),
            Condition::Field(field) => field.matches(object),
            Condition::HasId(_) | Condition::HasVector(_) | Condition::Slice(_) => false,
        };
        self.must.iter().all(holds)
            && (self.should.is_empty() || self.should.iter().any(holds))
            && !self.must_not.iter().any(holds)
            && self.min_should.as_ref().is_none_or(|clause| {
                clause.conditions.iter().filter(|condition| holds(condition)).count()
                    >= clause.min_count as usize
            })
    }
}

impl FieldCondition {
    pub fn matches(&self, object: &Json) -> bool {
        let key = &self.key;
        let any = |test: &dyn Fn(&Json) -> bool| key.any(object, |value| value.elements().iter().any(test));
        match &self.test {
            Test::AnyOf(terms) => any(&|value| value.as_term().is_some_and(|term| terms.contains(term))),
            Test::Except(terms) => {
                any(&|value| !value.is_null() && value.as_term().is_none_or(|term| !terms.contains(term)))
            }
            Test::Prefix(_) | Test::Substring(_) => {
                any(&|value| value.as_text().is_some_and(|text| self.test.is_part_of(text)))
            }
            Test::Text(query) => any(&|value| value.as_text().is_some_and(|text| query.matches(text))),
            Test::Range(range) => {
                any(&|value| value.as_number().is_some_and(|number| range.contains(number)))
            }
            Test::DatetimeRange(range) => {
                any(&|value| value.as_datetime().is_some_and(|at| range.contains(at)))
            }
            Test::Geo(shape) => any(&|value| value.as_geo_point().is_some_and(|point| shape.contains(point))),
            Test::IsNull => any(&|value| value.is_null()),
            Test::IsNotNull => {
                !key.any(object, |_| true)
                    || key.any(object, |value| !value.elements().iter().any(Json::is_null))
            }
            Test::IsEmpty => !key.any(object, |value| value.count() > 0),
            Test::ValuesCount(range) => {
                let mut found = false;
                key.each_count(object, |count| found |= range.contains(Number::Int(count as i128)));
                found
            }
            Test::Nested(filter) => {
                let mut found = false;
                key.each_object(object, |inner| found = found || filter.matches_object(inner));
                found
            }
        }
    }
}
