//! The four terms that each row has in the bound, and the factors that a query has for them.

use bytemuck::{Pod, Zeroable};

use super::{BLOCK_ROWS, Products};

pub(crate) struct RowTerms {
    pub scale: f32,
    pub bias: f32,
    pub error_norm: f32,
    pub code_norm: f32,
}

/// The terms of a block's rows, in columns.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct BlockTerms {
    pub scale: [f32; BLOCK_ROWS],
    pub bias: [f32; BLOCK_ROWS],
    pub error_norm: [f32; BLOCK_ROWS],
    pub code_norm: [f32; BLOCK_ROWS],
}

impl BlockTerms {
    pub fn set(&mut self, lane: usize, RowTerms { scale, bias, error_norm, code_norm }: RowTerms) {
        (self.scale[lane], self.bias[lane]) = (scale, bias);
        (self.error_norm[lane], self.code_norm[lane]) = (error_norm, code_norm);
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Factors {
    pub scale: f32,
    pub alpha: f32,
    pub per_error_norm: f32,
    pub per_code_norm: f32,
}

impl Factors {
    /// A row's likely score in the units of a threshold, and a margin. Their sum is never less than the true score.
    #[inline(always)]
    pub fn estimate(&self, product: i32, terms: &BlockTerms, lane: usize) -> (f32, f32) {
        (
            product as f32 * terms.scale[lane] * self.scale + self.alpha * terms.bias[lane],
            self.per_error_norm * terms.error_norm[lane] + self.per_code_norm * terms.code_norm[lane],
        )
    }

    /// A bit for each row of a block whose bound reaches `threshold`.
    #[inline(always)]
    pub fn reaching(&self, products: &Products, terms: &BlockTerms, threshold: f32) -> u32 {
        let mut bits = 0;
        for (lane, &product) in products.iter().enumerate() {
            let (estimate, margin) = self.estimate(product, terms, lane);
            bits |= u32::from(estimate + margin >= threshold) << lane;
        }
        bits
    }
}
