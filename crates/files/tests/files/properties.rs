//! Seeded round trips through every format, and what damage does to each.

use std::collections::BTreeMap;
use std::io::{Read, Seek};

use rand::prelude::*;
use serde_json::{Value, json};
use truenear_core::{BatchBuilder, DenseField, Hits, Ids, Metric, PointId, Points, Schema, Storage};
use truenear_files::Plan;
use truenear_files::write::{
    HitWriter, IdKind, JsonHits, JsonPoints, NpyPoints, ParquetHits, ParquetPoints, PayloadColumns,
    PointWriter,
};

use crate::fixture::{
    Point, fbin, floats, fvecs, gzip, listed, npy, options, read, read_paths, read_skipping, read_with,
};

const SEEDS: u64 = 40;

fn component(rng: &mut StdRng) -> f32 {
    let edges = [0.0, -0.0, f32::MAX, f32::MIN_POSITIVE, 1e-45, 7.038531e-26];
    match f32::from_bits(rng.random()) {
        any if any.is_finite() && rng.random_bool(0.8) => any,
        _ => *edges.choose(rng).unwrap(),
    }
}

fn vector(rng: &mut StdRng, dimension: usize) -> Vec<f32> {
    (0..dimension).map(|_| component(rng)).collect()
}

fn text(rng: &mut StdRng) -> String {
    let pieces =
        ["0", "1", "a", "é", "😀", "\"", ",", ";", "\t", "\n", "\r\n", "\\", " ", "[", "{", "NaN", "#", "\0"];
    (0..rng.random_range(1..6)).map(|_| *pieces.choose(rng).unwrap()).collect()
}

fn value(rng: &mut StdRng, depth: u32) -> String {
    match rng.random_range(0..if depth < 3 { 6 } else { 4 }) {
        0 => rng.random::<u64>().to_string(),
        1 => ["null", "true", "1.10", "-0.0", "1E+2", "123456789012345678901234567890"]
            .choose(rng)
            .unwrap()
            .to_string(),
        2 | 3 => json!(text(rng)).to_string(),
        4 => format!(
            "[{}]",
            (0..rng.random_range(0..3)).map(|_| value(rng, depth + 1)).collect::<Vec<_>>().join(",")
        ),
        _ => object(rng, depth + 1),
    }
}

/// Its keys are those that a file's own columns have.
fn object(rng: &mut StdRng, depth: u32) -> String {
    let keys = ["id", "vector", "vectors", "payload", "Embedding", "v0", "v1", ""];
    let count = rng.random_range(0..4);
    let keys: Vec<_> = keys.sample(rng, count).collect();
    format!(
        "{{{}}}",
        keys.iter().map(|key| format!("\"{key}\":{}", value(rng, depth))).collect::<Vec<_>>().join(",")
    )
}

fn collection(rng: &mut StdRng, count: usize) -> (Schema, IdKind, Points) {
    let names: &[&str] = [&[""][..], &[""], &["", "image"], &["a.b", "vector"], &[]].choose(rng).unwrap();
    let mut field = |name: &&str| {
        (name.to_string(), DenseField::new(rng.random_range(1..9), Metric::Cosine, Storage::F32))
    };
    let schema = Schema { dense: names.iter().map(&mut field).collect(), ..Schema::default() };
    let kind = *[IdKind::Integers, IdKind::Texts, IdKind::Mixed].choose(rng).unwrap();
    let mut builder = BatchBuilder::new("c", &schema);
    for at in 0..count {
        let is_text = kind == IdKind::Texts || (kind == IdKind::Mixed && rng.random());
        let id = if is_text {
            text(rng).as_str().into()
        } else {
            PointId::Int(rng.random::<u64>() >> rng.random_range(0..64))
        };
        // The last point has every field, and a named one may come no earlier.
        let mut vectors = Vec::new();
        for (name, field) in &schema.dense {
            if at + 1 == count || rng.random_bool(if name == "image" { 0.001 } else { 0.8 }) {
                vectors.push((name, vector(rng, field.dimension as usize)));
            }
        }
        builder
            .push(id, object(rng, 0).as_bytes(), vectors.iter().map(|(name, values)| (&***name, &**values)))
            .unwrap();
    }
    let batch = builder.finish();
    (
        schema,
        kind,
        Points {
            ids: batch.ids.into(),
            payloads: batch.payloads,
            vectors: batch.vectors,
            ..Points::default()
        },
    )
}

fn written<W: PointWriter>(points: &Points, open: impl FnOnce(std::fs::File) -> W) -> Vec<u8> {
    let (mut file, mut bytes) = (tempfile::tempfile().unwrap(), Vec::new());
    let mut writer = open(file.try_clone().unwrap());
    writer.write(points).unwrap();
    writer.finish().unwrap();
    file.rewind().unwrap();
    file.read_to_end(&mut bytes).unwrap();
    bytes
}

fn exports(schema: &Schema, kind: IdKind, points: &Points) -> [(&'static str, Vec<u8>); 2] {
    [
        ("a.jsonl", written(points, |file| JsonPoints::new(file, schema))),
        (
            "a.parquet",
            written(points, |file| {
                ParquetPoints::new(file, schema, kind, PayloadColumns::default()).unwrap()
            }),
        ),
    ]
}

#[test]
fn an_export_reads_back_exactly() {
    for seed in 0..SEEDS {
        let rng = &mut StdRng::seed_from_u64(seed);
        let count = rng.random_range(1..400);
        let (schema, kind, points) = collection(rng, count);
        for (name, file) in exports(&schema, kind, &points) {
            let outcome = read(name, file).clean();
            assert_eq!(outcome.points(), listed(&points), "seed {seed}, {name}");
            assert_eq!(outcome.schema.as_ref(), Some(&schema), "seed {seed}, {name}");
        }
    }
}

/// Numbers compare by their values.
fn same_json(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len()
                && a.iter().all(|(key, value)| b.get(key).is_some_and(|other| same_json(value, other)))
        }
        _ if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        _ => a == b,
    }
}

#[test]
fn an_export_with_columns_for_its_keys_reads_back_with_the_same_values() {
    for seed in 0..4 * SEEDS {
        let rng = &mut StdRng::seed_from_u64(seed);
        let count = rng.random_range(1..12);
        let (schema, kind, points) = collection(rng, count);
        // As if the last points were written after the keys were learnt.
        let (mut keys, known) = (PayloadColumns::default(), rng.random_range(0..=count));
        keys.add(&Points { payloads: points.payloads[..known].to_vec(), ..points.clone() });
        let file = written(&points, |file| ParquetPoints::new(file, &schema, kind, keys).unwrap());
        let found = read("a.parquet", file).clean().points();
        assert_eq!(found.len(), count);
        for (found, point) in found.iter().zip(listed(&points)) {
            let [a, b] = [found, &point].map(|it| serde_json::from_str(&it.payload).unwrap());
            assert!(
                same_json(&a, &b) && (&found.id, &found.vectors) == (&point.id, &point.vectors),
                "seed {seed}: {a}, {b}"
            );
        }
    }
}

#[test]
fn hits_read_back_as_they_were_written() {
    for seed in 0..SEEDS {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (_, kind, points) = collection(rng, 6);
        let (scores, split) = (vector(rng, 6), rng.random_range(0..=6));
        let queries =
            [0..split, split..6].map(|hits| truenear_core::Outcome { hits, ..Default::default() }).into();
        let hits = Hits { points, scores, queries };
        let ids = Ids::Int(vec![0, 1]);
        let folder = tempfile::tempdir().unwrap();
        let (path, mut lines) = (folder.path().join("a.parquet"), Vec::new());
        let mut table =
            ParquetHits::new(std::fs::File::create(&path).unwrap(), IdKind::Integers, kind, true).unwrap();
        table.write(&ids, &hits).and_then(|()| table.finish()).unwrap();
        JsonHits::new(&mut lines, true).write(&ids, &hits).unwrap();

        let each = listed(&hits.points).into_iter().zip(&hits.scores);
        let expected: Vec<_> = each
            .map(|(found, &score)| Point { payload: found.payload, ..point(found.id, &[score], json!({})) })
            .collect();
        let flags = options("vector=score skip=query skip=rank");
        assert_eq!(read_paths(&[path], flags, Plan::default()).clean().points(), expected, "seed {seed}");
        // A query with no hits has no rows to find.
        let lines = String::from_utf8(lines).unwrap();
        let lines: String =
            lines.split_inclusive('\n').filter(|line| !line.ends_with("\"hits\":[]}\n")).collect();
        assert_eq!(
            read_with("a.jsonl", lines, options("vector=score")).clean().points(),
            expected,
            "seed {seed}"
        );
    }
}

/// The same rows in each binary format.
fn matrices(rows: &[Vec<f32>]) -> Vec<(&'static str, Vec<u8>)> {
    let (shape, flat) = ((rows.len(), rows[0].len()), rows.concat());
    let by_column =
        (0..shape.1).flat_map(|column| rows.iter().flat_map(move |row| f64::from(row[column]).to_be_bytes()));
    let field = DenseField::new(shape.1 as u32, Metric::Cosine, Storage::F32);
    let matrix = truenear_core::Matrix::from_f32(field.dimension, flat.clone()).unwrap();
    let points =
        Points { vectors: vec![truenear_core::FieldVectors::for_all("", matrix)], ..Points::default() };
    vec![
        ("a.npy", written(&points, |file| NpyPoints::new(file, "", field).unwrap())),
        ("a.npy", npy(">f8", true, shape, &by_column.collect::<Vec<_>>())),
        ("a.npy.gz", gzip(npy("<f4", false, shape, &floats(&flat)))),
        ("a.fbin", fbin(shape.0 as u32, shape.1 as u32, &flat)),
        ("a.fvecs", fvecs(rows)),
    ]
}

fn bvecs(rows: &[Vec<u8>]) -> Vec<u8> {
    rows.iter().flat_map(|row| [&(row.len() as i32).to_le_bytes()[..], row].concat()).collect()
}

fn point(id: impl Into<PointId>, vector: &[f32], payload: Value) -> Point {
    let vectors = BTreeMap::from([(String::new(), vector.iter().map(|value| value.to_bits()).collect())]);
    Point { id: id.into(), vectors, payload: payload.to_string() }
}

fn numbered(rows: &[Vec<f32>]) -> Vec<Point> {
    (0_u64..).zip(rows).map(|(id, row)| point(id, row, json!({}))).collect()
}

fn some_rows(rng: &mut StdRng, rows_max: usize) -> Vec<Vec<f32>> {
    let dimension = rng.random_range(2..rows_max);
    (0..rng.random_range(1..rows_max)).map(|_| vector(rng, dimension)).collect()
}

#[test]
fn a_matrix_reads_back_exactly() {
    for seed in 0..SEEDS {
        let rows = some_rows(&mut StdRng::seed_from_u64(seed), 30);
        for (name, file) in matrices(&rows) {
            assert_eq!(read(name, file).clean().points(), numbered(&rows), "seed {seed}, {name}");
        }
        let bytes: Vec<Vec<u8>> =
            rows.iter().map(|row| row.iter().map(|value| value.to_bits() as u8).collect()).collect();
        let widened: Vec<Vec<f32>> =
            bytes.iter().map(|row| row.iter().map(|&byte| byte.into()).collect()).collect();
        assert_eq!(read("a.bvecs", bvecs(&bytes)).clean().points(), numbered(&widened), "seed {seed}");
    }
}

/// A table in a dialect drawn at random, and its points.
fn table(rng: &mut StdRng, rows: &[Vec<f32>]) -> (String, Vec<Point>) {
    let (delimiter, line_end) =
        (*[",", ";", "\t"].choose(rng).unwrap(), *["\n", "\r\n", "\r"].choose(rng).unwrap());
    let (open, between, close) =
        *[("[", ", ", "]"), ("{", ",", "}"), ("", " ", ""), ("[ ", "\n  ", "]")].choose(rng).unwrap();
    let (is_spread, has_exponents) = (rng.random::<bool>(), rng.random::<bool>());
    let mark = if delimiter == ";" && (is_spread || !between.contains(',')) { "," } else { "." };
    let number = |value: &f32| {
        if has_exponents { format!("{value:E}") } else { format!("{value:?}") }.replace('.', mark)
    };
    let names = (0..rows[0].len()).map(|at| format!("v{at}")).collect::<Vec<_>>().join(delimiter);
    let mut file = ["id", if is_spread { &names } else { "vector" }, "note"].join(delimiter) + line_end;
    let mut points = Vec::new();
    for row in rows {
        let (id, note, values) =
            (rng.random::<u64>(), format!("x{}", text(rng)), row.iter().map(number).collect::<Vec<_>>());
        let vector = if is_spread {
            values.join(delimiter)
        } else {
            format!("\"{open}{}{close}\"", values.join(between))
        };
        file += &([id.to_string(), vector, format!("\"{}\"", note.replace('"', "\"\""))].join(delimiter)
            + line_end);
        points.push(point(id, row, json!({"note": note})));
    }
    (file, points)
}

fn json_array(rows: &[Vec<f32>]) -> Vec<u8> {
    let row = |row: &Vec<f32>| format!("{{\"embedding\":{}}}", serde_json::to_string(row).unwrap());
    format!("[{}]", rows.iter().map(row).collect::<Vec<_>>().join(",")).into()
}

#[test]
fn a_table_and_an_array_read_back_exactly() {
    for seed in 0..4 * SEEDS {
        let rng = &mut StdRng::seed_from_u64(seed);
        let rows = some_rows(rng, 12);
        let (file, points) = table(rng, &rows);
        assert_eq!(read("a.csv", &file).clean().points(), points, "seed {seed}:\n{file}");
        assert_eq!(read("a.json", json_array(&rows)).clean().points(), numbered(&rows), "seed {seed}");
    }
}

fn one_of_each(rng: &mut StdRng) -> Vec<(&'static str, Vec<u8>)> {
    let rows = some_rows(rng, 5);
    let (schema, kind, points) = collection(rng, 3);
    let (table, _) = table(rng, &rows);
    let mut files = matrices(&rows);
    files.extend(exports(&schema, kind, &points));
    files.extend([("a.csv.gz", gzip(&table)), ("a.csv", table.into()), ("a.json", json_array(&rows))]);
    files.push(("a.bvecs", bvecs(&[vec![1, 2, 3], vec![4, 5, 6]])));
    files
}

#[test]
fn a_cut_file_gives_an_error_unless_it_ends_with_a_row_and_never_a_changed_point() {
    let rng = &mut StdRng::seed_from_u64(0);
    for (name, file) in one_of_each(rng) {
        let whole = read(name, &file).clean().points();
        let has_no_end_mark = ["a.fvecs", "a.bvecs", "a.jsonl", "a.csv"].contains(&name);
        let mut clean_cuts = 0;
        for length in 1..file.len() {
            let outcome = read(name, &file[..length]);
            let points = outcome.points();
            // A table that is cut just before its last cell has a null there.
            let last = points.len().saturating_sub(usize::from(name == "a.csv"));
            assert_eq!(points[..last], whole[..last], "{name} cut at {length}");
            assert!(outcome.error.is_some() || has_no_end_mark, "{name} cut at {length}");
            clean_cuts += usize::from(outcome.error.is_none());
        }
        assert!(name == "a.csv" || clean_cuts < 2 * whole.len(), "{name}");
    }
}

#[test]
fn a_corrupted_file_never_panics_and_a_compressed_one_is_never_misread() {
    let mut refusals = BTreeMap::<_, usize>::new();
    for seed in 0..6 {
        let rng = &mut StdRng::seed_from_u64(seed);
        for (name, file) in one_of_each(rng) {
            let whole = read(name, &file).points();
            for _ in 0..if name == "a.parquet" { 500 } else { 40 } {
                let mut damaged = file.clone();
                for _ in 0..rng.random_range(1..4) {
                    let at = rng.random_range(0..damaged.len());
                    match rng.random_range(0..8) {
                        0 => drop(damaged.remove(at)),
                        1 => damaged[at..].iter_mut().take(5).for_each(|byte| *byte = 0xff),
                        _ => damaged[at] = rng.random(),
                    }
                }
                let outcome = read_skipping(name, &damaged);
                let is_refused = outcome.error.is_some() || !outcome.skipped.is_empty();
                *refusals.entry(name).or_default() += usize::from(is_refused);
                assert!(
                    is_refused || !name.ends_with(".gz") || outcome.points() == whole,
                    "seed {seed}, {name}"
                );
            }
        }
    }
    assert!(refusals.values().all(|&count| count > 10), "{refusals:?}");
}

#[test]
fn damage_to_what_a_library_reads_gives_an_error_or_rows() {
    let rng = &mut StdRng::seed_from_u64(0);
    for name in ["polars.arrow", "columns.npz", "columns.h5", "f16.safetensors", "spark-variant.parquet"] {
        let file = std::fs::read(format!("{}/tests/cases/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert!(read_skipping(name, &file[..file.len() - 9]).error.is_some(), "{name}");
        for _ in 0..200 {
            let mut damaged = file.clone();
            (0..3).for_each(|_| *damaged.choose_mut(rng).unwrap() = rng.random());
            let outcome = read_skipping(name, damaged);
            assert!(outcome.error.is_some() || outcome.points().len() <= 3, "{name}");
        }
    }
}
