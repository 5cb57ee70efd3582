//! What can be wrong with a file, and with one of its rows.

use std::sync::Arc;
use std::{fmt, io};

use truenear_core::limits::{DIMENSION_MAX, ID_BYTES_MAX};
use truenear_core::npy::NpyError;
use truenear_core::{ComponentFault, DEFAULT_FIELD, PayloadFault, Quoted};

/// A file that cannot be read any further.
#[derive(Debug, thiserror::Error)]
#[error("{file}: {fault}")]
pub struct FileError {
    pub file: Arc<str>,
    pub fault: FileFault,
}

#[derive(Debug, thiserror::Error)]
pub enum FileFault {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Npy(#[from] NpyError),
    #[error(transparent)]
    Layout(#[from] LayoutFault),
    #[error("it is {kind}; {advice}")]
    Unsupported { kind: &'static str, advice: &'static str },
    #[error("it is cut short within {0}")]
    CutShort(&'static str),
    #[error("it holds more than the {0} rows that its header promises")]
    Surplus(u64),
    #[error("it ends within row {row}, and its header promises {promised} rows")]
    EndsEarly { row: u64, promised: u64 },
    #[error("row {row} claims {claimed} values, where 1 to {most} are possible; the file is damaged")]
    Dimension { row: u64, claimed: i64, most: u32 },
    #[error("line {0} {1}")]
    Text(u64, &'static str),
    /// What a format's library said of it.
    #[error("it is damaged, or of a kind that is not read: {0}")]
    Damaged(String),
    #[error("column {} has the type {}; leave it out with --skip-column", Quoted(.0), Quoted(.1))]
    ColumnType(String, String),
    #[error(
        "its footer gives pandas' index {} for another number of rows than it holds; save the index as a column, \
         or leave it out with --skip-column", Quoted(.0)
    )]
    StaleIndex(String),
}

impl FileFault {
    pub(crate) fn damaged(error: impl ToString) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// Column names that do not say where the ids and vectors are.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LayoutFault {
    #[error(
        "no column is named `vector` or `embedding`, and none are numbered like `v0`, `v1`; name the vector's \
         with --vector-column NAME, a path such as a.b[0].c, or FIRST..LAST (the columns are {0})"
    )]
    NoVector(String),
    #[error("choose the matrix that holds the vectors with --vector-column (the matrices are {0})")]
    NoMatrix(String),
    #[error("there is no column {} for {flag} (the columns are {columns})", Quoted(name))]
    Missing { flag: &'static str, name: String, columns: String },
    #[error("both {} and {} could be meant; choose one with {flag}", Quoted(first), Quoted(second))]
    Ambiguous { flag: &'static str, first: String, second: String },
    #[error("two columns are named {}", Quoted(.0))]
    Repeated(String),
    #[error("the vector's numbered columns go from {} to {}, not one by one", Quoted(.0), Quoted(.1))]
    Gap(String, String),
}

/// Where a row is in its file. Rows count from 1, and leave out headers and empty lines.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    pub file: Arc<str>,
    pub row: u64,
    /// In a text file, the line on which the row begins.
    pub line: Option<u64>,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, row {}", self.file, self.row)?;
        self.line.filter(|&line| line != self.row).map_or(Ok(()), |line| write!(f, " (line {line})"))
    }
}

/// A row that cannot be used. Those after it can still be read.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{place}: {fault}")]
pub struct BadRow {
    pub place: Place,
    pub fault: RowFault,
}

/// Positions in a vector count from 1.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum RowFault {
    #[error(transparent)]
    Layout(#[from] LayoutFault),
    #[error(
        "it is not valid UTF-8 text; if the file has another encoding, name it, as in --encoding windows-1252"
    )]
    InvalidText,
    #[error("it is longer than the limit of 16 MiB")]
    TooLong,
    #[error("it is cut short")]
    CutShort,
    #[error("it is not valid JSON: {0}")]
    Json(String),
    #[error("it is neither a JSON object nor a list of numbers")]
    NotARow,
    #[error("a quoted cell is not closed, or goes on after its closing quote")]
    Quoting,
    #[error("a backslash comes before a quote in it; if that is an escape, pass --backslash-escapes")]
    EscapedQuote,
    #[error("it has {actual} cells, and the table has {expected} columns")]
    Cells { actual: usize, expected: usize },
    #[error("it has more than {0} cells or keys")]
    TooManyCells(usize),
    #[error("it has nothing at {}", Quoted(.0))]
    NoPath(String),
    #[error("it looks like a row of totals; if it is a point, pass --text-column {}", Quoted(.0))]
    Totals(String),
    #[error("in column {}, {fault}", Quoted(column))]
    Column { column: String, fault: Box<RowFault> },
    #[error("the vector is null or empty")]
    NoVector,
    #[error("{} is not a list of numbers", Quoted(.0))]
    NotAVector(String),
    #[error("the vector is {0}; say what its bytes hold with --vector-bytes f32, f16, bf16, u8 or i8")]
    Bytes(&'static str),
    #[error("the vector is not whole values as binary, Base64 or a list of bytes, as --vector-bytes says")]
    NotBytes,
    #[error("the vector is cut with `...`; save it in full (NumPy: `tolist()`, or an .npy file)")]
    Elided,
    #[error("value {0} of the vector is null, NaN or empty")]
    Null(usize),
    #[error("value {position} of the vector is {}, which is not a number", Quoted(text))]
    NotANumber { position: usize, text: String },
    #[error("the vector has more than {DIMENSION_MAX} values")]
    TooManyValues,
    #[error("{} has {actual} values, not {expected}", vector_phrase(field))]
    Dimension { field: String, actual: usize, expected: u32 },
    #[error("vector {position} of the multivector has {actual} values, but its first has {expected}")]
    Ragged { position: usize, actual: usize, expected: usize },
    #[error("{} is a list of {actual} vectors, but its field takes at most {limit}", vector_phrase(field))]
    TooManyVectors { field: String, actual: usize, limit: usize },
    #[error("value {position} of {} is {value:e} as a float32; {fault}", vector_phrase(field))]
    Component { field: String, position: usize, value: f32, fault: ComponentFault },
    #[error("the collection has no field for {}; name one with --field, or use another collection", vector_phrase(.0))]
    UnknownField(String),
    #[error("{} is not a sparse vector: an object with `indices` and `values`", Quoted(.0))]
    NotSparse(String),
    #[error("the sparse vector {0}")]
    Sparse(String),
    #[error("the collection has no sparse field {}", Quoted(.0))]
    UnknownSparseField(String),
    #[error("there are two vectors for the field {}", Quoted(.0))]
    TwoVectors(String),
    #[error(
        "it has `ids` and several vectors, as a batch of points has; save each point as a row, or if it is one \
         multivector, pass --id-column or --skip-column ids"
    )]
    Batch,
    #[error("it has no id, and other rows of the file have")]
    NoId,
    #[error("it has an id, and the first rows of the file have none")]
    StrayId,
    #[error("{} is not an integer from 0 to 2^64 - 1; --text-column takes such ids as text", Quoted(.0))]
    Id(String),
    #[error("{} is neither a number nor text; --id-column also takes a path, such as a.b", Quoted(.0))]
    NotAnId(String),
    #[error("the id {} went through a float, and may have lost digits; save ids as integers or text", Quoted(.0))]
    RoundedId(String),
    #[error("the id has {0} bytes; a text id takes 1 to {ID_BYTES_MAX}")]
    IdLength(usize),
    #[error(
        "its id, {0}, is a number that an earlier row without one was given; import the files with ids first"
    )]
    NumberedId(u64),
    #[error("its number would pass the largest id; choose where to begin with --first-id")]
    IdOverflow,
    #[error("the payload {0}")]
    Payload(#[from] PayloadFault),
    /// What the server said of it.
    #[error("{0}")]
    Refused(String),
}

impl RowFault {
    pub(crate) fn within(self, column: &str) -> Self {
        Self::Column { column: column.to_owned(), fault: Box::new(self) }
    }
}

fn vector_phrase(field: &str) -> String {
    if field == DEFAULT_FIELD { "the vector".to_owned() } else { format!("the vector {}", Quoted(field)) }
}

/// Enough of a cell to recognise it in a message.
pub(crate) fn excerpt(text: &str) -> String {
    const BYTES_MAX: usize = 40;
    let shown = &text[..text.floor_char_boundary(BYTES_MAX)];
    if shown.len() < text.len() { format!("{shown}…") } else { shown.to_owned() }
}

/// The first few names, for a message.
pub(crate) fn list(names: &[String]) -> String {
    const SHOWN_MAX: usize = 12;
    let shown = names.iter().take(SHOWN_MAX).map(|name| Quoted(&excerpt(name)).to_string());
    let more = (names.len() > SHOWN_MAX).then(|| format!("{} more", names.len() - SHOWN_MAX));
    let listed: Vec<String> = shown.chain(more).collect();
    if listed.is_empty() { "none".to_owned() } else { listed.join(", ") }
}
