//! Evaluates a predicate for all labels on the host, a page of each column at a time.

use std::array::from_fn;

use truenear_core::work::{self, Held, Stop};
use truenear_core::{Label, PAGE_LEN, Predicate, Words};

use crate::bits;

/// A bit for each label of one page of a column.
type Block = [u32; BLOCK_WORDS];
const BLOCK_WORDS: usize = PAGE_LEN / 32;
/// The comparisons that one thread makes at a time, in about a millisecond at most.
const TASK_COMPARISONS: usize = 1 << 19;

/// The labels that pass a predicate, and the reservation of their memory.
pub struct Passing(pub(crate) Vec<u32>, pub(crate) Held);

impl Passing {
    /// Tests the labels whose bits are set in `among`.
    pub fn of(predicate: &Predicate, among: &Words) -> Result<Self, Stop> {
        let memory = work::hold(among.capacity() * size_of::<u32>())?;
        let mut words = Vec::with_capacity(among.capacity());
        (0..among.page_count()).filter_map(|page| among.page(page)).for_each(|page| words.extend(page));
        let task_blocks = (TASK_COMPARISONS / PAGE_LEN / predicate.cost().max(1)).max(1);
        let blocks = words.as_chunks_mut::<BLOCK_WORDS>().0;
        work::map(blocks.chunks_mut(task_blocks).enumerate(), |(task, blocks)| {
            for (block, page) in blocks.iter_mut().zip(task * task_blocks..) {
                *block = passing(predicate, page, *block);
            }
            Ok::<_, Stop>(())
        })?;
        Ok(Self(words, memory))
    }

    /// A predicate that passes the same labels with one test. The caller reserves its memory.
    pub fn to_predicate(&self) -> Predicate {
        Predicate::Bit(bits::overwrite(Words::default(), &self.0))
    }

    pub fn count(&self) -> usize {
        bits::count(&self.0)
    }

    pub fn has(&self, label: Label) -> bool {
        bits::has(&self.0, label as usize)
    }

    /// Ascending.
    pub fn labels(&self) -> impl Iterator<Item = Label> {
        bits::ones(&self.0).map(|label| label as Label)
    }
}

/// The bits of `among` that pass, for the labels of one page.
fn passing(predicate: &Predicate, page: usize, among: Block) -> Block {
    if among == Block::default() {
        return among;
    }
    let first = page * PAGE_LEN;
    let passed: Block = match predicate {
        Predicate::Const(value) => [if *value { !0 } else { 0 }; BLOCK_WORDS],
        Predicate::Bit(bits) => from_fn(|at| bits.word(first / 32 + at)),
        Predicate::Range { column, min, max } if min <= max => {
            let values = column.page(page).unwrap_or(&[0; PAGE_LEN]).as_chunks::<32>().0;
            from_fn(|at| pack(&values[at].map(|value| u8::from(value.wrapping_sub(*min) <= max - min))))
        }
        Predicate::Labels(labels) => {
            let from = &labels[labels.partition_point(|&label| (label as usize) < first)..];
            let mut listed = Block::default();
            let own = from.iter().map(|&label| label as usize - first).take_while(|&at| at < PAGE_LEN);
            own.for_each(|at| bits::set(&mut listed, at));
            listed
        }
        Predicate::Shared(inner) => passing(inner, page, among),
        Predicate::Not(inner) => passing(inner, page, among).map(|word| !word),
        Predicate::All(parts) => parts.iter().fold(among, |left, part| passing(part, page, left)),
        Predicate::Any(parts) => parts.iter().fold(Block::default(), |found, part| {
            let more = passing(part, page, from_fn(|at| among[at] & !found[at]));
            from_fn(|at| found[at] | more[at])
        }),
        _ => from_fn(|at| predicate.passing(&from_fn(|bit| (first + 32 * at + bit) as Label), among[at])),
    };
    from_fn(|at| passed[at] & among[at])
}

/// From bytes that are 0 or 1 to bits. The product gathers the low bit of eight bytes in its top byte.
#[inline]
fn pack(flags: &[u8; 32]) -> u32 {
    let eights = flags.as_chunks::<8>().0;
    u32::from_le_bytes(from_fn(|at| {
        (u64::from_le_bytes(eights[at]).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8
    }))
}
