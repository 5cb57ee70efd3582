//! Numbering, and going on where a reading stopped.

use serde_json::json;
use truenear_core::PointId;
use truenear_files::{Plan, Position, ReadOptions};

use crate::fixture::{Outcome, fbin, floats, npy, read_all};

fn ids(outcome: &Outcome) -> serde_json::Value {
    json!(outcome.points().into_iter().map(|point| point.id).collect::<Vec<PointId>>())
}

#[test]
fn rows_are_numbered_on_across_files_and_past_the_ids_of_others() {
    let matrix = npy("<f4", false, (2, 1), &floats(&[1.0, 2.0]));
    let files =
        [("a.npy", &matrix[..]), ("b.csv", b"3\n"), ("c.csv", b"id,vector\n20,4\n"), ("d.npy", &matrix)];
    let outcome = read_all(&files, ReadOptions::default(), Plan { first_id: 10, ..Plan::default() }).clean();
    assert_eq!(ids(&outcome), json!([10, 11, 12, 20, 21, 22]));
    assert_eq!(
        outcome.batches.iter().map(|batch| batch.is_numbered).collect::<Vec<_>>(),
        [true, false, true]
    );

    let last =
        read_all(&files, ReadOptions::default(), Plan { first_id: u64::MAX.into(), ..Plan::default() });
    assert_eq!(ids(&last), json!([u64::MAX]));
    last.assert_fails(&["a.npy, row 2", "--first-id"]);
}

#[test]
fn a_later_id_does_not_replace_a_row_that_was_just_numbered() {
    let files = [("a.csv", &b"5\n6\n"[..]), ("b.csv", b"id,vector\n2,7\n1,8\n")];
    let outcome = read_all(&files, ReadOptions::default(), Plan::default());
    outcome.assert_fails(&["b.csv, row 2", "files with ids first"]);
    assert_eq!(ids(&outcome), json!([0, 1, 2]));
}

#[test]
fn going_on_from_the_end_of_any_batch_gives_the_rest() {
    let matrix = fbin(5, 1, &[1.0, f32::NAN, 3.0, 4.0, 5.0]);
    let files = [("a.fbin", &matrix[..]), ("b.jsonl", b"[6]\n[]\n[8]\n[9]\n")];
    let from = |Position { rows, next_id }| {
        let plan = Plan {
            skip_bad: true,
            skip_rows: rows,
            first_id: next_id,
            batch_rows_max: Some(2),
            ..Plan::default()
        };
        read_all(&files, ReadOptions::default(), plan)
    };
    let whole = from(Position::default());
    assert_eq!(ids(&whole), json!([0, 2, 3, 4, 5, 7, 8]));
    let mut done = 0;
    for batch in &whole.batches {
        done += batch.points.len();
        assert_eq!(from(batch.end).points(), whole.points()[done..]);
    }
}

#[test]
fn a_later_file_with_a_bad_header_is_found_before_any_row() {
    let outcome = read_all(
        &[("a.csv", b"1,2\n"), ("b.npy", b"\x93NUMPY\x01")],
        ReadOptions::default(),
        Plan::default(),
    );
    outcome.assert_fails(&["b.npy", "cut short"]);
    assert!(outcome.batches.is_empty());
}

#[test]
fn rows_that_straddle_reads_come_whole() {
    let rows = 0..9_000_u32;
    let lines: String = rows
        .clone()
        .map(|n| format!("{{\"vector\":[{n}],\"t\":\"é{}\"}}\r\n", "x".repeat(n as usize % 97)))
        .collect();
    let wide: Vec<u8> = format!("\u{feff}{lines}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let outcome = read_all(&[("a.jsonl", &wide)], ReadOptions::default(), Plan::default()).clean();
    let expected = rows.map(|n| json!([n, [n as f32], {"t": format!("é{}", "x".repeat(n as usize % 97))}]));
    assert_eq!(outcome.rows(), expected.collect::<serde_json::Value>());
}

#[test]
fn the_rows_of_large_record_batches_keep_their_order() {
    let column: arrow_array::ArrayRef =
        std::sync::Arc::new(arrow_array::Int32Array::from_iter_values(0..2500));
    let batch =
        arrow_array::RecordBatch::try_from_iter([("id", column.clone()), ("vector", column)]).unwrap();
    let mut writer = arrow_ipc::writer::StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    [batch.slice(0, 2100), batch.slice(2100, 400)].iter().for_each(|part| writer.write(part).unwrap());
    let outcome = read_all(&[("a", &writer.into_inner().unwrap())], ReadOptions::default(), Plan::default());
    assert_eq!(
        outcome.clean().rows(),
        (0..2500).map(|n| json!([n, [n as f32], {}])).collect::<serde_json::Value>()
    );
}
