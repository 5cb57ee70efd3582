//! Values that a careless reading would change or merge.

use serde_json::{Value, json};
use truenear_files::{Batches, Event, Input, Plan, ReadOptions};

use crate::fixture::{Outcome, gzip, listed, read, read_all};

fn values(outcome: &Outcome, name: &str) -> Value {
    let value = |row: &Value| if name == "id" { row[0].clone() } else { row[2][name].clone() };
    outcome.rows().as_array().unwrap().iter().map(value).collect()
}

#[test]
fn cells_that_would_merge_stay_text_with_a_note_whether_quoted_or_not() {
    let pairs = [
        ["1e3", "1000"],
        ["1.10", "1.1"],
        ["007", "7"],
        ["12", "12.0"],
        ["+1", "1"],
        ["1E3", "1e3"],
        ["1e18", "1000000000000000000"],
        ["18446744073709551616", "18446744073709551617"],
        ["9007199254740993.0", "9007199254740992.0"],
        ["0.100000000000000000001", "0.1"],
        ["12e3", "45e1"],
    ];
    for (pair, name) in pairs.iter().flat_map(|pair| [(pair, "id"), (pair, "x")]) {
        for quote in ["", "\""] {
            let rows: String = pair.iter().map(|cell| format!("{quote}{cell}{quote},[1]\n")).collect();
            let outcome = read("a.csv", format!("{name},vector\n{rows}")).clean();
            assert_eq!(values(&outcome, name), json!(pair));
            assert!(outcome.notes[0].contains(&format!("`{name}` is kept as text")), "{:?}", outcome.notes);
        }
    }
}

#[test]
fn numbers_that_do_not_merge_stay_numbers_whether_quoted_or_not() {
    let outcome =
        read("a.csv", "id,x,vector\n\"1\",\"1.10\",[1]\n2,1.10,[1]\n1,-0.0,[1]\n3.0,0.0,[1]\n4,1e-05,[1]")
            .clean();
    assert_eq!(
        (values(&outcome, "id"), values(&outcome, "x")),
        (json!([1, 2, 1, 3, 4]), json!([1.1, 1.1, 0, 0, 1e-5]))
    );
    assert!(outcome.notes.is_empty(), "{:?}", outcome.notes);
}

#[test]
fn a_cell_far_into_a_file_a_compressed_file_or_a_pipe_counts_too() {
    let padding = " ".repeat(900_000);
    let rows: String = (1..=20).map(|n| format!("{},{n},1.{n}1,{n},[1]{padding}\n", 1000 * n)).collect();
    let table = format!("id,code,version,n,vector\n{rows}1e3,007,1.110,21,[1]\n");
    let (reader, mut writer) = std::io::pipe().unwrap();
    let piped = std::thread::scope(|scope| {
        let table = &table;
        scope.spawn(move || std::io::Write::write_all(&mut writer, table.as_bytes()));
        let path = format!("/dev/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&reader));
        let events =
            Batches::new(Input::open(&[path.into()], ReadOptions::default()).unwrap(), Plan::default());
        let points =
            |event: Event| if let Event::Batch(batch) = event { listed(&batch.points) } else { Vec::new() };
        events.map(Result::unwrap).flat_map(points).collect::<Vec<_>>()
    });
    for outcome in [read("a.csv", &table), read("a.csv.gz", gzip(&table))].map(Outcome::clean) {
        let rows = outcome.rows();
        assert_eq!(rows[0], json!(["1000", [1.0], {"code": "1", "version": "1.11", "n": 1}]));
        assert_eq!(rows[20], json!(["1e3", [1.0], {"code": "007", "version": "1.110", "n": 21}]));
        assert_eq!((outcome.notes.len(), &outcome.points()), (3, &piped));
    }
}

#[test]
fn cells_that_would_merge_are_found_across_files() {
    let files = [
        ("a.csv", &b"id,v,n,vector\n1e3,1.10,\"1\",[1]\n"[..]),
        ("b.csv", b"n;v;ID;vector\n1;1.1;1000;[1]\n"),
    ];
    let outcome = read_all(&files, ReadOptions::default(), Plan::default()).clean();
    let expected = json!([["1e3", [1.0], {"v": "1.10", "n": 1}], ["1000", [1.0], {"v": "1.1", "n": 1}]]);
    assert_eq!((outcome.rows(), outcome.notes.len()), (expected, 4));
}

#[test]
fn the_rest_of_the_file_says_whether_a_mark_is_for_thousands() {
    let files = [
        ("price;count;vector\n12,5;1.200;[1, 2]\n1.234,5;15;[3, 4]\n", json!([1200, 15])),
        ("price;count;vector\n12,5;1.200;[1, 2]\n3;15;[3, 4]\n", json!([1200, 15])),
        ("count;v0;v1\n1.200;0,5;1\n15;2;3\n", json!([1200, 15])),
        ("count;vector\n1.200;0,5 1\n15;2 3\n", json!([1200, 15])),
        ("price;count;vector\n12.5;1,200;[1, 2]\n3;15;[3, 4]\n", json!([1200, 15])),
        ("price;count;vector\n12.5;1.200;[1, 2]\n3;15;[3, 4]\n", json!([1.2, 15])),
        ("price;count;vector\n12,5;1,200;[1, 2]\n3;1\u{a0}000;[3, 4]\n", json!([1.2, 1000])),
        ("price\tcount\tvector\n12,5\t1.200\t[1, 2]\n3\t15\t[3, 4]\n", json!(["1.200", "15"])),
        ("a;b;count;vector\n12,5;1.5;1.200;[1, 2]\n3;4;15;[3, 4]\n", json!(["1.200", "15"])),
        ("price;count;vector\n12,5;1.200;[1, 2]\n3;1200;[3, 4]\n", json!(["1.200", "1200"])),
    ];
    for (file, expected) in files {
        let outcome = read("a.csv", file).clean();
        assert_eq!(values(&outcome, "count"), expected, "{file}");
        assert_eq!(
            outcome.notes.iter().any(|note| note.contains("`count`")),
            expected[0].is_string(),
            "{file}"
        );
    }
}

#[test]
fn a_database_dump_is_unescaped_and_other_backslashes_are_kept() {
    let texts = |cells: [&str; 2]| {
        values(&read("a.tsv", format!("t\tvector\n{}\t[1]\n{}\t[2]\n", cells[0], cells[1])).clean(), "t")
    };
    assert_eq!(texts([r"a\nb\tC:\\new", r"\N"]), json!(["a\nb\tC:\\new", null]));
    assert_eq!(texts([r"C:\new", "a"]), json!([r"C:\new", "a"]));
    assert_eq!(texts([r"C:\new\Users", r"\N"]), json!([r"C:\new\Users", r"\N"]));
}

#[test]
fn a_record_of_qdrant_keeps_its_payload_at_the_top() {
    let row =
        r#"{"id": 0, "payload": {"lang": "en"}, "vector": [1], "shard_key": null, "order_value": null}"#;
    assert_eq!(read("a.jsonl", row).clean().rows(), json!([[0, [1.0], {"lang": "en"}]]));
}

#[test]
fn an_infinity_that_becomes_null_is_noted_once() {
    let rows =
        ["NaN", r#""Infinity""#, "Infinity", "[-Infinity]"].map(|x| format!(r#"{{"vector":[1],"x":{x}}}"#));
    let outcome = read("a.jsonl", rows.join("\n")).clean();
    assert_eq!(values(&outcome, "x"), json!([null, "Infinity", null, [null]]));
    assert!(matches!(&outcome.notes[..], [note] if note.contains("infinities")), "{:?}", outcome.notes);
}
