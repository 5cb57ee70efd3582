//! The points and queries of a run.

use std::borrow::Cow;
use std::f32::consts::FRAC_1_SQRT_2;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use half::f16;
use half::slice::HalfFloatSliceExt;
use half::vec::HalfFloatVecExt;
use rayon::prelude::*;
use truenear_core::{DenseField, Matrix, Storage};

use super::args::DataArgs;
use super::attributes::Attributes;
use super::generate::{Generator, split_mix};

const GENERATED_ROWS: usize = 1_000_000;
/// The most rows of a file that are kept as queries unless `--rows` says otherwise.
const HELD_OUT_MAX: usize = 16_384;
const NOISE_STREAM: u64 = 1 << 59;
const BLEND_STREAM: u64 = 1 << 58;

/// Point `id` has the vector and payload of row `id % rows`, so there are as many points as are needed.
pub struct Dataset {
    pub field: DenseField,
    pub attributes: Attributes,
    /// Aligned f32, each a value that the field's storage holds exactly.
    vectors: Matrix,
    /// The number of rows, if each is a blend of two of `vectors`.
    blends: Option<usize>,
    queries: Queries,
    /// Gives the direction of the noise that is added to each query, if any is.
    noise: Option<Generator>,
}

enum Queries {
    /// The generator's rows after those stored.
    Generated(Generator),
    /// Aligned f32, used round and round.
    Given(Matrix),
}

impl Dataset {
    pub fn new(args: &DataArgs) -> Result<Self> {
        let given = args.queries.as_deref().map(read).transpose()?;
        let (vectors, queries) = match &args.vectors {
            Some(path) => split(read(path)?, args.rows, given).with_context(|| path.display().to_string())?,
            None => {
                let generator = Generator::new(args.clusters(), args.dimension, args.seed);
                let vectors = matrix(args.dimension, generator.matrix(args.rows.unwrap_or(GENERATED_ROWS))?);
                (vectors, given.map_or(Queries::Generated(generator), Queries::Given))
            }
        };
        let dimension = vectors.dimension();
        if let Queries::Given(queries) = &queries {
            let theirs = queries.dimension();
            ensure!(theirs == dimension, "the queries have {theirs} values and the vectors have {dimension}");
        }
        Ok(Self {
            field: DenseField::new(dimension, args.metric, args.storage),
            attributes: Attributes::new(args.blends.unwrap_or(vectors.rows()), args.seed)
                .with_tenants(args.tenants),
            blends: args.blends,
            vectors: rounded(vectors, args.storage),
            queries,
            noise: args
                .far_queries
                .then(|| Generator::new(None, dimension as usize, split_mix(args.seed, NOISE_STREAM))),
        })
    }

    #[cfg(test)]
    pub fn literal(metric: truenear_core::Metric, dimension: usize, rows: &[f32], queries: &[f32]) -> Self {
        Self {
            field: DenseField::new(dimension as u32, metric, Storage::F32),
            attributes: Attributes::new(rows.len() / dimension, 0),
            vectors: matrix(dimension, rows.to_vec()),
            queries: Queries::Given(matrix(dimension, queries.to_vec())),
            blends: None,
            noise: None,
        }
    }

    pub fn rows(&self) -> usize {
        self.blends.unwrap_or(self.vectors.rows())
    }

    pub fn dimension(&self) -> usize {
        self.field.dimension as usize
    }

    pub fn row_of(&self, id: usize) -> usize {
        id % self.rows()
    }

    pub fn vector(&self, id: usize) -> Cow<'_, [f32]> {
        let (at, count) = (self.row_of(id), self.vectors.rows());
        let own = row(&self.vectors, at % count);
        if self.blends.is_none() {
            return own.into();
        }
        let other = row(&self.vectors, split_mix(BLEND_STREAM, at as u64) as usize % count);
        let mut blend: Vec<_> = own.iter().zip(other).map(|(own, other)| own + other / 2.0).collect();
        round(&mut blend, self.field.storage);
        blend.into()
    }

    /// The vectors of these points, uncopied unless they are blends or pass the last row.
    pub fn vectors(&self, ids: Range<usize>) -> Matrix {
        let first = self.row_of(ids.start);
        if self.blends.is_none() && first + ids.len() <= self.rows() {
            return self.vectors.slice(first..first + ids.len());
        }
        matrix(self.dimension(), ids.map(|id| self.vector(id)).collect::<Vec<_>>().concat())
    }

    pub fn query(&self, number: usize) -> Cow<'_, [f32]> {
        let query = self.plain_query(number);
        let Some(noise) = &self.noise else { return query };
        let (mut far, length) =
            (vec![0.0; query.len()], query.iter().map(|value| value * value).sum::<f32>().sqrt());
        noise.fill(number, &mut far);
        far.iter_mut().zip(&*query).for_each(|(far, value)| *far = (value + length * *far) * FRAC_1_SQRT_2);
        far.into()
    }

    fn plain_query(&self, number: usize) -> Cow<'_, [f32]> {
        match &self.queries {
            Queries::Given(queries) => row(queries, number % queries.rows()).into(),
            Queries::Generated(generator) => {
                let mut query = vec![0.0; self.dimension()];
                generator.fill(self.rows() + number, &mut query);
                query.into()
            }
        }
    }

    pub fn queries(&self, numbers: impl Iterator<Item = usize>) -> Matrix {
        matrix(self.dimension(), numbers.map(|number| self.query(number)).collect::<Vec<_>>().concat())
    }
}

fn matrix(dimension: usize, values: Vec<f32>) -> Matrix {
    Matrix::from_f32(dimension as u32, values).expect("callers give whole rows")
}

fn row(matrix: &Matrix, row: usize) -> &[f32] {
    bytemuck::cast_slice(&matrix.bytes()[row * matrix.row_bytes()..][..matrix.row_bytes()])
}

/// Reads on every core, since most of the time goes on page faults.
fn read_whole(path: &Path) -> Result<Vec<u8>> {
    const PIECE_BYTES: usize = 64 << 20;
    let size = fs::metadata(path)?.len() as usize;
    if size <= PIECE_BYTES {
        return Ok(fs::read(path)?);
    }
    let mut bytes = bytemuck::try_zeroed_vec(size).ok().context("it does not fit in memory")?;
    bytes.par_chunks_mut(PIECE_BYTES).enumerate().try_for_each(|(at, piece)| {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start((at * PIECE_BYTES) as u64))?;
        file.read_exact(piece)
    })?;
    Ok(bytes)
}

fn read(path: &Path) -> Result<Matrix> {
    let parse = || -> Result<_> { Ok(truenear_core::npy::parse(Bytes::from(read_whole(path)?))?) };
    let parsed = parse().with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(parsed.rows() > 0, "{} has no rows", path.display());
    let usable = parsed.storage() == Storage::F32 && parsed.bytes().as_ptr().cast::<f32>().is_aligned();
    Ok(if usable { parsed } else { matrix(parsed.dimension() as usize, parsed.to_f32()) })
}

/// The rows of a file to store, and the queries: those given, or else the rest of its rows.
fn split(file: Matrix, rows: Option<usize>, given: Option<Matrix>) -> Result<(Matrix, Queries)> {
    let total = file.rows();
    let held_out = if given.is_some() { 0 } else { (total / 10).min(HELD_OUT_MAX) };
    let rows = rows.unwrap_or(total - held_out);
    ensure!(rows <= total, "it has {total} rows, and --rows asks for {rows}");
    let queries = given.unwrap_or_else(|| file.slice(rows..total));
    ensure!(queries.rows() > 0, "no row is left to be a query; give --queries, or fewer --rows");
    Ok((file.slice(0..rows), Queries::Given(queries)))
}

/// The values as `storage` will hold them.
fn rounded(vectors: Matrix, storage: Storage) -> Matrix {
    if storage == Storage::F32 {
        return vectors;
    }
    let dimension = vectors.dimension() as usize;
    let mut values = vec![0.0; vectors.rows() * dimension];
    values.par_chunks_mut(dimension).enumerate().for_each(|(at, out)| {
        out.copy_from_slice(row(&vectors, at));
        round(out, storage);
    });
    matrix(dimension, values)
}

fn round(values: &mut [f32], storage: Storage) {
    if storage == Storage::F16 {
        Vec::<f16>::from_f32_slice(values).convert_to_f32_slice(values);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_far_query_is_half_noise() {
        let query = [3.0; 1024];
        let plain = Dataset::literal(truenear_core::Metric::Dot, 1024, &query, &query);
        let data = Dataset { noise: Some(Generator::new(None, 1024, 5)), ..plain };
        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>() / (9.0 * 1024.0);
        let far = data.query(0);
        assert!((dot(&far, &far) - 1.0).abs() < 0.1 && (dot(&far, &query).powi(2) - 0.5).abs() < 0.1);
        assert_eq!(far, data.query(0));
        assert_ne!(far, data.query(1));
    }
}
