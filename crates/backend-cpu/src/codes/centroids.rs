//! Centroids, coded as rows are, so that the same kernels rank them for queries and find the nearest for rows.

use bytemuck::{Zeroable, cast_slice_mut};
use truenear_core::Metric;
use truenear_device::Centroids;

use super::bound::{Encoder, PreparedQuery};
use super::kernel::{BLOCK_ROWS, BlockTerms, Kernel, Products, Quad, Step};

/// Vectors that are best compared with the centroids together.
pub(crate) const GROUP_VECTORS: usize = 16;

pub(crate) struct CodedCentroids {
    /// Around the mean of the centroids.
    encoder: Encoder,
    kernel: Kernel,
    count: usize,
    codes: Vec<Step>,
    terms: Vec<BlockTerms>,
}

/// One vector's products with all the centroids.
pub(crate) struct Compared<'a> {
    centroids: &'a CodedCentroids,
    prepared: PreparedQuery,
    products: Vec<Products>,
}

impl CodedCentroids {
    /// `metric` is dot or l2.
    pub fn new(centroids: &Centroids, metric: Metric, kernel: Kernel) -> Self {
        let (count, dimension) = (centroids.count() as usize, centroids.field.dimension as usize);
        let encoder = Encoder::around(metric, &centroids.mean());
        let (steps, blocks) = (dimension.div_ceil(size_of::<Quad>()), count.div_ceil(BLOCK_ROWS));
        let (mut codes, mut terms) =
            (vec![Step::zeroed(); blocks * steps], vec![BlockTerms::zeroed(); blocks]);
        let (mut centred, mut code) = (Vec::new(), vec![0; steps]);
        for (cell, centroid) in centroids.rows().enumerate() {
            let (block, lane) = (cell / BLOCK_ROWS, cell % BLOCK_ROWS);
            let own = kernel.vectorised(
                #[inline(always)]
                || encoder.encode_row(centroid, &mut centred, cast_slice_mut(&mut code)),
            );
            terms[block].set(lane, own);
            kernel.store(&code, &mut codes[block * steps..], lane);
        }
        Self { encoder, kernel, count, codes, terms }
    }

    /// Takes up to [`GROUP_VECTORS`].
    #[inline(always)]
    pub fn compare(&self, vectors: &[&[f64]]) -> Vec<Compared<'_>> {
        let (mut prepared, mut centred) = (Vec::with_capacity(vectors.len()), Vec::new());
        for values in vectors {
            prepared.push(self.encoder.prepare(values, &mut centred, self.kernel));
        }
        let codes: Vec<_> = prepared.iter().map(|query| &query.code).collect();
        let mut all: Vec<_> = vectors.iter().map(|_| Vec::with_capacity(self.terms.len())).collect();
        let mut products = [[0; BLOCK_ROWS]; GROUP_VECTORS];
        for steps in self.codes.chunks(self.codes.len() / self.terms.len()) {
            self.kernel.products(steps, &codes, &mut products);
            all.iter_mut().zip(&products).for_each(|(all, products)| all.push(*products));
        }
        prepared
            .into_iter()
            .zip(all)
            .map(|(prepared, products)| Compared { centroids: self, prepared, products })
            .collect()
    }
}

impl Compared<'_> {
    /// Each centroid's estimate, with this many times its margin.
    #[inline(always)]
    pub fn estimates(&self, margins: f32) -> Vec<f32> {
        let mut all = vec![[0.0; BLOCK_ROWS]; self.products.len()];
        for ((own, products), terms) in all.iter_mut().zip(&self.products).zip(&self.centroids.terms) {
            for (lane, own) in own.iter_mut().enumerate() {
                let (estimate, margin) = self.prepared.code.factors.estimate(products[lane], terms, lane);
                *own = estimate + margins * margin;
            }
        }
        let mut all = all.into_flattened();
        all.truncate(self.centroids.count);
        all
    }

    /// For each centroid, a signed score that its own does not exceed.
    #[inline(always)]
    pub fn score_bounds(&self) -> Vec<f32> {
        let mut bounds = self.estimates(1.0);
        for bound in &mut bounds {
            *bound = self.prepared.score_bound(*bound);
        }
        bounds
    }
}
