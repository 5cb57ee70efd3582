//! The structures that kernels read, declared once for Rust and WGSL. `kernels/wgsl/` explains their use.

use bytemuck::NoUninit;
use truenear_core::{DenseField, Metric, Storage};

/// An index that stands for an absent array.
pub(crate) const NONE: u32 = u32::MAX;
/// Words between counts that many threads add to.
pub(crate) const COUNT_WORDS: u32 = 8;

/// A structure of 32-bit fields.
pub(crate) trait Shared: NoUninit {
    const NAME: &str;
    const FIELDS: &[(&str, &str)];

    /// Its WGSL declaration under `name`.
    fn declared_as(name: &str) -> String {
        let fields: Vec<_> = Self::FIELDS.iter().map(|(field, kind)| format!("{field}: {kind}")).collect();
        format!("struct {name} {{ {} }}\n", fields.join(", "))
    }

    /// Its declaration, its length, and a function that reads one from the argument buffer.
    fn record() -> String {
        let fields = Self::FIELDS.iter().enumerate();
        let reads: Vec<_> =
            fields.map(|(at, (_, kind))| format!("bitcast<{kind}>(arguments[at + {at}u])")).collect();
        let (name, upper, lower) = (Self::NAME, Self::NAME.to_uppercase(), Self::NAME.to_lowercase());
        format!(
            "{}const {upper}_WORDS = {}u;\nfn read_{lower}(at: u32) -> {name} {{ return {name}({}); }}\n",
            Self::declared_as(name),
            reads.len(),
            reads.join(", ")
        )
    }
}

macro_rules! shared {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ident),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, NoUninit)]
        #[repr(C)]
        pub struct $name { $(pub $field: $type),* }

        impl Shared for $name {
            const NAME: &str = stringify!($name);
            const FIELDS: &[(&str, &str)] = &[$((stringify!($field), stringify!($type))),*];
        }
    )*};
}

shared! {
    /// What every dispatch is told: where it starts in its grid, the field, and the segment that it reads. Terms and
    /// vectors are counted in quads, and labels and ordinals in words.
    Frame {
        first_group: u32, zero: u32,
        dimension: u32, chunks: u32, row_quads: u32, lanes: u32, metric: u32, is_half: u32,
        first_row: u32, rows: u32, terms_at: u32, labels_at: u32, vectors_at: u32,
        ordinals_at: u32, is_staged: u32, unused: u32,
    }

    Search {
        queries: u32, specs_at: u32, live_count: u32, allowed_words: u32, centre_at: u32, centre_norm: f32,
        values_at: u32, codes_at: u32, queries_at: u32, entries_at: u32, slices_at: u32,
        survivors_at: u32, sample_at: u32, outcomes_at: u32, hits_at: u32,
        capacity: u32, survivors_max: u32, direct_max: u32, slices: u32, merges: u32,
        sample_stride: u32, sample_groups: u32, sample_thinning: u32, samples_rows: u32, sample_margin: f32,
        blocks: u32, first_turn: u32, end_turn: u32, is_sample: u32, is_fallback: u32,
        list_at: u32, listed: u32, unfetched_at: u32,
        weights_at: u32, axes_width: u32, pass_width: u32, unit: f32, narrow_at: u32, counts_at: u32,
        ranges_at: u32, ranges: u32, readers_at: u32, is_seed: u32,
        is_centred: u32, centres_at: u32, recentred_at: u32, first_reader: u32, end_reader: u32,
    }
    /// `floor` is the worst signed score wanted, kept finite, and `least` is the same exactly, as a key. `estimate`
    /// is a threshold that an earlier job has found.
    QuerySpec {
        vector_at: u32, is_pooled: u32, allowed_at: u32, allowed_count_at: u32,
        k: u32, sample_rank: u32, floor: f32, least: u32, first_hit: u32, estimate: f32, scanned_route: u32,
    }
    /// Rows of one cell and its readers, with the number of their first item in a dispatch.
    CellRange { first_row: u32, end_row: u32, first_reader: u32, readers: u32, first_item: u32 }
    /// A query of multivectors.
    MultiQuery { first_vector: u32, end_vector: u32, allowed_at: u32 }
    /// Adjacent rows of a point and adjacent vectors of a query, whose pairs one workgroup scores.
    MultiPiece { first_place: u32, rows: u32, first_vector: u32, vectors: u32, results_at: u32 }

    Masks {
        masks_at: u32, leaves_at: u32, leaves: u32, labels_at: u32, bits_at: u32,
        window_words: u32, first_word: u32, piece_words: u32, is_last: u32, blocks: u32,
    }
    Mask { allowed_at: u32, allowed_count_at: u32, steps_at: u32, steps: u32, excluded_at: u32, excluded: u32 }
    /// A test of one label, whose results go to bitmap `slot`. A list has its place in `low` and its length in `high`.
    Leaf { op: u32, slot: u32, low: u32, low_top: u32, high: u32, high_top: u32 }
    /// A step of a filter. For a test, `value` is its slot.
    Instruction { op: u32, value: u32, counter_bits: u32 }

    Encode { first: u32, end: u32, centre_at: u32 }
    Project { first: u32, end: u32, weights_at: u32, axes_width: u32, pass_width: u32, unit: f32 }
    /// The last three are where the first copy goes.
    Repack { rows_at: u32, count: u32, vectors_at: u32, labels_at: u32, ordinals_at: u32 }
    Gather { pairs_at: u32, count: u32, members_at: u32 }
    Scatter { slots_at: u32, count: u32 }
    Pool {
        edges_at: u32, weights_at: u32, divisors_at: u32, members_at: u32, sums_at: u32,
        carried_at: u32, carry_at: u32,
        first_bag: u32, end_bag: u32, first_member: u32, end_member: u32,
    }
    Check { flag_at: u32 }
}

impl From<&DenseField> for Frame {
    fn from(field: &DenseField) -> Self {
        let chunks = field.dimension.div_ceil(16);
        let wide = chunks.next_power_of_two();
        Self {
            dimension: field.dimension,
            chunks,
            row_quads: field.row_bytes().div_ceil(16) as u32,
            lanes: wide.min(32).max(wide / 8),
            metric: match field.metric {
                Metric::Cosine => 0,
                Metric::Dot => 1,
                Metric::L2 => 2,
                Metric::Manhattan => 3,
            },
            is_half: (field.storage == Storage::F16).into(),
            ..Self::default()
        }
    }
}
