//! What a filter's form alone says about the points that pass, so that a write can refuse one that tests nothing.

use super::{Condition, Filter, GeoShape, Number, Range, Test};

impl Filter {
    /// The verdict that every point gets whatever it holds, or `None` if points may differ.
    pub fn constant(&self) -> Option<bool> {
        let counted = self.min_should.as_ref();
        let clauses = [
            at_least(self.must.len(), &self.must),
            at_least(self.should.len().min(1), &self.should),
            at_least(1, &self.must_not).map(|any| !any),
            counted.map_or(Some(true), |clause| at_least(clause.min_count as usize, &clause.conditions)),
        ];
        if clauses.contains(&Some(false)) { Some(false) } else { (!clauses.contains(&None)).then_some(true) }
    }

    /// Whether some test, at any depth, passes any value of its kind: a range with no bound, `except` of nothing,
    /// an empty `prefix` or `substring`, or a `nested` whose filter passes every object.
    pub fn has_unbounded_test(&self) -> bool {
        self.leaves().any(|leaf| {
            let Condition::Field(field) = leaf else { return false };
            match &field.test {
                Test::Range(range) | Test::ValuesCount(range) => range.bounds() == [None; 4],
                Test::DatetimeRange(range) => range.bounds() == [None; 4],
                Test::Except(terms) => terms.as_slice().is_empty(),
                Test::Prefix(text) | Test::Substring(text) => text.is_empty(),
                Test::Nested(inner) => inner.constant() == Some(true) || inner.has_unbounded_test(),
                _ => false,
            }
        })
    }
}

/// Whether `needed` of the conditions always hold, or never can.
fn at_least(needed: usize, conditions: &[Condition]) -> Option<bool> {
    let verdicts: Vec<_> = conditions.iter().map(verdict).collect();
    let always = verdicts.iter().filter(|&&verdict| verdict == Some(true)).count();
    let possible = verdicts.iter().filter(|&&verdict| verdict != Some(false)).count();
    if always >= needed { Some(true) } else { (possible < needed).then_some(false) }
}

fn verdict(condition: &Condition) -> Option<bool> {
    let never_holds = match condition {
        Condition::Filter(inner) => return inner.constant(),
        Condition::HasId(ids) => ids.is_empty(),
        Condition::HasVector(_) => false,
        Condition::Slice(slice) => return (slice.total == 1).then_some(true),
        Condition::Field(field) => match &field.test {
            Test::ValuesCount(range) => return count_verdict(range),
            Test::AnyOf(terms) => terms.as_slice().is_empty(),
            Test::Text(query) => query.is_empty(),
            Test::Range(range) => is_empty(range),
            Test::DatetimeRange(range) => is_empty(range),
            Test::Geo(shape) => has_no_area(shape),
            Test::Nested(inner) => inner.constant() == Some(false),
            Test::Prefix(_) | Test::Substring(_) => false,
            Test::Except(_) | Test::IsEmpty | Test::IsNull | Test::IsNotNull => false,
        },
    };
    never_holds.then_some(false)
}

fn is_empty<T: Ord + Copy>(range: &Range<T>) -> bool {
    [range.gt, range.gte].into_iter().flatten().any(|lower| range.ends_below(lower))
        || [range.lt, range.lte].into_iter().flatten().any(|upper| range.starts_above(upper))
}

/// Every point has a count, which is a whole number from 0.
fn count_verdict(range: &Range<Number>) -> Option<bool> {
    let floor = range.gt.max(range.gte).map_or(0, |lower| i128::from(lower.to_f64() as u64));
    let least = floor + i128::from(range.starts_above(Number::Int(floor)));
    if range.ends_below(Number::Int(least)) {
        return Some(false);
    }
    (least == 0 && range.lt.or(range.lte).is_none()).then_some(true)
}

fn has_no_area(shape: &GeoShape) -> bool {
    match shape {
        GeoShape::Box { top_left, bottom_right } => {
            top_left.lat <= bottom_right.lat || top_left.lon == bottom_right.lon
        }
        GeoShape::Circle { radius_metres, .. } => *radius_metres == Number::Int(0),
        GeoShape::Polygon { exterior, .. } => {
            exterior.iter().all(|corner| corner.lat == exterior[0].lat)
                || exterior.iter().all(|corner| corner.lon == exterior[0].lon)
        }
    }
}
