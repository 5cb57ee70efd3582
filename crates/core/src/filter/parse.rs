//! Reads a filter's JSON form.

use super::{
    Condition, Datetime, Filter, FilterError, GeoPoint, GeoShape, Json, Key, MinShould, Number, Range, Slice,
    Term, Terms, Test, TextMode, TextQuery,
};
use crate::limits::{FILTER_BYTES_MAX, ID_BYTES_MAX};
use crate::{PointId, Quoted};

pub(crate) type Parsed<T> = Result<T, FilterError>;

const CLAUSES: [&str; 4] = ["must", "should", "must_not", "min_should"];
const KEYLESS: [&str; 6] = ["has_id", "has_vector", "slice", "nested", "is_empty", "is_null"];
/// Five tests on values, and three on the shape of what the key leads to.
const KEYED: [&str; 8] = [
    "match",
    "range",
    "geo_bounding_box",
    "geo_radius",
    "geo_polygon",
    "values_count",
    "is_empty",
    "is_null",
];
const MATCHES: [&str; 8] = ["value", "any", "except", "prefix", "substring", "text", "text_any", "phrase"];

impl Filter {
    /// Reads and validates a filter. A field that is `null` counts as left out.
    pub fn parse(json: impl AsRef<[u8]>) -> Parsed<Self> {
        Parser::NATIVE.read(json.as_ref())
    }

    /// The same, but a condition may have [several tests](Condition::of_several).
    pub fn parse_qdrant(json: &str) -> Parsed<Self> {
        Parser::QDRANT.read(json.as_bytes())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Parser {
    takes_several_tests: bool,
}

/// An object whose fields are all known and distinct.
pub(crate) struct Object<'j>(&'j Json<'j>);

impl<'j> Object<'j> {
    pub fn new(json: &'j Json<'j>, known: &[&[&str]]) -> Parsed<Self> {
        let Json::Object(fields) = json else { return Err(expected("an object", json)) };
        for (at, (name, _)) in fields.iter().enumerate() {
            if !known.iter().any(|names| names.contains(&name.as_ref())) {
                let problem = format!("unknown field {}; expected {}", Quoted(name), listed(&known.concat()));
                return Err(FilterError::invalid(problem));
            }
            if fields[..at].iter().any(|(earlier, _)| earlier == name) {
                return Err(FilterError::invalid(format!("field `{name}` is given twice")));
            }
        }
        Ok(Self(json))
    }

    pub fn optional<T>(&self, name: &str, read: impl FnOnce(&'j Json<'j>) -> Parsed<T>) -> Parsed<Option<T>> {
        given(self.0, name).map(read).transpose().map_err(|error| error.within(format_args!(".{name}")))
    }

    pub fn required<T>(&self, name: &str, read: impl FnOnce(&'j Json<'j>) -> Parsed<T>) -> Parsed<T> {
        self.optional(name, read)?.ok_or_else(|| FilterError::invalid(format!("field `{name}` is missing")))
    }

    /// Reads whichever of `names` is given, which must be exactly one.
    pub fn one_of<T>(&self, names: &[&str], read: impl FnOnce(&str, &'j Json<'j>) -> Parsed<T>) -> Parsed<T> {
        let mut found = names.iter().filter(|name| given(self.0, name).is_some());
        match (found.next(), found.next()) {
            (Some(name), None) => self.required(name, |json| read(name, json)),
            (Some(first), Some(second)) => Err(FilterError::invalid(format!(
                "`{first}` and `{second}` cannot share a condition; give each its own"
            ))),
            (None, _) => Err(FilterError::invalid(format!("needs one of {}", listed(names)))),
        }
    }
}

fn given<'j>(json: &'j Json<'j>, name: &str) -> Option<&'j Json<'j>> {
    json.get(name).filter(|value| !value.is_null())
}

fn listed(names: &[&str]) -> String {
    format!("`{}`", names.join("`, `"))
}

pub(crate) fn expected(what: &str, found: &Json) -> FilterError {
    let found = match found {
        Json::Null => "null".to_owned(),
        Json::Bool(value) => value.to_string(),
        Json::Number(Number::Int(value)) => value.to_string(),
        Json::Number(Number::Float(value)) => format!("the float {value:?}"),
        Json::Text(text) => format!("the string {}", Quoted(text)),
        Json::Array(_) => "a list".to_owned(),
        Json::Object(_) => "an object".to_owned(),
    };
    FilterError::invalid(format!("expected {what}, found {found}"))
}

pub(crate) fn list<T>(json: &Json, read: impl Fn(&Json) -> Parsed<T>) -> Parsed<Vec<T>> {
    let Json::Array(items) = json else { return Err(expected("a list", json)) };
    let read_at = |(at, item)| read(item).map_err(|error| error.within(format_args!("[{at}]")));
    items.iter().enumerate().map(read_at).collect()
}

impl Parser {
    pub const NATIVE: Self = Self { takes_several_tests: false };
    pub const QDRANT: Self = Self { takes_several_tests: true };

    fn read(self, json: &[u8]) -> Parsed<Filter> {
        if json.len() > FILTER_BYTES_MAX {
            return Err(FilterError::TooLarge { bytes: json.len() });
        }
        let filter = self.filter(&Json::of_filter(json)?)?;
        filter.validate().map(|()| filter)
    }

    fn filter(self, json: &Json) -> Parsed<Filter> {
        let object = Object::new(json, &[&CLAUSES])?;
        let clause = |name| object.optional(name, |it| self.conditions(it)).map(Option::unwrap_or_default);
        Ok(Filter {
            must: clause("must")?,
            should: clause("should")?,
            must_not: clause("must_not")?,
            min_should: object.optional("min_should", |it| self.min_should(it))?,
        })
    }

    fn min_should(self, json: &Json) -> Parsed<MinShould> {
        let object = Object::new(json, &[&["conditions", "min_count"]])?;
        Ok(MinShould {
            conditions: object.required("conditions", |it| self.conditions(it))?,
            min_count: object.required("min_count", count)?,
        })
    }

    fn conditions(self, json: &Json) -> Parsed<Vec<Condition>> {
        let condition = |json: &Json| self.condition(json, &[]);
        if let Json::Object(_) = json { Ok(vec![condition(json)?]) } else { list(json, condition) }
    }

    /// `others` are the fields of whatever else may stand in its place.
    pub fn condition(self, json: &Json, others: &[&str]) -> Parsed<Condition> {
        let has_any = |names: &[&str]| names.iter().any(|name| json.get(name).is_some());
        if has_any(&["key"]) || (has_any(&KEYED) && !has_any(&KEYLESS)) {
            self.keyed(&Object::new(json, &[&["key"], &KEYED])?)
        } else if has_any(&KEYLESS) {
            Object::new(json, &[&KEYLESS])?.one_of(&KEYLESS, |name, json| self.keyless(name, json))
        } else {
            // Checked against all that may stand here, so that the message offers every choice.
            Object::new(json, &[others, &["key"], &KEYLESS, &CLAUSES])?;
            self.filter(json).map(Condition::Filter)
        }
    }

    fn keyless(self, name: &str, json: &Json) -> Parsed<Condition> {
        let only_key = || Object::new(json, &[&["key"]])?.required("key", key);
        Ok(match name {
            "has_id" => Condition::HasId(list(json, id)?),
            "has_vector" => Condition::HasVector(text(json)?.to_owned()),
            "is_empty" => Condition::field(only_key()?, Test::IsEmpty),
            "is_null" => Condition::field(only_key()?, Test::IsNull),
            "slice" => {
                let object = Object::new(json, &[&["total", "index"]])?;
                Condition::Slice(Slice {
                    total: object.required("total", count)?,
                    index: object.required("index", count)?,
                })
            }
            _ => {
                let object = Object::new(json, &[&["key", "filter"]])?;
                let key = object.required("key", key)?;
                Condition::field(key, Test::Nested(object.required("filter", |it| self.filter(it))?))
            }
        })
    }

    fn keyed(self, object: &Object) -> Parsed<Condition> {
        let key = object.required("key", key)?;
        let tests = |names: &[&str]| -> Parsed<Vec<_>> {
            names.iter().filter_map(|name| object.optional(name, |it| test(name, it)).transpose()).collect()
        };
        if self.takes_several_tests
            && let Some(condition) = Condition::of_several(&key, tests(&KEYED[5..])?, tests(&KEYED[..5])?)
        {
            return Ok(condition);
        }
        Ok(Condition::field(key, object.one_of(&KEYED, test)?))
    }
}

fn test(name: &str, json: &Json) -> Parsed<Test> {
    Ok(match name {
        "match" => Object::new(json, &[&MATCHES])?.one_of(&MATCHES, match_test)?,
        "range" if is_of_datetimes(json) => Test::DatetimeRange(range(json, datetime_bound)?),
        "range" => Test::Range(range(json, number)?),
        "values_count" => Test::ValuesCount(range(json, number)?),
        "geo_bounding_box" => Test::Geo(geo_box(json)?),
        "geo_radius" => Test::Geo(geo_circle(json)?),
        "geo_polygon" => Test::Geo(geo_polygon(json)?),
        "is_empty" => Test::has_empty_value(boolean(json)?),
        _ if boolean(json)? => Test::IsNull,
        _ => Test::IsNotNull,
    })
}

fn match_test(name: &str, json: &Json) -> Parsed<Test> {
    let words = |mode| TextQuery::new(mode, text(json)?).map(Test::Text);
    match name {
        "value" => Ok(Test::AnyOf(Terms::from_iter([term(json)?]))),
        "any" => Ok(Test::AnyOf(Terms::from_iter(list(json, term)?))),
        "except" => Ok(Test::Except(Terms::from_iter(list(json, term)?))),
        "prefix" => Ok(Test::Prefix(text(json)?.into())),
        "substring" => Ok(Test::Substring(text(json)?.into())),
        "text" => words(TextMode::All),
        "text_any" => words(TextMode::Any),
        _ => words(TextMode::Phrase),
    }
}

fn is_of_datetimes(range: &Json) -> bool {
    matches!(range, Json::Object(bounds) if bounds.iter().any(|(_, bound)| bound.as_text().is_some()))
}

fn range<T>(json: &Json, bound: fn(&Json) -> Parsed<T>) -> Parsed<Range<T>> {
    let object = Object::new(json, &[&["gt", "gte", "lt", "lte"]])?;
    Ok(Range {
        gt: object.optional("gt", bound)?,
        gte: object.optional("gte", bound)?,
        lt: object.optional("lt", bound)?,
        lte: object.optional("lte", bound)?,
    })
}

fn geo_box(json: &Json) -> Parsed<GeoShape> {
    let object = Object::new(json, &[&["top_left", "bottom_right"]])?;
    Ok(GeoShape::Box {
        top_left: object.required("top_left", geo_point)?,
        bottom_right: object.required("bottom_right", geo_point)?,
    })
}

fn geo_circle(json: &Json) -> Parsed<GeoShape> {
    let object = Object::new(json, &[&["center", "radius"]])?;
    Ok(GeoShape::Circle {
        center: object.required("center", geo_point)?,
        radius_metres: object.required("radius", number)?,
    })
}

fn geo_polygon(json: &Json) -> Parsed<GeoShape> {
    let object = Object::new(json, &[&["exterior", "interiors"]])?;
    let ring =
        |json: &Json| Object::new(json, &[&["points"]])?.required("points", |all| list(all, geo_point));
    Ok(GeoShape::Polygon {
        exterior: object.required("exterior", ring)?,
        interiors: object.optional("interiors", |rings| list(rings, ring))?.unwrap_or_default(),
    })
}

pub(crate) fn geo_point(json: &Json) -> Parsed<GeoPoint> {
    let object = Object::new(json, &[&["lat", "lon"]])?;
    GeoPoint::new(object.required("lat", number)?.to_f64(), object.required("lon", number)?.to_f64())
}

fn id(json: &Json) -> Parsed<PointId> {
    let text = json.as_text().filter(|text| (1..=ID_BYTES_MAX).contains(&text.len()));
    text.map(PointId::from).or_else(|| integer(json).map(PointId::Int)).ok_or_else(|| {
        expected(&format!("an unsigned integer or a string of 1 to {ID_BYTES_MAX} bytes"), json)
    })
}

pub(crate) fn key(json: &Json) -> Parsed<Key> {
    Key::parse(text(json)?)
}

fn term(json: &Json) -> Parsed<Term> {
    json.as_term().ok_or_else(|| expected("a string, an integer or a boolean (`range` tests floats)", json))
}

fn text<'j>(json: &'j Json) -> Parsed<&'j str> {
    json.as_text().ok_or_else(|| expected("a string", json))
}

fn boolean(json: &Json) -> Parsed<bool> {
    if let Json::Bool(value) = json { Ok(*value) } else { Err(expected("true or false", json)) }
}

pub(crate) fn number(json: &Json) -> Parsed<Number> {
    json.as_number().ok_or_else(|| expected("a number", json))
}

fn count(json: &Json) -> Parsed<u32> {
    integer(json).ok_or_else(|| expected("a count", json))
}

fn integer<T: TryFrom<i128>>(json: &Json) -> Option<T> {
    if let Number::Int(value) = json.as_number()? { value.try_into().ok() } else { None }
}

fn datetime_bound(json: &Json) -> Parsed<Datetime> {
    json.as_datetime().ok_or_else(|| expected("a datetime such as 2024-05-17T09:30:00Z in every bound", json))
}

pub(crate) fn datetime(json: &Json) -> Parsed<Datetime> {
    json.as_datetime().ok_or_else(|| expected("a datetime such as 2024-05-17T09:30:00Z", json))
}
