//! What a caller may say about its files, where they do not say it themselves.

use std::str::FromStr;

use bytes::Bytes;
use half::bf16;
use truenear_core::Matrix;
use truenear_core::npy::Element;

/// Each column may also be a path into one, such as `a.b[0].c`.
#[derive(Debug, Clone, Default)]
pub struct ReadOptions {
    pub format: Option<Format>,
    pub id_column: Option<String>,
    /// A name, the prefix of numbered columns, or `FIRST..LAST`.
    pub vector_column: Option<String>,
    /// What the vectors hold, if they are binary, Base64 or lists of bytes.
    pub vector_bytes: Option<Dtype>,
    /// Columns whose numbers and JSON text are kept as text.
    pub text_columns: Vec<String>,
    /// Columns whose text is parsed as JSON.
    pub json_columns: Vec<String>,
    /// Columns that stay out of the payload.
    pub skip_columns: Vec<String>,
    /// The field that takes the vector column.
    pub field: String,
    /// Whether the rows are queries, which ann-benchmarks' files keep apart from the points.
    pub are_queries: bool,
    pub encoding: Option<Encoding>,
    pub delimiter: Option<u8>,
    pub no_header: bool,
    pub backslash_escapes: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Npy,
    Npz,
    Safetensors,
    Hdf5,
    /// Each row begins with its dimension.
    Vecs(Dtype),
    /// The file begins with its rows and their dimension.
    Bin(Dtype),
    Parquet,
    Arrow,
    Json,
    Csv,
    Tsv,
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "npy" => Self::Npy,
            "npz" => Self::Npz,
            "safetensors" => Self::Safetensors,
            "hdf5" | "h5" => Self::Hdf5,
            "fvecs" => Self::Vecs("f32".parse()?),
            "bvecs" => Self::Vecs("u8".parse()?),
            "fbin" => Self::Bin("f32".parse()?),
            name @ ("u8bin" | "i8bin" | "f16bin") => Self::Bin(name.trim_end_matches("bin").parse()?),
            "parquet" | "parq" | "pq" => Self::Parquet,
            "arrow" | "arrows" | "feather" | "ipc" => Self::Arrow,
            "json" | "jsonl" | "ndjson" => Self::Json,
            "csv" | "vec" | "emb" => Self::Csv,
            "tsv" => Self::Tsv,
            _ => return Err("expected a format's usual ending, such as npy, fvecs, parquet, jsonl or csv"),
        })
    }
}

impl Format {
    /// By the name's extension, under any that stands for compression.
    pub(crate) fn of_name(path: &str) -> Option<Self> {
        let name = path.rsplit('/').next()?.to_ascii_lowercase();
        let (_, extensions) = name.split_once('.')?;
        extensions.rsplit('.').find(|extension| !["gz", "gzip", "zst"].contains(extension))?.parse().ok()
    }
}

/// The type of packed numbers: one of NumPy's, or bfloat16, which NumPy lacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Dtype {
    pub(crate) element: Element,
    pub(crate) is_bf16: bool,
}

impl FromStr for Dtype {
    type Err = &'static str;

    /// A little-endian type, by its kind and its bits.
    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let name = name.to_ascii_lowercase();
        let split = if name == "bf16" { Some(("f", "16")) } else { name.split_at_checked(1) };
        let element = split.and_then(|(kind, bits)| {
            let bits = bits.parse::<u8>().ok().filter(|bits| bits.is_multiple_of(8))?;
            Element::parse(&format!("<{kind}{}", bits / 8)).ok()
        });
        Ok(Self {
            element: element.ok_or("expected f32, f16, bf16, f64, u8 or i8")?,
            is_bf16: name == "bf16",
        })
    }
}

impl Dtype {
    /// `None` unless `data` holds whole rows.
    pub(crate) fn matrix(self, dimension: u32, data: Bytes) -> Option<Matrix> {
        let matrix = self.element.matrix(dimension, data)?;
        if !self.is_bf16 {
            return Some(matrix);
        }
        let values = matrix.bytes().as_chunks().0.iter().map(|&bytes| bf16::from_le_bytes(bytes).to_f32());
        Matrix::from_f32(dimension, values.collect())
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
