//! What a caller may say about its files, where they do not say it themselves.

use std::path::Path;
use std::str::FromStr;

#[derive(Debug, Clone, Default)]
pub struct ReadOptions {
    pub format: Option<Format>,
    pub id_column: Option<String>,
    /// A name, the prefix of numbered columns, or `FIRST..LAST`.
    pub vector_column: Option<String>,
    /// Columns whose numbers are kept as text.
    pub text_columns: Vec<String>,
    /// Columns that stay out of the payload.
    pub skip_columns: Vec<String>,
    /// The field that takes the vector column.
    pub field: String,
    pub encoding: Option<Encoding>,
    pub delimiter: Option<u8>,
    pub no_header: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Npy,
    Fvecs,
    Bvecs,
    Fbin,
    Parquet,
    Json,
    Csv,
    Tsv,
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "npy" => Self::Npy,
            "fvecs" => Self::Fvecs,
            "bvecs" => Self::Bvecs,
            "fbin" => Self::Fbin,
            "parquet" => Self::Parquet,
            "json" | "jsonl" | "ndjson" => Self::Json,
            "csv" => Self::Csv,
            "tsv" => Self::Tsv,
            _ => return Err("expected npy, fvecs, bvecs, fbin, parquet, json, jsonl, csv or tsv"),
        })
    }
}

impl Format {
    /// By the name's extension, under any that stands for compression.
    pub(crate) fn of_name(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        let (_, extensions) = name.split_once('.')?;
        extensions.rsplit('.').find(|extension| !["gz", "gzip", "zst"].contains(extension))?.parse().ok()
    }
}

/// A text encoding, known by one of its usual labels.
#[derive(Debug, Clone, Copy)]
pub struct Encoding(pub(crate) &'static encoding_rs::Encoding);

impl FromStr for Encoding {
    type Err = &'static str;

    fn from_str(label: &str) -> Result<Self, Self::Err> {
        // Python's names for some of them.
        let label = match label.to_ascii_lowercase().as_str() {
            "latin-1" => "latin1",
            "cp932" => "shift_jis",
            "cp936" => "gbk",
            "cp949" => "euc-kr",
            "cp950" => "big5",
            _ => label,
        };
        let found = encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
        found.map(Self).ok_or("expected an encoding such as utf-8, utf-16le, windows-1252, shift_jis or gbk")
    }
}
