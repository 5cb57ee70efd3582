//! How to read a file, for `import` and `search` alike.

use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::de::value::{Error, StrDeserializer};
use truenear_files::{Dtype, Encoding, Format, Input, ReadOptions};

#[derive(clap::Args)]
#[command(next_help_heading = "Reading")]
pub struct ReadArgs {
    /// The column of ids. Any column may be a path, such as a.b[0].c [default: `id`, in any letter case]
    #[arg(long, value_name = "COLUMN")]
    id_column: Option<String>,
    /// The column of vectors, the stem of numbered columns, or FIRST..LAST [default: `vector` or `embedding`]
    #[arg(long, value_name = "COLUMN")]
    vector_column: Option<String>,
    /// The vector is binary, Base64 or a list of bytes, of little-endian f32, f16, bf16, f64, u8 or i8
    #[arg(long, value_name = "TYPE")]
    vector_bytes: Option<Dtype>,
    /// Parse this column's text as JSON. Repeatable
    #[arg(long, value_name = "COLUMN")]
    json_column: Vec<String>,
    /// Keep this column's numbers or JSON as text. Repeatable
    #[arg(long, value_name = "COLUMN")]
    text_column: Vec<String>,
    /// Leave this column out. Repeatable
    #[arg(long, value_name = "COLUMN")]
    skip_column: Vec<String>,
    /// Count bad rows and go on, rather than stop at the first
    #[arg(long)]
    pub skip_bad: bool,
    /// A format's usual ending, such as npy, fvecs, parquet, jsonl or csv [default: by the file's content and name]
    #[arg(long)]
    format: Option<Format>,
    /// The encoding of text that is not UTF-8 and has no byte-order mark, such as windows-1252
    #[arg(long)]
    encoding: Option<Encoding>,
    /// What separates a table's cells: one character, or `tab` [default: found from its first rows]
    #[arg(long, value_name = "CHARACTER", value_parser = parse_delimiter)]
    delimiter: Option<u8>,
    /// The table has no header. Its columns are column_1, column_2 and so on
    #[arg(long)]
    no_header: bool,
    /// The table has backslash escapes, as Spark's CSV and PostgreSQL's text format do
    #[arg(long)]
    backslash_escapes: bool,
}

impl ReadArgs {
    /// `field` takes the vector column.
    pub async fn open(&self, paths: &[PathBuf], field: &str, are_queries: bool) -> anyhow::Result<Input> {
        let options = ReadOptions {
            are_queries,
            vector_bytes: self.vector_bytes,
            json_columns: self.json_column.clone(),
            backslash_escapes: self.backslash_escapes,
            format: self.format,
            id_column: self.id_column.clone(),
            vector_column: self.vector_column.clone(),
            text_columns: self.text_column.clone(),
            skip_columns: self.skip_column.clone(),
            field: field.to_owned(),
            encoding: self.encoding,
            delimiter: self.delimiter,
            no_header: self.no_header,
        };
        let paths = paths.to_vec();
        Ok(tokio::task::spawn_blocking(move || Input::open(&paths, options)).await??)
    }
}

fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("expected one ASCII character other than a quote or a line end, or `tab`"),
    }
}

/// Reads a metric or a storage as the API spells it.
pub fn parse_word<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    T::deserialize(StrDeserializer::new(&text.to_ascii_lowercase()))
}

/// The reverse of [`parse_word`].
pub fn word(value: impl serde::Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}
