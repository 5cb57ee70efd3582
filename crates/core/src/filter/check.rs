//! The rules and limits that hold for a filter however it was made.

use super::{Condition, Filter, FilterError, GeoPoint, GeoShape, Number, Term, Test};
use crate::PointId;
use crate::limits::{
    FILTER_BYTES_MAX, FILTER_CONDITIONS_MAX, FILTER_CORNERS_MAX, FILTER_TEXT_BYTES_MAX, FILTER_VALUES_MAX,
    NESTING_MAX,
};

impl Filter {
    pub fn validate(&self) -> Result<(), FilterError> {
        let mut tally = Tally::default();
        tally.filter(self, 1, false)?;
        if tally.bytes > FILTER_BYTES_MAX {
            Err(FilterError::TooLarge { bytes: tally.bytes })
        } else {
            Ok(())
        }
    }
}

#[derive(Default)]
struct Tally {
    conditions: usize,
    values: usize,
    corners: usize,
    /// Of listed strings, which no other limit covers.
    bytes: usize,
}

fn add(total: &mut usize, more: usize, what: &'static str, max: usize) -> Result<(), FilterError> {
    *total += more;
    if *total > max { Err(FilterError::TooMany { what, max }) } else { Ok(()) }
}

fn require(holds: bool, problem: &str) -> Result<(), FilterError> {
    if holds { Ok(()) } else { Err(FilterError::invalid(problem)) }
}

impl Tally {
    fn filter(&mut self, filter: &Filter, level: usize, nested: bool) -> Result<(), FilterError> {
        if level > NESTING_MAX {
            return Err(FilterError::TooDeep);
        }
        let counted = filter.min_should.as_ref();

        let clauses = [
            ("must", &filter.must[..]),
            ("should", &filter.should),
            ("must_not", &filter.must_not),
            ("min_should.conditions", counted.map_or(&[], |clause| &clause.conditions)),
        ];
        for (clause, conditions) in clauses {
            add(&mut self.conditions, conditions.len(), "conditions", FILTER_CONDITIONS_MAX)?;
            for (at, condition) in conditions.iter().enumerate() {
                self.condition(condition, level, nested)
                    .map_err(|error| error.within(format_args!(".{clause}[{at}]")))?;
            }
        }
        Ok(())
    }

    fn condition(&mut self, condition: &Condition, level: usize, nested: bool) -> Result<(), FilterError> {
        match condition {
            Condition::Filter(inner) => self.filter(inner, level + 1, nested),
            Condition::Field(field) => self.test(&field.test, level),
            Condition::HasVector(_) => require(!nested, "`has_vector` cannot stand inside `nested`"),
            Condition::Slice(slice) => {
                require(!nested, "`slice` cannot stand inside `nested`")?;
                require(slice.index < slice.total, "a slice's `index` must be below its `total`")
            }
            Condition::HasId(ids) => {
                require(!nested, "`has_id` cannot stand inside `nested`")?;
                self.list(ids.iter().map(PointId::text_bytes))
            }
        }
    }

    fn test(&mut self, test: &Test, level: usize) -> Result<(), FilterError> {
        match test {
            Test::AnyOf(terms) | Test::Except(terms) => {
                self.list(terms.as_slice().iter().map(Term::text_bytes))
            }
            Test::Prefix(text) | Test::Substring(text) => {
                add(&mut 0, text.len(), "bytes in a text", FILTER_TEXT_BYTES_MAX)
            }
            Test::Range(range) | Test::ValuesCount(range) => {
                let finite = range.bounds().into_iter().flatten().all(|bound| bound.to_f64().is_finite());
                require(finite, "a bound must be finite")
            }
            Test::Geo(GeoShape::Circle { radius_metres: radius, .. }) => require(
                radius.to_f64().is_finite() && *radius >= Number::Int(0),
                "`radius` must be finite and not negative",
            ),
            Test::Geo(GeoShape::Polygon { exterior, interiors }) => {
                std::iter::once(exterior).chain(interiors).try_for_each(|ring| self.ring(ring))
            }
            Test::Nested(inner) => self
                .filter(inner, level + 1, true)
                .map_err(|error| error.within(format_args!(".nested.filter"))),
            Test::Geo(GeoShape::Box { .. })
            | Test::Text(_)
            | Test::DatetimeRange(_)
            | Test::IsEmpty
            | Test::IsNull
            | Test::IsNotNull => Ok(()),
        }
    }

    fn list(&mut self, bytes: impl ExactSizeIterator<Item = usize>) -> Result<(), FilterError> {
        add(&mut self.values, bytes.len(), "values", FILTER_VALUES_MAX)?;
        self.bytes += bytes.sum::<usize>();
        Ok(())
    }

    fn ring(&mut self, ring: &[GeoPoint]) -> Result<(), FilterError> {
        add(&mut self.corners, ring.len(), "polygon points", FILTER_CORNERS_MAX)?;
        require(
            ring.len() >= 4 && ring.first() == ring.last(),
            "a polygon's ring needs at least 4 points, the last the same as the first",
        )
    }
}
