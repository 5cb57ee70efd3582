//! How a record of named columns becomes a row, whatever its format.

use std::borrow::Cow;

use serde_json::value::RawValue;
use truenear_core::limits::PAYLOAD_BYTES_MAX;
use truenear_core::{Payload, PayloadEdit, PayloadFault, PointId, Quoted};

use crate::context::{Context, Edit};
use crate::error::excerpt;
use crate::json_text::{Changed, edit, first_lenient, items, object_in_string, syntax, to_json, unquoted};
use crate::layout::{Derived, Layout, SPARSE_PREFIX, VectorColumns, same_name};
use crate::numbers::push_number;
use crate::vector::{Spelling, Vector, read_dense, read_json};
use crate::{FileFault, RowFault};

/// If no other column of the file is left for the payload, an object in this one is the payload itself.
pub const PAYLOAD_COLUMN: &str = "payload";
/// Where pgvector's users, Pinecone, Milvus and LangChain keep an object as JSON text.
const METADATA_COLUMNS: [&str; 6] = ["metadata", "metadatas", "meta", "$meta", "cmetadata", "metadata_"];
/// From this value on, a float64 cannot hold every integer.
pub const EXACT_BELOW: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
/// Cells or keys in one row.
pub const COLUMNS_MAX: usize = 65_536;

#[derive(Default)]
pub struct Row {
    pub id: Option<PointId>,
    /// By field.
    pub vectors: Vec<(String, Vector)>,
    pub payload: Payload,
    /// Whether other rows of its file may have vectors in other fields.
    pub fields_vary: bool,
}

/// A row, and in a text file the line on which it begins.
pub type Entry = (Option<u64>, Result<Row, RowFault>);
/// What the reader of every format gives: a few rows at a time. Nothing after an error is of use.
pub type Rows = Box<dyn Iterator<Item = Result<Vec<Entry>, FileFault>> + Send>;

impl Row {
    /// The row of a file that has vectors and no columns.
    pub fn bare(vector: Vector, context: &Context) -> Result<Self, RowFault> {
        let is_kept = |name: &str| !context.options.skip_columns.iter().any(|given| same_name(given, name));
        let partitions = context.partitions.iter().filter(|(name, _)| is_kept(name));
        let payload = object(partitions.map(|(name, json)| Ok((&**name, json.into()))))?;
        Ok(Self { vectors: vec![(context.options.field.clone(), vector)], payload, ..Self::default() })
    }

    /// About what it adds to a request.
    pub fn bytes(&self) -> usize {
        /// What a sparse vector takes besides its terms. It also bounds their number in a request.
        const SPARSE_HEAD_BYTES: usize = 64;
        let id = if let Some(PointId::Text(id)) = &self.id { id.len() } else { 0 };
        let vectors = self.vectors.iter().map(|(_, vector)| match vector {
            Vector::Dense(matrix) => matrix.bytes().len(),
            Vector::Sparse(vector) => SPARSE_HEAD_BYTES + vector.stored().len(),
        });
        size_of::<PointId>() + id + vectors.sum::<usize>() + self.payload.stored().len()
    }
}

pub trait Record {
    fn json(&self, column: usize) -> Cow<'_, str>;

    /// The vector in a column, if the format has a more direct way to it than its JSON.
    fn vector(&self, _column: usize) -> Option<Spelling<'_>> {
        None
    }

    /// Appends the one number in a column.
    fn component(&self, column: usize, out: &mut Vec<f32>) -> Result<(), RowFault> {
        push_number(&self.json(column), false, out)
    }
}

impl Layout {
    pub fn row(&self, record: &impl Record) -> Result<Row, RowFault> {
        let vectors = self.vectors(record)?;
        let is_multi = |(_, vector): &(String, Vector)| matches!(vector, Vector::Dense(it) if it.rows() > 1);
        if self.id.is_none()
            && vectors.iter().any(is_multi)
            && self.payload.iter().any(|&at| self.names[at] == "ids")
        {
            return Err(RowFault::Batch);
        }
        let id = self.id.map(|column| read_id(&self.value(record, column)?).map_err(self.within(column)));
        let fields_vary =
            self.vector_is_optional || vectors.iter().any(|(field, _)| *field != self.context.options.field);
        Ok(Row { id: id.transpose()?, vectors, payload: self.payload(record)?, fields_vary })
    }

    fn within(&self, column: usize) -> impl Fn(RowFault) -> RowFault {
        move |fault| fault.within(&self.names[column])
    }

    pub fn vectors(&self, record: &impl Record) -> Result<Vec<(String, Vector)>, RowFault> {
        let options = &self.context.options;
        let dense = |field: &str, spelling| {
            Ok(Vec::from_iter(
                read_dense(spelling, options.vector_bytes)?.map(|vector| (field.to_owned(), vector)),
            ))
        };
        let in_cell = |field, column| match (column < self.stored()).then(|| record.vector(column)) {
            Some(Some(spelling)) => dense(field, spelling),
            _ => read_json(field, &self.value(record, column)?, options.vector_bytes),
        };
        let mut vectors = match &self.vector {
            VectorColumns::Absent => Vec::new(),
            &VectorColumns::Cell(column) => in_cell(&options.field, column)?,
            VectorColumns::Spread(columns) => {
                let mut values = Vec::with_capacity(columns.len());
                for &column in columns.iter().filter(|&&column| column < self.stored()) {
                    record.component(column, &mut values).map_err(self.within(column))?;
                }
                dense(&options.field, Spelling::Values(values))?
            }
        };
        if vectors.is_empty() && !self.vector_is_optional {
            return Err(RowFault::NoVector);
        }
        for &column in &self.named {
            let (_, field) = self.names[column].split_once('.').expect("it has a prefix");
            let found = in_cell(field, column).map_err(self.within(column))?;
            if self.names[column].starts_with(SPARSE_PREFIX) && matches!(found[..], [(_, Vector::Dense(_))]) {
                return Err(self.within(column)(RowFault::NotSparse(excerpt(&self.value(record, column)?))));
            }
            vectors.extend(found);
        }
        vectors.sort_by(|(a, _), (b, _)| a.cmp(b));
        match vectors.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            Some(pair) => Err(RowFault::TwoVectors(pair[0].0.clone())),
            None => Ok(vectors),
        }
    }

    fn unedited<'a>(&'a self, record: &'a impl Record, column: usize) -> Result<Cow<'a, str>, RowFault> {
        match column.checked_sub(self.stored()).map(|at| &self.derived[at]) {
            None => Ok(record.json(column)),
            Some(Derived::Partition(json)) => Ok(json.into()),
            Some(Derived::Part(whole, path)) => {
                let mut found = None;
                edit(&self.unedited(record, *whole)?, path, &mut |part| Ok(found.replace(part.to_owned())))?;
                found.map(Cow::from).ok_or_else(|| RowFault::NoPath(self.names[column].clone()))
            }
        }
    }

    /// A column's JSON, as the options change it.
    fn value<'a>(&'a self, record: &'a impl Record, column: usize) -> Result<Cow<'a, str>, RowFault> {
        let mut json = self.unedited(record, column)?;
        for (_, path, change) in self.edits.iter().filter(|(edited, ..)| *edited == column) {
            let changed = edit(&json, path, &mut |part| apply(*change, part)).map_err(self.within(column))?;
            json = changed.unwrap_or_default().into();
        }
        Ok(json)
    }

    fn payload(&self, record: &impl Record) -> Result<Payload, RowFault> {
        let is_whole = |&at: &usize| {
            let is_alone = || self.payload.iter().all(|&other| other == at || other >= self.stored());
            self.names[at] == PAYLOAD_COLUMN && !self.is_text(at) && (self.is_export || is_alone())
        };
        let mut whole = None;
        if let Some(column) = self.payload.iter().copied().find(is_whole) {
            let json = self.value(record, column)?;
            let json = self.parsed(column, &json).map_or(json, Cow::from);
            whole = (json == "null" || json.starts_with('{')).then_some((column, json));
        }
        let others =
            self.payload.iter().filter(|&&at| whole.as_ref().is_none_or(|(column, _)| at != *column));
        let members = others.map(|&at| Ok((&*self.names[at], self.member(record, at)?)));
        let others = object(
            members.filter(|member| !(self.is_export && matches!(member, Ok((_, json)) if json == "null"))),
        )?;
        let Some((_, json)) = whole else { return Ok(others) };
        let whole = Payload::parse(json.as_bytes())?;
        if others.is_empty() {
            return Ok(whole);
        }
        Ok(PayloadEdit::new(Some(whole.json()), None).expect("a payload can be set").apply(&others)?)
    }

    /// The value of one key of the payload.
    fn member<'a>(&'a self, record: &'a impl Record, column: usize) -> Result<Cow<'a, str>, RowFault> {
        let (name, json) = (&self.names[column], self.value(record, column)?);
        if self.is_export || self.is_text(column) {
            return Ok(json);
        }
        if METADATA_COLUMNS.iter().any(|known| same_name(known, name)) {
            return Ok(self.parsed(column, &json).map_or(json, Cow::from));
        }
        if object_in_string(&json).is_some() {
            self.context.note(format!(
                "column {} holds JSON text, which filters see into only with --json-column",
                Quoted(name)
            ));
        }
        Ok(json)
    }

    /// The object that is spelt as text in a column that is meant to hold one.
    fn parsed(&self, column: usize, json: &str) -> Option<String> {
        let text = unquoted(json)?;
        let text = Some(text.trim()).filter(|text| text.starts_with('{'))?;
        if let Some((Ok(object), bytes)) = first_lenient(text.as_bytes(), true, &self.context)
            && bytes == text.len()
        {
            return Some(object.into_owned());
        }
        self.context.note(format!(
            "column {} has objects that are not JSON, and stay text; in Python, save them with `json.dumps`",
            Quoted(&self.names[column])
        ));
        None
    }
}

fn apply(edit: Edit, json: &str) -> Changed {
    Ok(Some(match (edit, unquoted(json)) {
        (Edit::Remove, _) => return Ok(None),
        (Edit::ToText, _) if json.starts_with(|c: char| c == '-' || c.is_ascii_digit()) => to_json(json),
        (Edit::ToJson, Some(text)) if text.is_empty() => "null".to_owned(),
        (Edit::ToJson, Some(text)) => {
            serde_json::from_str::<&RawValue>(&text).map_err(syntax)?.get().to_owned()
        }
        _ => json.to_owned(),
    }))
}

fn object<'a>(
    members: impl Iterator<Item = Result<(&'a str, Cow<'a, str>), RowFault>>,
) -> Result<Payload, RowFault> {
    let mut json = String::new();
    for member in members {
        let (name, value) = member?;
        // Parsing drops white space, so the exact limit is checked later. This only bounds memory.
        if json.len() + value.len() > 16 * PAYLOAD_BYTES_MAX {
            return Err(PayloadFault::TooLarge(json.len() + value.len()).into());
        }
        json.extend([if json.is_empty() { "{" } else { "," }, &to_json(name), ":", &value]);
    }
    Ok(if json.is_empty() { Payload::default() } else { Payload::parse((json + "}").as_bytes())? })
}

fn read_id(json: &str) -> Result<PointId, RowFault> {
    match json.as_bytes() {
        b"null" => Err(RowFault::NoId),
        [b'"', ..] => {
            let text = unquoted(json).ok_or(RowFault::InvalidText)?;
            let id = PointId::from(text.as_str());
            id.check(0).map(|()| id).map_err(|_| RowFault::IdLength(text.len()))
        }
        [b'-' | b'.' | b'0'..=b'9', ..] => {
            json.parse().map_or_else(|_| read_float_id(json), |id| Ok(PointId::Int(id)))
        }
        // MongoDB's Extended JSON.
        _ => match items(json).next() {
            Some((Some(r#""$oid""# | r#""$uuid""#), text)) if text.starts_with('"') => read_id(text),
            _ => Err(RowFault::NotAnId(excerpt(json))),
        },
    }
}

/// Takes `12.0` and `1.2E+01`, but not a float that may stand for several integers.
fn read_float_id(text: &str) -> Result<PointId, RowFault> {
    /// A spreadsheet shows integers from here on in exponent form, and saves only the digits shown.
    const SHORTENED_FROM: f64 = 1e11;
    let is_float = text.contains(['.', 'e', 'E']);
    let value = text.parse::<f64>().ok().filter(|value| is_float && *value >= 0.0 && value.fract() == 0.0);
    let value = value.ok_or_else(|| RowFault::Id(excerpt(text)))?;
    let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
    let digits = mantissa.bytes().filter(u8::is_ascii_digit).count();
    if value >= EXACT_BELOW || (value >= SHORTENED_FROM && digits <= value.log10() as usize) {
        return Err(RowFault::RoundedId(excerpt(text)));
    }
    Ok(PointId::Int(value as u64))
}
