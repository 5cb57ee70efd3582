//! The input rules, at their edges.

use truenear_core::limits::{NESTING_MAX, PAYLOAD_BYTES_MAX};
use truenear_core::{
    BatchBuilder, Code, Cursor, DenseField, FieldVectors, Ids, Item, Matrix, Metric, Payload, PayloadEdit,
    PayloadFault, PointBatch, PointId, Quoted, Rank, RequestError, Schema, Selector, Storage, WriteMode,
    check_name,
};

fn schema(dimension: u32, metric: Metric, storage: Storage) -> Schema {
    Schema::single(DenseField::new(dimension, metric, storage))
}

fn text(payload: &Payload) -> &str {
    std::str::from_utf8(payload.json()).unwrap()
}

#[test]
fn a_name_is_short_text_that_could_not_be_mistaken_for_a_path() {
    for good in ["a", "...", "naïve name", &"x".repeat(255)] {
        assert_eq!(check_name("collection", good), Ok(()));
    }
    for bad in ["", ".", "..", "a/b", "a\nb", "\u{7f}", "\u{85}", &"é".repeat(128)] {
        assert_eq!(check_name("collection", bad).unwrap_err().code(), Code::InvalidName, "{bad:?}");
    }
}

#[test]
fn a_users_text_in_a_message_is_one_short_line() {
    assert_eq!(Quoted("a\n\u{1b}é").to_string(), "`a\\n\\u{1b}é`");
    assert_eq!(Quoted(&"é".repeat(1000)).to_string(), format!("`{}…`", "é".repeat(127)));
}

#[test]
fn an_id_never_passes_through_a_float() {
    let parse = serde_json::from_str::<Ids>;
    assert!(matches!(parse("[0,18446744073709551615]"), Ok(Ids::Int(ids)) if ids == [0, u64::MAX]));
    assert_eq!(parse(r#"[1,"1"]"#).unwrap(), Ids::Mixed(vec![1.into(), "1".into()]));
    for bad in ["[1.0]", "[1e3]", "[-1]", "[18446744073709551616]", "[null]", "[[1]]"] {
        assert!(parse(bad).unwrap_err().to_string().contains("expected an id"), "{bad}");
    }
    assert!(PointId::from("x".repeat(256).as_str()).check(0).is_ok());
    assert!(PointId::from("x".repeat(257).as_str()).check(0).is_err());
    assert_eq!(PointId::range(u64::MAX, 1), Ok(vec![u64::MAX.into()]));
    assert_eq!(PointId::range(u64::MAX, 2).unwrap_err().code(), Code::InvalidId);
}

#[test]
fn a_payload_loses_only_the_white_space_between_its_tokens() {
    let given = "{ \"a b\" : [ 1.50, 1E2, -0, 99999999999999999999999 ],\n\t\"q\\\" [\" : \"\\\\\" , \"u\": \"\\u00e9\" }";
    let payload = Payload::parse(given.as_bytes()).unwrap();
    assert_eq!(text(&payload), r#"{"a b":[1.50,1E2,-0,99999999999999999999999],"q\" [":"\\","u":"\u00e9"}"#);
    assert_eq!(Payload::parse(payload.stored()).as_ref(), Ok(&payload));
    for empty in ["", "null", " { } "] {
        assert!(Payload::parse(empty.as_bytes()).unwrap().is_empty());
    }
}

#[test]
fn a_payload_that_could_not_be_read_back_is_refused() {
    let bad: [&[u8]; 7] =
        [b"{", b"{}{}", br#"{"a":1 2}"#, br#"{"a":1e999}"#, br#"{"a":"\ud800"}"#, b"{\"a\":\"\xff\"}", b"]]"];
    for json in bad {
        assert!(matches!(Payload::parse(json), Err(PayloadFault::Syntax(_))), "{}", json.escape_ascii());
    }
    assert_eq!(Payload::parse(b"[1]"), Err(PayloadFault::NotAnObject));
}

#[test]
fn payload_limits_are_inclusive() {
    let nested = |depth: usize| format!("{{\"a\":{}{}}}", "[".repeat(depth - 1), "]".repeat(depth - 1));
    assert!(Payload::parse(nested(NESTING_MAX).as_bytes()).is_ok());
    for depth in [NESTING_MAX + 1, 100_000] {
        assert_eq!(Payload::parse(nested(depth).as_bytes()), Err(PayloadFault::TooDeep));
    }
    let sized = |bytes: usize| Payload::parse(format!("{{\"a\":\"{}\"}}", "x".repeat(bytes - 8)).as_bytes());
    assert_eq!(sized(PAYLOAD_BYTES_MAX).unwrap().stored().len(), PAYLOAD_BYTES_MAX);
    assert_eq!(sized(PAYLOAD_BYTES_MAX + 1), Err(PayloadFault::TooLarge(PAYLOAD_BYTES_MAX + 1)));
}

#[test]
fn an_edit_changes_top_level_keys_however_they_are_spelt() {
    let cases = [
        (r#"{"a":1,"b":{"c":1}}"#, r#"{"b":{"d":null}}"#, "", r#"{"a":1,"b":{"d":null}}"#),
        (r#"{"\u0061":1,"a":2,"b\"":3}"#, "{}", "a", r#"{"b\"":3}"#),
        (r#"{"a":{"b":1},"a.b":2}"#, "{}", "a.b", r#"{"a":{"b":1}}"#),
        (r#"{"a":1}"#, "{}", "a", "{}"),
        ("{}", r#"{"a":1}"#, "b", r#"{"a":1}"#),
    ];
    for (before, set, unset, after) in cases {
        let edit = PayloadEdit::new(Some(set.as_bytes()), Some(vec![unset.to_owned()])).unwrap();
        assert_eq!(edit.apply(&Payload::parse(before.as_bytes()).unwrap()), Payload::parse(after.as_bytes()));
    }
    let both = PayloadEdit::new(Some(br#"{"a":1}"#), Some(vec!["a".into()]));
    assert_eq!(both.unwrap_err(), RequestError::SetAndUnset { key: "a".into() });
}

#[test]
fn members_that_exclude_each_other_are_refused_together_and_when_absent() {
    assert!(Selector::one_of(None, None, false).is_err());
    assert!(Selector::one_of(Some(Ids::default()), None, true).is_err());
    assert!(Rank::one_of(None, None).is_err());
    assert!(Rank::one_of(Some(truenear_core::Dense::Single(vec![1.0])), Some(Default::default())).is_err());
    assert!(PayloadEdit::new(None, None).is_err());
}

#[test]
fn the_first_bad_component_is_found_wherever_it_lies() {
    let cases = [
        (Metric::Cosine, Storage::F32, f32::MAX, f32::INFINITY),
        (Metric::Cosine, Storage::F32, f32::MIN, -f32::NAN),
        (Metric::Dot, Storage::F32, 1e15, 1e15f32.next_up()),
        (Metric::L2, Storage::F32, -1e15, -1e15f32.next_up()),
        (Metric::Dot, Storage::F16, 65_520f32.next_down(), -65_520.0),
    ];
    for (metric, storage, good, bad) in cases {
        let schema = schema(700, metric, storage);
        let field = schema.field("docs", "").unwrap();
        let check = |values, given| {
            field.check_vectors(&Matrix::from_f32(700, values).unwrap().to_storage(given), Item::Query)
        };
        for given in [Storage::F32, storage] {
            assert_eq!(check(vec![good; 2100], given), Ok(()));
            for at in [0, 1023, 1024, 2099] {
                let mut values = vec![good; 2100];
                values[at..].fill(bad);
                let Err(RequestError::Component { item, position, .. }) = check(values, given) else {
                    panic!("{bad} passed under {metric:?}")
                };
                assert_eq!((item, position), (Item::Query(at / 700), at % 700));
            }
        }
    }
}

#[test]
fn a_batch_whose_columns_disagree_is_refused() {
    let schema = schema(1, Metric::Dot, Storage::F32);
    let vectors = |points: &[u32], rows| FieldVectors {
        field: String::new(),
        points: points.to_vec(),
        matrix: Matrix::from_f32(1, vec![0.0; rows]).unwrap(),
    };
    let cases = [
        (1, vec![]),
        (0, vec![vectors(&[0], 2)]),
        (0, vec![vectors(&[2], 1)]),
        (0, vec![vectors(&[1, 0], 2)]),
        (0, vec![vectors(&[0], 1), vectors(&[1], 1)]),
    ];
    for (payloads, vectors) in cases {
        let batch = PointBatch {
            ids: vec![1.into(), 2.into()],
            payloads: vec![Payload::default(); payloads],
            vectors,
            sparse: Vec::new(),
        };
        assert_eq!(
            batch.into_upsert("docs", &schema, WriteMode::Upsert).unwrap_err().code(),
            Code::InvalidRequest
        );
    }
    let short = BatchBuilder::new("docs", &schema).push(7.into(), b"", [("", &[][..])]);
    assert_eq!(short.unwrap_err().to_string(), "point 7 has 0 values; `docs` expects 1");
}

#[test]
fn a_cursor_parses_only_from_a_cursors_text() {
    for id in [PointId::Int(0), PointId::Int(u64::MAX), "1".into(), "\0é/ ".into()] {
        assert_eq!(Cursor(id.clone()).to_string().parse(), Ok(Cursor(id)));
    }
    for bad in ["", "7", "i", "i-1", "s", "s6", "sff", "szz", "é"] {
        assert!(bad.parse::<Cursor>().is_err(), "{bad}");
    }
}
