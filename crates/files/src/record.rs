//! How a record of named columns becomes a row, whatever its format.

use truenear_core::limits::{DIMENSION_MAX, PAYLOAD_BYTES_MAX};
use truenear_core::{Matrix, Payload, PayloadEdit, PayloadFault, PointId, SparseVector};

use crate::RowFault;
use crate::error::excerpt;
use crate::layout::{Layout, NAMED_PREFIX, SPARSE_PREFIX, Vector};
use crate::reader::Row;
use crate::sparse::parse_sparse;

/// If no other column of the file is left for the payload, an object in this one is the payload itself.
pub const PAYLOAD_COLUMN: &str = "payload";
/// From this value on, a float64 cannot hold every integer.
pub const EXACT_BELOW: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

pub trait Record {
    /// Appends a column's value as JSON.
    fn json(&mut self, column: usize, out: &mut String) -> Result<(), RowFault>;

    /// Appends the values of a vector that is in one column. A null has none.
    fn vector(&mut self, column: usize, out: &mut Vec<f32>) -> Result<(), RowFault>;

    /// Appends the one number in a column.
    fn component(&mut self, column: usize, out: &mut Vec<f32>) -> Result<(), RowFault> {
        let position = out.len() + 1;
        self.vector(column, out)?;
        match out.len().cmp(&position) {
            std::cmp::Ordering::Less => Err(RowFault::Null(position)),
            std::cmp::Ordering::Equal => Ok(()),
            std::cmp::Ordering::Greater => Err(RowFault::NotANumber { position, text: "[…]".to_owned() }),
        }
    }
}

pub fn push_json_string(text: &str, out: &mut String) {
    out.push_str(&serde_json::to_string(text).expect("a string is always JSON"));
}

/// A vector as a matrix of one row, or `None` if it has no values.
pub fn one_row(values: Vec<f32>) -> Result<Option<Matrix>, RowFault> {
    let dimension = u32::try_from(values.len()).ok().filter(|&dimension| dimension <= DIMENSION_MAX);
    Ok(Matrix::from_f32(dimension.ok_or(RowFault::TooManyValues)?, values))
}

impl Layout {
    pub fn row(&self, record: &mut impl Record) -> Result<Row, RowFault> {
        let vectors = self.vectors(record)?;
        let id = self.id.map(|column| {
            let mut json = String::new();
            self.value(record, column, &mut json)?;
            read_id(&json).map_err(|fault| fault.within(&self.names[column]))
        });
        Ok(Row {
            id: id.transpose()?,
            vectors,
            sparse: self.sparse_vectors(record)?,
            payload: self.payload(record)?,
            fields_vary: self.vector_is_optional,
            lost_infinity: false,
        })
    }

    pub fn vectors(&self, record: &mut impl Record) -> Result<Vec<(String, Matrix)>, RowFault> {
        let within = |column: usize| move |fault: RowFault| fault.within(&self.names[column]);
        let mut values = Vec::new();
        match &self.vector {
            Vector::Absent => {}
            &Vector::Cell(column) => record.vector(column, &mut values)?,
            Vector::Columns(columns) => {
                for &column in columns {
                    record.component(column, &mut values).map_err(within(column))?;
                }
            }
        }
        let mut vectors = Vec::new();
        match one_row(values)? {
            Some(vector) => vectors.push((self.field.clone(), vector)),
            None if self.vector_is_optional => {}
            None => return Err(RowFault::NoVector),
        }
        for &column in &self.named {
            let (field, mut values) = (&self.names[column][NAMED_PREFIX.len()..], Vec::new());
            record.vector(column, &mut values).map_err(within(column))?;
            if let Some(vector) = one_row(values).map_err(within(column))? {
                if vectors.first().is_some_and(|(first, _)| first == field) {
                    return Err(RowFault::TwoVectors(field.to_owned()));
                }
                vectors.push((field.to_owned(), vector));
            }
        }
        Ok(vectors)
    }

    fn sparse_vectors(&self, record: &mut impl Record) -> Result<Vec<(String, SparseVector)>, RowFault> {
        let mut vectors = Vec::new();
        for &column in &self.sparse {
            let (name, mut json) = (&self.names[column], String::new());
            self.value(record, column, &mut json)?;
            let vector = parse_sparse(&json).map_err(|fault| fault.within(name))?;
            vectors.extend(vector.map(|vector| (name[SPARSE_PREFIX.len()..].to_owned(), vector)));
        }
        Ok(vectors)
    }

    fn value(&self, record: &mut impl Record, column: usize, out: &mut String) -> Result<(), RowFault> {
        let start = out.len();
        record.json(column, out).map_err(|fault| fault.within(&self.names[column]))?;
        if self.as_text[column] && out[start..].starts_with(|c: char| c == '-' || c.is_ascii_digit()) {
            out.insert(start, '"');
            out.push('"');
        }
        Ok(())
    }

    fn payload(&self, record: &mut impl Record) -> Result<Payload, RowFault> {
        let (stored, implied) =
            self.payload.split_at(self.payload.partition_point(|&at| at < self.stored_count));
        if let &[column] = stored
            && self.names[column] == PAYLOAD_COLUMN
            && !self.as_text[column]
        {
            let mut json = String::new();
            self.value(record, column, &mut json)?;
            let own = whole_payload(&json)
                .unwrap_or_else(|| Payload::parse(format!(r#"{{"{PAYLOAD_COLUMN}":{json}}}"#).as_bytes()))?;
            if implied.is_empty() {
                return Ok(own);
            }
            // As with columns, what the file holds comes before what it implies.
            let set_own = PayloadEdit::new(Some(own.json()), None).expect("a payload can be set");
            return Ok(set_own.apply(&self.object(record, implied)?)?);
        }
        self.object(record, &self.payload)
    }

    /// A payload with one key for each of `columns`.
    fn object(&self, record: &mut impl Record, columns: &[usize]) -> Result<Payload, RowFault> {
        let mut json = String::from("{");
        for (index, &column) in columns.iter().enumerate() {
            json.push_str(if index == 0 { "" } else { "," });
            push_json_string(&self.names[column], &mut json);
            json.push(':');
            self.value(record, column, &mut json)?;
            // Parsing drops white space, so the exact limit is checked later. This only bounds memory.
            if json.len() > 16 * PAYLOAD_BYTES_MAX {
                return Err(PayloadFault::TooLarge(json.len()).into());
            }
        }
        json.push('}');
        Ok(Payload::parse(json.as_bytes())?)
    }
}

/// The payload that a value stands for, if it is null, an object or the text of one.
fn whole_payload(json: &str) -> Option<Result<Payload, PayloadFault>> {
    if json == "null" || json.starts_with('{') {
        return Some(Payload::parse(json.as_bytes()));
    }
    let text = serde_json::from_str::<String>(json).ok().filter(|text| text.starts_with('{'))?;
    Some(Payload::parse(text.as_bytes())).filter(|parsed| !matches!(parsed, Err(PayloadFault::Syntax(_))))
}

fn read_id(json: &str) -> Result<PointId, RowFault> {
    if json == "null" {
        return Err(RowFault::NoId);
    }
    if json.starts_with('"') {
        let text: String = serde_json::from_str(json).map_err(|_| RowFault::InvalidText)?;
        let id = PointId::from(text.as_str());
        return id.check(0).map(|()| id).map_err(|_| RowFault::IdLength(text.len()));
    }
    json.parse().map_or_else(|_| read_float_id(json), |id| Ok(PointId::Int(id)))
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
