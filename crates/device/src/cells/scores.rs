//! Scores queries for every centroid in float32, for a back end that has no quicker way on the host.

use rayon::prelude::*;
use truenear_core::{DenseField, Metric};

use super::Centroids;
use crate::linear::{Factor, TASK_ROWS};

/// Covers the products that underflow.
const PRODUCT_FLOOR: f64 = 1e-36;

/// Centroids less their mean, so that a large offset costs no precision.
pub struct CentroidScorer {
    field: DenseField,
    mean: Vec<f32>,
    centred: Vec<f32>,
    norms: Vec<f64>,
}

/// The scores of some queries. Those of a query that is not finite mean nothing.
pub struct CentroidScores {
    field: DenseField,
    mean_norm: f64,
    centroid_norms: Vec<f64>,
    /// Each query's length, which under l2 is from the mean, and its product with the mean.
    queries: Vec<(f64, f64)>,
    /// For each stretch of centroids, their products with each query in turn.
    products: Vec<Vec<f32>>,
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

impl CentroidScorer {
    pub fn new(centroids: &Centroids) -> Self {
        let mean = centroids.mean();
        let centred: Vec<_> =
            centroids.values().iter().zip(mean.iter().cycle()).map(|(value, mean)| value - mean).collect();
        let norms = centred.chunks(mean.len()).map(|row| dot(row, row).sqrt()).collect();
        Self { field: centroids.field, mean, centred, norms }
    }

    pub fn score<'a>(&self, vectors: impl Iterator<Item = &'a [f32]>) -> CentroidScores {
        let (dimension, mut values, mut queries) = (self.mean.len(), Vec::new(), Vec::new());
        for vector in vectors {
            match self.field.metric {
                Metric::Cosine => {
                    let norm = dot(vector, vector).sqrt();
                    values.extend(vector.iter().map(|&value| (f64::from(value) / norm) as f32));
                }
                Metric::Dot => values.extend(vector),
                Metric::L2 | Metric::Manhattan => {
                    values.extend(vector.iter().zip(&self.mean).map(|(value, mean)| value - mean))
                }
            }
            let own = &values[values.len() - dimension..];
            queries.push((dot(own, own).sqrt(), dot(own, &self.mean)));
        }
        let multiply = |centroids: &[f32]| {
            let mut products = vec![0.0; queries.len() * (centroids.len() / dimension)];
            Factor::new(&values, dimension)
                .times(Factor::new(centroids, dimension).transposed(), &mut products);
            products
        };
        let products = self.centred.par_chunks(TASK_ROWS * dimension).map(multiply).collect();
        let mean_norm = dot(&self.mean, &self.mean).sqrt();
        CentroidScores { field: self.field, mean_norm, centroid_norms: self.norms.clone(), queries, products }
    }
}

impl CentroidScores {
    /// Calls `each` with the number of every query, on all cores.
    pub fn map<T: Send>(&self, each: impl Fn(usize) -> T + Sync) -> Vec<T> {
        (0..self.queries.len()).into_par_iter().with_min_len(8).map(&each).collect()
    }

    /// The length of a query as it is scored, under dot and cosine.
    pub fn norm(&self, query: usize) -> f64 {
        self.queries[query].0
    }

    /// The query's product with each centred centroid, and the length of that centroid.
    fn products(&self, query: usize) -> impl Iterator<Item = (f64, f64)> {
        let own = self.products.iter().flat_map(move |all| {
            let count = all.len() / self.queries.len();
            &all[query * count..][..count]
        });
        own.map(|&product| f64::from(product)).zip(self.centroid_norms.iter().copied())
    }

    /// Values that order the cells as the query's scores for their centroids do.
    pub fn estimates(&self, query: usize) -> Vec<f32> {
        let share = if self.field.metric.is_distance() { 0.5 } else { 0.0 };
        self.products(query).map(|(product, norm)| (product - share * norm * norm) as f32).collect()
    }

    /// For each centroid, a signed score that the query's own does not exceed. Under dot and cosine, that leaves room for
    /// an error of `rounding` times the product of their lengths.
    pub fn bounds(&self, query: usize, rounding: f64) -> Vec<f32> {
        let (query_norm, along) = self.queries[query];
        let summing = f64::from(self.field.dimension + 16) * f64::from(f32::EPSILON);
        let bound = |(product, norm): (f64, f64)| match self.field.metric.is_distance() {
            true => {
                let squares = (1.0 - summing) * (query_norm * query_norm + norm * norm);
                -(squares - 2.0 * product - PRODUCT_FLOOR).max(0.0).sqrt()
            }
            false => {
                along
                    + product
                    + query_norm * (summing * norm + rounding * (norm + self.mean_norm))
                    + PRODUCT_FLOOR
            }
        };
        self.products(query).map(|own| (bound(own) as f32).next_up()).collect()
    }
}

#[cfg(test)]
mod tests {
    use truenear_core::Storage;

    use super::*;

    #[test]
    fn bounds_are_certain_and_close_even_far_from_the_origin() {
        let value = |at: usize| (at * at * 7919 % 1009) as f32 / 1009.0;
        for (metric, offset, size) in
            [(Metric::Dot, 0.0, 1e14), (Metric::L2, 1e4, 1.0), (Metric::L2, 0.0, 1e-3)]
        {
            let values: Vec<_> = (0..303 * 70).map(|at| offset + size * value(at)).collect();
            let field = DenseField::new(70, metric, Storage::F32);
            let centroids = Centroids::new(field, values[..300 * 70].to_vec()).unwrap();
            let queries = values[298 * 70..].chunks(70);
            let scores = CentroidScorer::new(&centroids).score(queries.clone());
            for (at, query) in queries.enumerate() {
                for (centroid, bound) in centroids.rows().zip(scores.bounds(at, 1e-7)) {
                    let gap: Vec<_> = query.iter().zip(centroid).map(|(q, c)| q - c).collect();
                    let (score, room) = match metric {
                        Metric::Dot => (dot(query, centroid), 1e-3 * f64::from(size).powi(2)),
                        _ => (-dot(&gap, &gap).sqrt(), 0.02 * f64::from(size)),
                    };
                    assert!((score..score + room).contains(&bound.into()), "{metric:?}: {bound} for {score}");
                }
            }
        }
    }
}
