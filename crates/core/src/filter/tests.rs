//! What is refused, and how. The meanings are tested with the engine, against the documented table.

use super::*;
use crate::limits::*;
use crate::{Code, Selector};

fn refusal(json: impl AsRef<[u8]>) -> (Code, String) {
    let error = Filter::parse(json).unwrap_err();
    (error.code(), error.to_string())
}

fn must(condition: &str) -> String {
    format!(r#"{{"must":[{condition}]}}"#)
}

fn repeated(item: &str, count: usize) -> String {
    vec![item; count].join(",")
}

fn polygon(corners: usize) -> String {
    let points = repeated(r#"{"lat":0,"lon":0}"#, corners);
    format!(r#"{{"key":"a","geo_polygon":{{"exterior":{{"points":[{points}]}},"interiors":[]}}}}"#)
}

#[test]
fn a_mistake_is_named_with_its_place() {
    let cases = [
        (r#"{"mustnt":[]}"#, "filter.must[0]: unknown field `mustnt`; expected `key`, "),
        (r#"{"key":"a","mach":{}}"#, "filter.must[0]: unknown field `mach`"),
        (r#"{"key":"a","range":{"ge":1}}"#, "filter.must[0].range: unknown field `ge`; expected `gt`, "),
        (r#"{"has_id":[1],"must":[]}"#, "unknown field `must`"),
        (r#"{"a\nb":1}"#, "unknown field `a\\nb`"),
        (r#"{"must":[],"must":[]}"#, "field `must` is given twice"),
        (r#"{"match":{"value":1}}"#, "field `key` is missing"),
        (r#"{"key":"a"}"#, "needs one of `match`, `range`"),
        (r#"{"key":"a","match":{"value":null}}"#, ".match: needs one of `value`, `any`"),
        (r#"{"has_id":null}"#, "needs one of `has_id`"),
        (r#"{"key":"a","match":{"value":1},"range":{}}"#, "`match` and `range` cannot share"),
        (r#"{"key":"a","match":{"any":[1,2.0]}}"#, ".match.any[1]: expected a string, an integer or"),
        (r#"{"key":"a","range":{"gt":"soon"}}"#, ".range.gt: expected a datetime"),
        (r#"{"key":"a","range":{"gt":"2024-01-01","lt":5}}"#, ".range.lt: expected a datetime"),
        (r#"{"key":"a","range":{"gt":1e999}}"#, "not valid JSON: number out of range"),
        (r#"{"key":"a..b","is_null":true}"#, ".key: `a..b` is not a key"),
        (r#"{"is_empty":{"key":"a[-1]"}}"#, ".is_empty.key: `a[-1]` is not a key"),
        (r#"{"has_id":[1,-1]}"#, ".has_id[1]: expected an unsigned integer or a string of 1 to 256"),
        (r#"{"has_id":[""]}"#, ".has_id[0]: expected"),
        (
            r#"{"nested":{"key":"a","filter":{"should":{"has_id":[1]}}}}"#,
            ".nested.filter.should[0]: `has_id`",
        ),
        (r#"{"min_should":{"conditions":[],"min_count":-1}}"#, ".min_count: expected a count, found -1"),
        (r#"{"key":"a","geo_radius":{"center":{"lat":91,"lon":0},"radius":1}}"#, ".center: lat 91.0 must"),
        (r#"{"key":"a","geo_radius":{"center":{"lat":0,"lon":0},"radius":-1}}"#, "`radius` must be"),
        (&polygon(3), "at least 4 points"),
        ("7", "filter.must[0]: expected an object, found 7"),
    ];
    for (condition, expected) in cases {
        let (code, message) = refusal(must(condition));
        assert!(code == Code::InvalidFilter && message.contains(expected), "{condition}: {message}");
    }
}

#[test]
fn each_limit_admits_its_edge_and_is_named_past_it() {
    let deep = |open: &'static str, close: &'static str| {
        move |levels: usize| open.repeat(levels - 1) + &must(&polygon(4)) + &close.repeat(levels - 1)
    };
    let text = |bytes| must(&format!(r#"{{"key":"a","match":{{"text":"{}"}}}}"#, "x".repeat(bytes)));
    let cases: [(usize, &dyn Fn(usize) -> String); 10] = [
        (NESTING_MAX, &deep(r#"{"must":["#, "]}")),
        (NESTING_MAX, &deep(r#"{"min_should":{"min_count":1,"conditions":["#, "]}}")),
        (NESTING_MAX, &deep(r#"{"must":{"nested":{"key":"a","filter":"#, "}}}")),
        (NESTING_MAX, &deep(r#"{"must":[{"nested":{"key":"a","filter":"#, "}}]}")),
        (FILTER_CONDITIONS_MAX, &|count| must(&must(&repeated("{}", count - 1)))),
        (FILTER_VALUES_MAX, &|count| {
            must(&format!(r#"{{"has_id":[{}]}},{{"has_id":[1]}}"#, repeated("1", count - 1)))
        }),
        (FILTER_CORNERS_MAX, &|count| must(&polygon(count))),
        (FILTER_KEY_BYTES_MAX, &|bytes| must(&format!(r#"{{"is_null":{{"key":"{}"}}}}"#, "x".repeat(bytes)))),
        (FILTER_TEXT_BYTES_MAX, &text),
        (FILTER_BYTES_MAX, &|bytes| " ".repeat(bytes - 2) + "{}"),
    ];
    for (at, (limit, filter)) in cases.into_iter().enumerate() {
        assert_eq!(Filter::parse(filter(limit)).err(), None, "case {at}");
        let (code, message) = refusal(filter(limit + 1));
        assert!(code != Code::InvalidFilter && message.contains(&format!("limit is {limit}")), "{message}");
    }
}

#[test]
fn reading_stops_at_a_limit_rather_than_at_the_end() {
    // Neither text is finished, so reading all of it would give a syntax error.
    assert_eq!(Filter::parse(r#"{"must":["#.repeat(500_000)), Err(FilterError::TooDeep));
    let (_, message) = refusal(r#"{"must":[{"has_id":["#.to_owned() + &repeated("1", 2_000_000));
    assert!(message.contains("too many values"), "{message}");
}

#[test]
fn a_filter_built_by_hand_meets_the_same_rules() {
    let within = |condition| Filter { must: vec![condition], ..Filter::default() };
    let deep = (0..NESTING_MAX).fold(Filter::default(), |inner, _| within(Condition::Filter(inner)));
    assert_eq!(deep.validate(), Err(FilterError::TooDeep));
    let range = Range { gt: Some(Number::Float(f64::NAN)), gte: None, lt: None, lte: None };
    let unordered = within(Condition::field(Key::parse("a").unwrap(), Test::Range(range)));
    assert_eq!(unordered.validate().unwrap_err().to_string(), "filter.must[0]: a bound must be finite");
}

#[test]
fn null_fields_count_as_left_out() {
    let long_form =
        r#"{"should":null,"must":[{"key":"a","match":null,"range":{"lt":null,"gt":1},"is_null":null}]}"#;
    assert_eq!(
        Filter::parse(long_form).unwrap(),
        Filter::parse(must(r#"{"key":"a","range":{"gt":1}}"#)).unwrap()
    );
}

#[test]
fn empty_clauses_are_no_condition() {
    let has_condition = |json: &str| Filter::parse(json).unwrap().has_condition();
    for empty in ["{}", r#"{"should":[]}"#, r#"{"must":[{"must_not":[{}]}]}"#] {
        assert!(!has_condition(empty), "{empty}");
    }
    assert!(has_condition(r#"{"must_not":[{"should":[{"has_id":[]}]}]}"#));
}

#[test]
fn a_write_refuses_a_filter_that_tests_nothing() {
    let refusal = |json: &str| Selector::one_of(None, Some(Filter::parse(json).unwrap().into()), false).err();
    let real = r#"{"key":"a","match":{"value":1}}"#;
    let nested = |filter: &str| format!(r#"{{"nested":{{"key":"n","filter":{filter}}}}}"#);
    let not = |condition: &str| format!(r#"{{"must_not":[{condition}]}}"#);
    let origin = r#"{"lat":0,"lon":0}"#;
    let never = [
        r#"{"has_id":[]}"#,
        r#"{"key":"a","match":{"any":[]}}"#,
        r#"{"key":"a","match":{"text":""}}"#,
        r#"{"key":"a","match":{"text_any":" "}}"#,
        r#"{"key":"a","match":{"phrase":"?"}}"#,
        r#"{"key":"a","range":{"gte":1,"lt":1}}"#,
        r#"{"key":"a","range":{"gt":"2024-01-01","lte":"2024-01-01"}}"#,
        r#"{"key":"a","values_count":{"lt":0}}"#,
        r#"{"key":"a","values_count":{"gt":1,"lt":2}}"#,
        r#"{"min_should":{"conditions":[],"min_count":1}}"#,
        &format!(r#"{{"key":"a","geo_radius":{{"center":{origin},"radius":0}}}}"#),
        &format!(r#"{{"key":"a","geo_bounding_box":{{"top_left":{origin},"bottom_right":{origin}}}}}"#),
        &polygon(4),
        &nested(&not("{}")),
    ];
    let unbounded = [
        r#"{"key":"a","range":{"lt":null}}"#,
        r#"{"key":"a","values_count":{}}"#,
        r#"{"key":"a","match":{"except":[]}}"#,
        &nested("{}"),
        &nested(&must(r#"{"key":"a","range":{}}"#)),
    ];
    let mut refused = vec![
        format!(r#"{{"should":[{real},{{}}]}}"#),
        format!(r#"{{"min_should":{{"conditions":[{real}],"min_count":0}}}}"#),
        must(r#"{"key":"a","values_count":{"gte":0}}"#),
    ];
    let mut taken = vec![
        must(&format!("{real},{{}}")),
        must(&nested(&must(real))),
        must(r#"{"key":"a","range":{"gte":1,"lt":null}}"#),
        not(r#"{"key":"a","range":{"gte":1,"lte":1}}"#),
        not(r#"{"key":"a","values_count":{"gt":0}}"#),
        format!(r#"{{"min_should":{{"conditions":[{real},{{}}],"min_count":2}}}}"#),
    ];
    for never in never {
        refused.extend([not(never), not(&must(&format!("{real},{never}")))]);
        taken.extend([must(never), must(&format!("{real},{}", not(never)))]);
    }
    for test in unbounded {
        refused.extend([must(test), must(&format!("{real},{}", not(test)))]);
    }
    for json in refused {
        assert!(refusal(&json).is_some_and(|error| error.to_string().contains(r#""all":true"#)), "{json}");
    }
    taken.iter().for_each(|json| assert_eq!(refusal(json), None, "{json}"));
}
