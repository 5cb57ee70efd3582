//! Reads files made on the spot, and makes those of the binary formats.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use serde_json::{Value, json};
use truenear_core::{PointId, Points, Schema};
use truenear_files::{Batch, Batches, Event, Input, Plan, ReadError, ReadOptions};

/// Vectors are by field, as their bits.
#[derive(Debug, Clone, PartialEq)]
pub struct Point {
    pub id: PointId,
    pub vectors: BTreeMap<String, Vec<u32>>,
    pub payload: String,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub batches: Vec<Batch>,
    pub schema: Option<Schema>,
    pub skipped: Vec<String>,
    pub notes: Vec<String>,
    pub error: Option<String>,
    /// Whether skipping bad rows would be advised for the error.
    pub is_skippable: bool,
}

pub fn listed(points: &Points) -> Vec<Point> {
    let point = |(at, id)| {
        let bits = |vector: truenear_core::Matrix| vector.to_f32().into_iter().map(f32::to_bits).collect();
        let vectors = points.vectors_of(at).map(|(field, vector)| (field.to_owned(), bits(vector))).collect();
        let payload = points.payloads.get(at).cloned().unwrap_or_default();
        Point { id, vectors, payload: str::from_utf8(payload.json()).unwrap().to_owned() }
    };
    points.ids.iter().enumerate().map(point).collect()
}

impl Outcome {
    pub fn points(&self) -> Vec<Point> {
        self.batches.iter().flat_map(|batch| listed(&batch.points)).collect()
    }

    /// `[id, vector, payload]` for each point.
    pub fn rows(&self) -> Value {
        let row = |Point { id, vectors, payload }| {
            let vector: Vec<f32> = vectors[""].iter().copied().map(f32::from_bits).collect();
            json!([id, vector, serde_json::from_str::<Value>(&payload).unwrap()])
        };
        self.points().into_iter().map(row).collect()
    }

    #[track_caller]
    pub fn clean(self) -> Self {
        assert_eq!((&self.error, &self.skipped), (&None, &Vec::new()));
        self
    }

    #[track_caller]
    pub fn assert_fails(&self, words: &[&str]) {
        let error = self.error.as_deref().unwrap_or_else(|| panic!("no error, but {:?}", self.points()));
        assert!(words.iter().all(|word| error.contains(word)), "{error:?} lacks one of {words:?}");
    }
}

pub fn read(name: &str, bytes: impl AsRef<[u8]>) -> Outcome {
    read_with(name, bytes, ReadOptions::default())
}

pub fn read_with(name: &str, bytes: impl AsRef<[u8]>, options: ReadOptions) -> Outcome {
    read_all(&[(name, bytes.as_ref())], options, Plan::default())
}

pub fn read_skipping(name: &str, bytes: impl AsRef<[u8]>) -> Outcome {
    read_all(&[(name, bytes.as_ref())], ReadOptions::default(), Plan { skip_bad: true, ..Plan::default() })
}

pub fn read_all(files: &[(&str, &[u8])], options: ReadOptions, plan: Plan) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    let paths: Vec<_> = files.iter().map(|(name, _)| folder.path().join(name)).collect();
    paths.iter().zip(files).for_each(|(path, (_, bytes))| std::fs::write(path, bytes).unwrap());
    read_paths(&paths, options, plan)
}

/// Reads short flags, such as `id=key skip=a escapes`.
pub fn options(flags: &str) -> ReadOptions {
    let mut options = ReadOptions::default();
    for flag in flags.split_whitespace() {
        match flag.split_once('=').unwrap_or((flag, "")) {
            ("id", column) => options.id_column = Some(column.into()),
            ("vector", column) => options.vector_column = Some(column.into()),
            ("bytes", dtype) => options.vector_bytes = Some(dtype.parse().unwrap()),
            ("text", column) => options.text_columns.push(column.into()),
            ("json", column) => options.json_columns.push(column.into()),
            ("skip", column) => options.skip_columns.push(column.into()),
            ("escapes", _) => options.backslash_escapes = true,
            _ => panic!("{flag} is no flag"),
        }
    }
    options
}

pub fn read_paths(paths: &[PathBuf], options: ReadOptions, plan: Plan) -> Outcome {
    let mut outcome = Outcome::default();
    let input = match Input::open(paths, options) {
        Ok(input) => input,
        Err(error) => return Outcome { error: Some(error.to_string()), ..outcome },
    };
    for event in Batches::new(input, plan) {
        match event {
            Ok(Event::Schema(schema)) => outcome.schema = Some(schema),
            Ok(Event::Batch(batch)) => outcome.batches.push(batch),
            Ok(Event::Skipped(row)) => outcome.skipped.push(row.to_string()),
            Ok(Event::Note(note)) => outcome.notes.push(note),
            Err(error) => {
                outcome.is_skippable = matches!(error, ReadError::Row(_));
                outcome.error = Some(error.to_string());
            }
        }
    }
    outcome
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn npy(descr: &str, fortran: bool, (rows, dimension): (usize, usize), data: &[u8]) -> Vec<u8> {
    let order = if fortran { "True" } else { "False" };
    let header =
        format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({rows}, {dimension}), }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

pub fn floats(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

pub fn fvecs(rows: &[Vec<f32>]) -> Vec<u8> {
    rows.iter().flat_map(|row| [(row.len() as i32).to_le_bytes().to_vec(), floats(row)].concat()).collect()
}

pub fn fbin(rows: u32, dimension: u32, values: &[f32]) -> Vec<u8> {
    [&rows.to_le_bytes()[..], &dimension.to_le_bytes(), &floats(values)].concat()
}
