//! Finds a file's format, and opens its reader.

use std::sync::Arc;

use truenear_core::{Schema, npy};

use crate::context::Context;
use crate::record::Rows;
use crate::source::Source;
use crate::table::Table;
use crate::threads::Task;
use crate::window::Window;
use crate::{FileFault, Format, arrays, columnar, json, matrix};

pub enum Opened {
    /// With the fields that the file says a collection of it should have.
    Rows(Rows, Option<Schema>),
    /// Its types must be inferred before it is read.
    Table(Box<Table>),
}

const MAGICS: &[(&[u8], Format)] = &[
    (npy::MAGIC, Format::Npy),
    // A page header follows, which tells it from a column named `PAR1`.
    (b"PAR1\x15", Format::Parquet),
    (b"ARROW1\0", Format::Arrow),
    (b"\xff\xff\xff\xff", Format::Arrow),
    (b"PK\x03\x04", Format::Npz),
    (b"\x89HDF", Format::Hdf5),
];

/// Formats that are not read, by their first bytes, each with a description and advice.
const UNSUPPORTED: &[(&[u8], &str, &str)] = &[
    (b"\xd0\xcf\x11\xe0", "an Excel workbook", "save it as CSV"),
    (b"\x80\x04\x95", "a Python pickle", "save it as .npy or Parquet"),
    (b"\x80\x05\x95", "a Python pickle", "save it as .npy or Parquet"),
    (b"\xfd7zXZ", "compressed with xz", "unpack it, or use gzip or zstd"),
    (b"BZh91AY", "compressed with bzip2", "unpack it, or use gzip or zstd"),
    (b"PARE\x15", "encrypted Parquet", "save it unencrypted"),
    (b"version https://git-lfs", "a Git LFS pointer", "fetch the file with `git lfs pull`"),
];

/// The option decides the format; failing that the first bytes do, then the name, then the text.
pub fn open(source: Source, name: &str, context: Arc<Context>) -> Result<Opened, FileFault> {
    if let Some(&(_, kind, advice)) = UNSUPPORTED.iter().find(|(magic, ..)| source.start.starts_with(magic)) {
        return Err(FileFault::Unsupported { kind, advice });
    }
    let by_magic =
        MAGICS.iter().find(|(magic, _)| source.start.starts_with(magic)).map(|(_, format)| *format);
    let format = match (context.options.format, Format::of_name(name)) {
        // These begin with a count, which may look like anything.
        (None, by_name @ Some(Format::Bin(_))) if by_magic == Some(Format::Arrow) => by_name,
        (given, by_name) => given.or(by_magic).or(by_name),
    };
    let opening = Task::start(move || {
        let (rows, schema) = match format {
            Some(Format::Npy) => (matrix::rows(matrix::npy(source)?, context), None),
            Some(Format::Bin(dtype)) => (matrix::rows(matrix::bin(source, dtype)?, context), None),
            Some(Format::Vecs(dtype)) => (matrix::vecs(source, dtype, context)?, None),
            Some(Format::Npz) => arrays::rows(arrays::Npz::open(source)?, &context)?,
            Some(Format::Safetensors) => arrays::rows(arrays::Tensors::open(source)?, &context)?,
            Some(Format::Hdf5) => arrays::rows(arrays::Hdf5::open(source)?, &context)?,
            Some(Format::Parquet) => columnar::parquet(source.into_seekable()?, &context)?,
            Some(Format::Arrow) => (columnar::arrow(source, &context)?, None),
            None | Some(Format::Json | Format::Csv | Format::Tsv) => {
                return open_text(source, format, context);
            }
        };
        Ok(Opened::Rows(rows, schema))
    });
    opening.finish()
}

fn open_text(source: Source, format: Option<Format>, context: Arc<Context>) -> Result<Opened, FileFault> {
    let window = Window::open(source.into_stream(0), context.options.encoding)?;
    let start = &window.bytes()[..window.bytes().len().min(1024)];
    let is_control = |byte: &&u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    if start.iter().filter(is_control).count() > 8.max(start.len() / 16) {
        let advice = "name its format with --format, or its encoding as in --encoding utf-16le";
        return Err(FileFault::Unsupported { kind: "neither UTF-8 text nor a known binary format", advice });
    }
    if format.map_or_else(|| json::begins_json(start), |format| format == Format::Json) {
        return Ok(Opened::Rows(json::rows(window, context), None));
    }
    let table = Table::open(window, format == Some(Format::Tsv), &context)?;
    Ok(table.map_or(Opened::Rows(Box::new(std::iter::empty()), None), |table| Opened::Table(table.into())))
}
