//! A bad row is named, and harms no other.

use serde_json::json;

use crate::fixture::{fbin, floats, fvecs, gzip, npy, read, read_skipping};

/// The file's second row of three is bad.
#[track_caller]
fn assert_only_second_is_bad(name: &str, file: &[u8], words: &str) {
    let stopped = read(name, file);
    stopped.assert_fails(&[&format!("{name}, row 2"), words]);
    assert_eq!(stopped.rows(), json!([[0, [1.0, 2.0], {}]]), "{words}");
    assert_eq!(stopped.batches[0].end.rows, 1);

    let skipped = read_skipping(name, file);
    assert_eq!((skipped.skipped.len(), &skipped.error), (1, &None), "{:?}", skipped.skipped);
    assert_eq!(skipped.rows(), json!([[0, [1.0, 2.0], {}], [2, [5.0, 6.0], {}]]), "{words}");
}

#[test]
fn in_a_table() {
    let cells: [(&[u8], _); 12] = [
        (b"[3]", "has 1 values, not 2"),
        (b"[3 4 5]", "has 3 values, not 2"),
        (b"\"\"", "null or empty"),
        (b"NULL", "null or empty"),
        (b"[3 nan]", "value 2 of the vector is NaN"),
        (b"[3 1e39]", "value 2 of the vector is inf"),
        (b"\"[3,,4]\"", "value 2 of the vector is null"),
        (b"[3 ... 4]", "cut with `...`"),
        (b"[3 4", "cut short"),
        (b"[3 four]", "`four`"),
        (b"[3 \xe9]", "UTF-8"),
        (b"\"[3 4]", "not closed"),
    ];
    for (cell, words) in cells {
        assert_only_second_is_bad(
            "a.csv",
            &[b"vector\n\"[1, 2]\"\n", cell, b"\n\"[5, 6]\"\n"].concat(),
            words,
        );
    }
    for (row, words) in [("3", "1 cells"), ("3,4,5", "3 cells"), (",4", "in column `v0`"), ("3,...", "`...`")]
    {
        assert_only_second_is_bad("a.csv", format!("v0,v1\n1,2\n{row}\n5,6\n").as_bytes(), words);
    }
    read("a.csv", "Title\r\n\r\nid,vector,text\r\n1,[1],\"a\r\nb\"\r\n2,[x],c\r\n")
        .assert_fails(&["row 2 (line 6)"]);
}

#[test]
fn in_json() {
    let rows: [(&[u8], _); 9] = [
        (br#"{"vector":[3]}"#, "has 1 values, not 2"),
        (br#"{"vector":null}"#, "null or empty"),
        (br#"{"vector":[3,NaN]}"#, "value 2 of the vector is null, NaN"),
        (br#"{"vector":"[3 ... 4]"}"#, "cut with `...`"),
        (br#"{"other":[3,4]}"#, "--vector-column"),
        (br#"{"vector":[3,4],"a":1e999}"#, "the payload is not valid JSON"),
        (br#"{"vector":[3,4] "a":1}"#, "not valid JSON"),
        (b"{\"vector\":[3,4],\"a\":\"\xe9\"}", "UTF-8"),
        (b"null", "neither a JSON object"),
    ];
    let (first, last) = (br#"{"vector":[1,2]}"#, br#"{"vector":[5,6]}"#);
    for (row, words) in rows {
        assert_only_second_is_bad("a.jsonl", &[first, row, last].join(&b'\n'), words);
        assert_only_second_is_bad(
            "a.json",
            &[b"[", &[first, row, last].join(&b',')[..], b"]"].concat(),
            words,
        );
    }
    for cut in [&br#"{"vector":[3,"#[..], br#"{"vector":[3,4],"a":"b"#, br#"{"vector":[3,4],"a":"#] {
        assert_only_second_is_bad("a.jsonl", &[first, cut, last].join(&b'\n'), "cut short");
    }
    read_skipping("a.json", r#"[{"vector":[1]},"#).assert_fails(&["cut short within its JSON array"]);
    read("a.jsonl", "{\"vector\":[1]}\n{\"id\":1,\"vector\":[1]}").assert_fails(&["row 1", "no id"]);
}

#[test]
fn in_a_matrix() {
    let values = [1.0, 2.0, 3.0, f32::NAN, 5.0, 6.0];
    assert_only_second_is_bad(
        "a.npy",
        &npy("<f4", false, (3, 2), &floats(&values)),
        "value 2 of the vector is NaN",
    );
    assert_only_second_is_bad("a.fbin", &fbin(3, 2, &values), "NaN");
    let by_column = [1.0, 1e300, 5.0, 2.0, 4.0, 6.0].map(f64::to_be_bytes).concat();
    assert_only_second_is_bad(
        "a.npy.gz",
        &gzip(npy(">f8", true, (3, 2), &by_column)),
        "value 1 of the vector is inf",
    );
    assert_only_second_is_bad(
        "a.fvecs",
        &fvecs(&[vec![1.0, 2.0], vec![3.0], vec![5.0, 6.0]]),
        "1 values, not 2",
    );
    read_skipping("a.fvecs", fvecs(&[vec![1.0], vec![3.0, 4.0, 5.0]])).assert_fails(&["row 2 claims 3"]);
}

#[test]
fn a_bad_first_row_is_not_taken_for_a_comment_or_a_title() {
    for first in ["#DIV/0!,2", "#N/A,#N/A", "NA,NA", "null", "1,x"] {
        let outcome = read_skipping("a.csv", format!("{first}\n3,4\n5,6\n"));
        assert_eq!(outcome.rows(), json!([[1, [3.0, 4.0], {}], [2, [5.0, 6.0], {}]]), "{first}");
        assert_eq!(outcome.skipped.len(), 1, "{first}");
    }
}

#[test]
fn a_bad_row_does_not_make_the_ids_text() {
    let outcome = read_skipping("a.csv", "id,v0,v1\n1,1,2\n2,3,4\nid,v1,v0\n");
    assert_eq!(outcome.rows(), json!([[1, [1.0, 2.0], {}], [2, [3.0, 4.0], {}]]));
}

#[test]
fn a_short_first_row_does_not_set_the_dimension() {
    let outcome = read_skipping("a.csv", "id,vector\n1,[1]\n2,[1 2]\n3,[3 4]\n");
    assert_eq!(outcome.rows(), json!([[2, [1.0, 2.0], {}], [3, [3.0, 4.0], {}]]));
}

#[test]
fn a_header_that_claims_too_much_is_refused_before_any_row() {
    let files = [
        ("a.npy", npy("<f4", false, (1 << 60, 16_384), &[0; 64])),
        ("a.npy.gz", gzip(npy("<f4", false, (1 << 60, 16_384), &[0; 64]))),
        ("a.npy.gz", gzip(npy("<f4", true, (1 << 60, 16_384), &[0; 64]))),
        ("a.fbin", fbin(u32::MAX, u32::MAX, &[0.0; 4])),
        ("a.fbin.gz", gzip(fbin(u32::MAX, u32::MAX, &[0.0; 4]))),
        ("a.fvecs", [i32::MAX.to_le_bytes(); 4].concat()),
        ("a.parquet", [b"PAR1", &u32::MAX.to_le_bytes(), b"PAR1"].map(|part| &part[..]).concat()),
    ];
    for (name, file) in files {
        let outcome = read_skipping(name, file);
        let error = outcome.error.unwrap();
        assert!(
            outcome.batches.is_empty()
                && ["promises", "claims", "too small"].iter().any(|it| error.contains(it)),
            "{error}"
        );
    }
}

#[test]
fn a_row_beyond_the_limit_is_passed_over_without_being_held() {
    let giant = "x".repeat(17 << 20);
    let file = format!("{{\"vector\":[1,2]}}\n{{\"a\":\"{giant}\"}}\n{{\"vector\":[5,6]}}");
    assert_only_second_is_bad("a.jsonl", file.as_bytes(), "longer than the limit of 16 MiB");
}
