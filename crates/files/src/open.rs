//! Finds a file's format, and opens its reader.

use std::path::Path;

use truenear_core::npy;

use crate::reader::Reader;
use crate::source::{Progress, Source};
use crate::window::Window;
use crate::{FileFault, Format, ReadOptions, json, matrix, parquet, table, vecs};

pub enum Opened {
    Ready(Box<dyn Reader>),
    /// Its types must be inferred before it is read.
    Table(Box<table::Table>),
}

/// Formats that are not read, by their first bytes, each with a description and advice.
const UNSUPPORTED: &[(&[u8], &str, &str)] = &[
    (b"PK\x03\x04", "a zip archive, as .npz, .xlsx and .pt files are", "save it as .npy, Parquet or CSV"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook", "save it as CSV"),
    (b"ARROW1", "an Arrow or Feather file", "save it as Parquet"),
    (b"\xff\xff\xff\xff", "an Arrow stream", "save it as Parquet"),
    (b"\x89HDF", "an HDF5 file", "save the array as .npy"),
    (b"\x80\x04\x95", "a Python pickle", "save it as .npy or Parquet"),
    (b"\x80\x05\x95", "a Python pickle", "save it as .npy or Parquet"),
    (b"\xfd7zXZ", "compressed with xz", "unpack it, or use gzip or zstd"),
    (b"BZh91AY", "compressed with bzip2", "unpack it, or use gzip or zstd"),
    (b"PARE\x15", "encrypted Parquet", "save it unencrypted"),
    (b"version https://git-lfs", "a Git LFS pointer", "fetch the file with `git lfs pull`"),
];

/// The option decides the format; failing that the first bytes do, then the name, then the text.
pub fn open(path: &Path, options: &ReadOptions, progress: &Progress) -> Result<Opened, FileFault> {
    if path.is_dir() {
        return Err(FileFault::Unsupported { kind: "a folder", advice: "name the files in it" });
    }
    let source = Source::open(path, progress)?;
    let format = options.format.or(format_by_magic(source.start())).or(Format::of_name(path));
    let is_binary = !matches!(format, None | Some(Format::Json | Format::Csv | Format::Tsv));
    let unsupported = UNSUPPORTED.iter().find(|(magic, ..)| source.start().starts_with(magic));
    if let Some(&(_, kind, advice)) = unsupported.filter(|(magic, ..)| !is_binary || magic[0] != 0xff) {
        return Err(FileFault::Unsupported { kind, advice });
    }
    Ok(Opened::Ready(match format {
        Some(Format::Npy) => matrix::open_npy(source)?,
        Some(Format::Fbin) => matrix::open_fbin(source)?,
        Some(Format::Fvecs) => Box::new(vecs::Vecs::open(source, "<f4")?),
        Some(Format::Bvecs) => Box::new(vecs::Vecs::open(source, "|u1")?),
        Some(Format::Parquet) => Box::new(parquet::Parquet::open(source, path, options)?),
        text => return open_text(Window::open(source, options.encoding)?, text, options),
    }))
}

fn format_by_magic(start: &[u8]) -> Option<Format> {
    // Parquet's magic is followed by a page header, which tells it from a column named `PAR1`.
    let magics = [(npy::MAGIC, Format::Npy), (b"PAR1\x15", Format::Parquet)];
    magics.into_iter().find(|(magic, _)| start.starts_with(magic)).map(|(_, format)| format)
}

fn open_text(mut window: Window, format: Option<Format>, options: &ReadOptions) -> Result<Opened, FileFault> {
    window.widen()?;
    let start = &window.bytes()[..window.bytes().len().min(1024)];
    let is_control = |byte: &&u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    if start.iter().filter(is_control).count() > 8.max(start.len() / 16) {
        let advice = "if it is .fvecs, .bvecs or .fbin under another name, say so with --format";
        return Err(FileFault::Unsupported { kind: "neither text nor a known binary format", advice });
    }
    Ok(match format {
        Some(Format::Json) => Opened::Ready(Box::new(json::Json::new(window, options))),
        None if json::begins_json(start) => Opened::Ready(Box::new(json::Json::new(window, options))),
        _ => Opened::Table(Box::new(table::Table::open(window, format == Some(Format::Tsv), options)?)),
    })
}
