use super::*;

const PAYLOAD: &str = r#"{"n":4,"one":[2.5],"two":[1,2],"null":null,"text":"x","at":"1970-01-02",
    "places":[{"lat":3,"lon":0},{"lat":1,"lon":0}]}"#;
const DEFAULTS: &str = r#"{"null":7,"gone":"1970-01-01T00:01:00Z","$score[1]":-1}"#;

fn score(formula: &str) -> Result<f32, String> {
    let formula = Expression::parse(formula).and_then(|it| Formula::new(it, Some(DEFAULTS)));
    let (formula, whole) =
        (formula.map_err(|error| error.to_string())?, Json::of_stored(PAYLOAD.as_bytes(), &|_| true));
    let payload = formula.read(PAYLOAD.as_bytes());
    formula.score(&Inputs {
        scores: &[Some(0.5), None, None],
        payload: &payload,
        passes: &|it| it.matches_object(&whole),
    })
}

#[test]
fn each_operation_gives_its_value() {
    for (formula, expected) in [
        (r#"{"sum":["$score","$score[1]","$score[2]","n","one","null"]}"#, 13.0),
        (r#"{"mult":[{"key":"n","range":{"gt":4}},{"sqrt":-1}]}"#, 0.0),
        (r#"{"mult":[{"must_not":{"key":"n","range":{"gt":4}}},{"sqrt":"n"},3]}"#, 6.0),
        (r#"{"max":[{"min":[{"neg":"n"},0]},{"neg":{"abs":-5}}]}"#, -4.0),
        (r#"{"sum":[{"log10":100},{"ln":{"exp":3}},{"acosh":1},{"pow":{"base":2,"exponent":"n"}}]}"#, 21.0),
        (r#"{"div":{"left":1,"right":0,"by_zero_default":9}}"#, 9.0),
        (r#"{"div":{"left":0,"right":"text"}}"#, 0.0),
        (r#"{"lin_decay":{"x":"n","target":1,"scale":6}}"#, 0.75),
        (r#"{"lin_decay":{"x":"n"}}"#, 0.0),
        (r#"{"exp_decay":{"x":-3}}"#, 0.125),
        (r#"{"gauss_decay":{"x":"n","scale":2,"midpoint":0.5}}"#, 0.0625),
        (
            r#"{"sum":[{"datetime_key":"at"},{"datetime_key":"gone"},{"datetime":"1970-01-01T00:00:01Z"}]}"#,
            86_461.0,
        ),
        (r#"{"geo_distance":{"origin":{"lat":0,"lon":0},"to":"places"}}"#, 111_195.08),
    ] {
        assert_eq!(score(formula), Ok(expected), "{formula}");
    }
}

#[test]
fn a_fault_names_its_cause() {
    let deep = r#"{"neg":"#.repeat(NESTING_MAX) + "1" + &"}".repeat(NESTING_MAX);
    let long = format!(r#"{{"sum":{:?}}}"#, [1; FORMULA_PARTS_MAX]);
    for (formula, expected) in [
        (r#""two""#, "under `two` is not one number"),
        (r#""absent""#, "nothing under `absent`"),
        (r#""gone""#, "`gone` in `defaults` is not one number"),
        (r#"{"datetime_key":"text"}"#, "is not one datetime"),
        (r#"{"div":{"left":1,"right":0}}"#, "1.0 / 0.0 is not a finite number"),
        (r#"{"ln":0}"#, "ln(0.0) is not a finite number"),
        ("1e39", "is not a finite float32"),
        (r#"{"sum":[1,{"times":[]}]}"#, "formula.sum[1]: unknown field `times`; expected `sum`"),
        (r#"{"sum":[],"mult":[]}"#, "unknown field `mult`"),
        (r#""$score[-1]""#, "is neither `$score` nor"),
        (r#"{"max":[]}"#, "need an operand"),
        (r#"{"exp_decay":{"x":1,"midpoint":1}}"#, "above 0 and below 1"),
        (r#"{"lin_decay":{"x":1,"scale":0}}"#, "must be positive"),
        (r#"{"slice":{"total":2,"index":2}}"#, "below its `total`"),
        (&deep, "the depth of the formula"),
        (&long, "the number of parts in the formula"),
    ] {
        let fault = score(formula).unwrap_err();
        assert!(fault.contains(expected), "{formula}: {fault}");
    }
}
