//! The shapes in which files hold a vector.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use truenear_core::limits::DIMENSION_MAX;
use truenear_core::{Matrix, SparseVector};

use crate::error::excerpt;
use crate::json_text::{items, unquoted};
use crate::numbers::{is_missing, parse_vector, parse_vectors};
use crate::{Dtype, RowFault};

pub enum Vector {
    /// A matrix of one row, unless it is a multivector.
    Dense(Matrix),
    Sparse(SparseVector),
}

/// A dense vector or a multivector as a cell holds it.
pub enum Spelling<'a> {
    Values(Vec<f32>),
    Rows(Vec<Vec<f32>>),
    Bytes(Vec<u8>),
    /// With the second argument of [`parse_vector`].
    Text(&'a str, bool),
}

/// REST's sparse vector, or with a `size` or no `indices`, a dense one as Spark ML stores it.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Components {
    #[serde(rename = "type", skip_serializing)]
    _spark_kind: Option<u8>,
    #[serde(skip_serializing)]
    size: Option<u32>,
    indices: Option<Vec<u32>>,
    values: Vec<f32>,
}

impl From<&SparseVector> for Components {
    fn from(vector: &SparseVector) -> Self {
        let (indices, values) = (Some(vector.indices().collect()), vector.values().collect());
        Self { _spark_kind: None, size: None, indices, values }
    }
}

impl Components {
    /// `None` if Spark's indices do not fit its size.
    fn into_dense(self) -> Option<Vec<f32>> {
        let Some(indices) = self.indices else { return Some(self.values) };
        let mut dense = vec![0.0; self.size.filter(|&size| size <= DIMENSION_MAX)? as usize];
        for (&index, &value) in indices.iter().zip(&self.values) {
            *dense.get_mut(index as usize)? = value;
        }
        (indices.len() == self.values.len()).then_some(dense)
    }
}

impl Spelling<'_> {
    fn into_rows(self) -> Result<Vec<Vec<f32>>, RowFault> {
        // A short word is more likely a mistake than Base64.
        let is_base64 = |text: &str| text.len() >= 8 && BASE64_STANDARD.decode(text).is_ok();
        match self {
            Self::Values(values) => Ok(vec![values]),
            Self::Rows(rows) => Ok(rows),
            Self::Bytes(_) => Err(RowFault::Bytes("binary or a list of bytes")),
            Self::Text(text, commas) => match parse_vector(text, commas) {
                Ok(values) => Ok(vec![values]),
                Err(_) if is_base64(text) => Err(RowFault::Bytes("Base64")),
                Err(fault) => parse_vectors(text, commas).unwrap_or(Err(fault)),
            },
        }
    }

    fn into_bytes(self) -> Option<Vec<u8>> {
        let is_byte = |value: f32| value.fract() == 0.0 && (-128.0..256.0).contains(&value);
        match self {
            Self::Bytes(bytes) => Some(bytes),
            Self::Text(text, _)
                if !is_missing(text)
                    && let Ok(bytes) = BASE64_STANDARD.decode(text) =>
            {
                Some(bytes)
            }
            list => {
                let [values] = <[_; 1]>::try_from(list.into_rows().ok()?).ok()?;
                values.into_iter().map(|it| is_byte(it).then_some(it as i16 as u8)).collect()
            }
        }
    }
}

/// `None` if it has no values. `bytes` is the option that says what packed vectors hold.
pub fn read_dense(spelling: Spelling, bytes: Option<Dtype>) -> Result<Option<Vector>, RowFault> {
    let rows = match bytes {
        None => spelling.into_rows()?,
        Some(dtype) => {
            let values = spelling.into_bytes().and_then(|bytes| dtype.matrix(1, bytes.into()));
            vec![values.ok_or(RowFault::NotBytes)?.to_f32()]
        }
    };
    let expected = rows.first().map_or(0, Vec::len);
    if let Some(at) = rows.iter().position(|row| row.len() != expected) {
        return Err(RowFault::Ragged { position: at + 1, actual: rows[at].len(), expected });
    }
    let dimension = u32::try_from(expected).ok().filter(|&dimension| dimension <= DIMENSION_MAX);
    let mut rows = rows.into_iter();
    let mut values = rows.next().unwrap_or_default();
    values.extend(rows.flatten());
    Ok(Matrix::from_f32(dimension.ok_or(RowFault::TooManyValues)?, values).map(Vector::Dense))
}

/// One vector, or an object of them by their fields' names. Each comes with its field, which is `field` for one alone.
pub fn read_json(field: &str, json: &str, bytes: Option<Dtype>) -> Result<Vec<(String, Vector)>, RowFault> {
    let text = unquoted(json);
    let json = text.as_deref().unwrap_or(json).trim();
    let refusal = || RowFault::NotAVector(excerpt(json));
    // PostgreSQL's `{1,2}` is no object.
    let is_object = json.starts_with('{') && serde_json::from_str::<IgnoredAny>(json).is_ok();
    let vector = match is_object.then(|| serde_json::from_str(json)) {
        None => read_dense(Spelling::Text(json, false), bytes)?,
        Some(Ok(Components { size: None, indices: Some(indices), values, .. })) if !field.is_empty() => {
            let vector = SparseVector::new(&indices, &values);
            Some(Vector::Sparse(vector.map_err(|fault| RowFault::Sparse(fault.to_string()))?))
        }
        Some(Ok(spark)) => read_dense(Spelling::Values(spark.into_dense().ok_or_else(refusal)?), None)?,
        Some(Err(_)) if is_sparse(json) => return Err(RowFault::NotSparse(excerpt(json))),
        Some(Err(_)) => {
            let starts: &[char] = if bytes.is_some() { &['[', 'n', '"'] } else { &['[', 'n'] };
            let mut named = Vec::new();
            for (key, value) in items(json) {
                let name = key.and_then(unquoted).filter(|_| value.starts_with(starts) || is_sparse(value));
                named.extend(read_json(&name.ok_or_else(refusal)?, value, bytes)?);
            }
            return Ok(named);
        }
    };
    Ok(vector.map(|vector| (field.to_owned(), vector)).into_iter().collect())
}

pub fn is_sparse(json: &str) -> bool {
    json.starts_with('{') && items(json).any(|(key, _)| key == Some("\"indices\""))
}
