//! Why a request is refused for what it says, as opposed to the state of the server.

use std::fmt;

use crate::limits::{
    COMPONENT_MAX, DIMENSION_MAX, ID_BYTES_MAX, NAME_BYTES_MAX, NESTING_MAX, PAYLOAD_BYTES_MAX,
    SPARSE_TERMS_MAX,
};
use crate::{Code, PointId};

/// The part of a request that an error is about.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Item {
    Point(PointId),
    /// By position in its batch, from 0.
    Query(usize),
    /// By position in its request, from 0.
    Bag(usize),
    /// A member of the request, such as `set`.
    Member(&'static str),
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Point(id) => write!(f, "point {id}"),
            Self::Query(index) => write!(f, "query {index}"),
            Self::Bag(index) => write!(f, "bag {index}"),
            Self::Member(name) => write!(f, "`{name}`"),
        }
    }
}

/// A user's text inside a message: in backticks, with control characters escaped, and cut if long.
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = &self.0[..self.0.floor_char_boundary(NAME_BYTES_MAX)];
        f.write_str("`")?;
        for c in shown.chars() {
            if c.is_control() { write!(f, "{}", c.escape_default())? } else { write!(f, "{c}")? }
        }
        f.write_str(if shown.len() < self.0.len() { "…`" } else { "`" })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum NameFault {
    #[error("has {0} bytes; a name takes 1 to {NAME_BYTES_MAX}")]
    Length(usize),
    #[error("contains {0:?}; a name takes no `/` and no control character")]
    Character(char),
    #[error("is reserved")]
    Reserved,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ComponentFault {
    #[error("NaN and infinity are refused")]
    NotFinite,
    #[error("dot, l2 and manhattan take no component beyond {COMPONENT_MAX:e}")]
    TooLarge,
    #[error("f16 storage holds no component beyond 65504")]
    OverflowsF16,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PayloadFault {
    #[error("is not valid JSON: {0}")]
    Syntax(String),
    #[error("is not a JSON object")]
    NotAnObject,
    #[error("nests deeper than the limit of {NESTING_MAX} levels")]
    TooDeep,
    #[error("has {0} bytes; the limit is {PAYLOAD_BYTES_MAX}")]
    TooLarge(usize),
}

impl PayloadFault {
    /// Names whose payload it is.
    pub fn of(self, item: Item) -> RequestError {
        RequestError::Payload { item, fault: self }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum SparseFault {
    #[error("has {indices} indices for {values} values")]
    Lengths { indices: usize, values: usize },
    #[error("has {0} terms; the limit is {SPARSE_TERMS_MAX}")]
    TooLong(usize),
    #[error("has index {0} twice; indices must be unique")]
    Repeated(u32),
    #[error("has {value:e} at index {index}; values are finite, and at most {COMPONENT_MAX:e} in size")]
    Value { index: u32, value: f32 },
}

impl SparseFault {
    /// Names whose vector it is.
    pub fn of(self, item: Item) -> RequestError {
        RequestError::Sparse { item, fault: self }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum MultiFault {
    #[error("is empty; it needs at least one vector, with at least one value")]
    Empty,
    #[error(
        "has {actual} values in vector {position}, and {first} in the first; all must have the same number"
    )]
    Ragged { position: usize, actual: usize, first: usize },
    #[error("has {vectors} vectors; the limit in this field is {limit}")]
    TooLong { vectors: usize, limit: usize },
}

impl MultiFault {
    /// Names whose multivector it is.
    pub fn of(self, item: Item) -> RequestError {
        RequestError::Multi { item, fault: self }
    }
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum RequestError {
    #[error("the {kind} name {} {fault}", Quoted(name))]
    Name { kind: &'static str, name: String, fault: NameFault },
    #[error("the id at position {position} has {bytes} bytes; a string id takes 1 to {ID_BYTES_MAX}")]
    IdLength { position: usize, bytes: usize },
    #[error("{rows} ids from {first_id} pass the largest id, {}", u64::MAX)]
    IdOverflow { first_id: u64, rows: usize },
    #[error("{} has dimension {dimension}; it takes 1 to {DIMENSION_MAX}", field_phrase(field))]
    Dimension { field: String, dimension: u32 },
    #[error("{item} has {actual} values; {} expects {expected}", owner_phrase(collection, field))]
    DimensionMismatch { item: Item, collection: String, field: String, expected: u32, actual: usize },
    #[error("{} has no {}; its fields are {known}", Quoted(collection), named_field_phrase(field))]
    UnknownField { collection: String, field: String, known: String },
    #[error("{item} has {value:e} at position {position} of {}; {fault}", field_phrase(field))]
    Component { item: Item, field: String, position: usize, value: f32, fault: ComponentFault },
    #[error("{item} is out of range; {fault}")]
    QueryRange { item: Item, fault: ComponentFault },
    #[error("{item} is a zero vector, which has no direction for cosine to compare")]
    ZeroQuery { item: Item },
    #[error("the payload of {item} {fault}")]
    Payload { item: Item, fault: PayloadFault },
    #[error("the sparse vector of {item} {fault}")]
    Sparse { item: Item, fault: SparseFault },
    #[error("the multivector of {item} {fault}")]
    Multi { item: Item, fault: MultiFault },
    #[error(
        "the {} of {} already exists, with another definition",
        named_field_phrase(field),
        Quoted(collection)
    )]
    FieldExists { collection: String, field: String },
    #[error("{} is {is}, and the request needs a {needed} one", owner_phrase(collection, field))]
    FieldKind { collection: String, field: String, is: &'static str, needed: &'static str },
    /// A number past its limit.
    #[error("{what} is {actual}; the limit is {limit}")]
    Limit { what: &'static str, actual: u64, limit: u64 },
    /// A size past its limit. `actual` may be where counting stopped.
    #[error("{what} would take {actual} bytes or more; the limit is {limit}")]
    TooLarge { what: &'static str, actual: u64, limit: u64 },
    #[error("there are {actual} {what} for {expected} {of}")]
    Count { what: &'static str, actual: usize, of: &'static str, expected: usize },
    #[error("{what} cannot be used: {problem}")]
    Unusable { what: &'static str, problem: String },
    /// A rule that needs no figures to state.
    #[error("{item} {rule}")]
    Rule { item: Item, rule: &'static str },
    #[error("an index needs a vector for each of its lists, and the field has {vectors} for {lists}")]
    TooFewVectors { lists: u64, vectors: u32 },
    #[error("the key {} is in both `set` and `unset`", Quoted(key))]
    SetAndUnset { key: String },
    #[error("point {id} is not in {}", Quoted(collection))]
    PointNotFound { collection: String, id: PointId },
    #[error("point {id} has no vector in {}", owner_phrase(collection, field))]
    VectorNotFound { collection: String, field: String, id: PointId },
    #[error("point {id} is already in {}, and the mode is `insert`", Quoted(collection))]
    PointExists { collection: String, id: PointId },
    #[error("point {id} is given twice, and the mode is `insert`")]
    PointRepeated { id: PointId },
}

impl RequestError {
    pub fn code(&self) -> Code {
        match self {
            Self::Name { .. } => Code::InvalidName,
            Self::IdLength { .. } | Self::IdOverflow { .. } => Code::InvalidId,
            Self::Dimension { dimension: 0, .. } => Code::InvalidRequest,
            Self::Dimension { .. } | Self::Limit { .. } => Code::LimitExceeded,
            Self::DimensionMismatch { .. } => Code::DimensionMismatch,
            Self::UnknownField { .. } => Code::UnknownVectorField,
            Self::Component { .. } | Self::QueryRange { .. } => Code::InvalidVector,
            Self::Sparse { fault: SparseFault::TooLong(_), .. } => Code::LimitExceeded,
            Self::Multi { fault: MultiFault::TooLong { .. }, .. } => Code::LimitExceeded,
            Self::Sparse { .. } | Self::Multi { .. } => Code::InvalidVector,
            Self::FieldKind { .. } | Self::FieldExists { .. } => Code::InvalidRequest,
            Self::ZeroQuery { .. } => Code::ZeroQuery,
            Self::Payload { fault: PayloadFault::TooLarge(_), .. } | Self::TooLarge { .. } => Code::TooLarge,
            Self::Payload { fault: PayloadFault::TooDeep, .. } => Code::LimitExceeded,
            Self::Payload { .. } => Code::InvalidPayload,
            Self::Count { .. } | Self::Rule { .. } | Self::SetAndUnset { .. } => Code::InvalidRequest,
            Self::TooFewVectors { .. } | Self::Unusable { .. } => Code::InvalidRequest,
            Self::PointNotFound { .. } | Self::VectorNotFound { .. } => Code::PointNotFound,
            Self::PointExists { .. } | Self::PointRepeated { .. } => Code::PointExists,
        }
    }

    /// Refuses a number past its limit.
    pub fn check_limit(what: &'static str, actual: usize, limit: usize) -> Result<(), Self> {
        if actual <= limit {
            return Ok(());
        }
        Err(Self::Limit { what, actual: actual as u64, limit: limit as u64 })
    }

    /// Refuses a `member` of zero, or one past its limit. `what` names it in the second error.
    pub fn check_range(
        member: &'static str,
        what: &'static str,
        actual: u64,
        limit: usize,
    ) -> Result<(), Self> {
        if actual == 0 {
            return Err(Self::rule(member, "must be at least 1"));
        }
        Self::check_limit(what, actual.try_into().unwrap_or(usize::MAX), limit)
    }

    /// Refuses a size in bytes past its limit.
    pub fn check_size(what: &'static str, actual: usize, limit: usize) -> Result<(), Self> {
        if actual <= limit {
            return Ok(());
        }
        Err(Self::TooLarge { what, actual: actual as u64, limit: limit as u64 })
    }

    /// Refuses columns of different lengths.
    pub fn check_count(
        (actual, what): (usize, &'static str),
        (expected, of): (usize, &'static str),
    ) -> Result<(), Self> {
        if actual == expected { Ok(()) } else { Err(Self::Count { what, actual, of, expected }) }
    }

    pub fn rule(member: &'static str, rule: &'static str) -> Self {
        Self::Rule { item: Item::Member(member), rule }
    }
}

/// The default field has the empty name.
fn field_phrase(field: &str) -> String {
    if field.is_empty() { "the vector".to_owned() } else { format!("field {}", Quoted(field)) }
}

fn named_field_phrase(field: &str) -> String {
    if field.is_empty() { "default vector field".to_owned() } else { field_phrase(field) }
}

fn owner_phrase(collection: &str, field: &str) -> String {
    match field {
        "" => Quoted(collection).to_string(),
        _ => format!("field {} of {}", Quoted(field), Quoted(collection)),
    }
}
