//! Scripts the kernels that turn a batch's views, filters and exclusions into bitmaps of allowed rows.
//!
//! A dispatch sees one column, so each test first gives a bitmap of its own, and programs then combine those.
//! Masks go in groups and rows in windows, so that the bitmaps stay within their share of the scratch space.

use std::ops::Range;

use truenear_core::Words;
use truenear_device::{Mask, Op, Program, Result, Rows, Step, TILE_ROWS, require};

use crate::Wgpu;
use crate::job::heap::Heap;
use crate::job::mirrors::Mirrors;
use crate::job::script::{Script, Space};
use crate::kernels::params::{COUNT_WORDS, Frame};
use crate::kernels::{Kernel, LOOP_TURNS_MAX, THREADS, params};
use crate::rows::spans;

/// Tests in one group of masks, unless a single filter has more.
const GROUP_LEAVES_MAX: usize = 1024;
const DEPTH_MAX: u32 = 256;
const SHEET_WORDS: u32 = THREADS / 32;

/// Where a batch's masks are.
#[derive(Clone, Copy)]
pub(crate) struct MaskPlaces {
    bits_at: u32,
    counts_at: u32,
    words: u32,
}

impl MaskPlaces {
    pub fn allowed_at(&self, mask: usize) -> u32 {
        self.bits_at + mask as u32 * self.words
    }

    pub fn allowed_count_at(&self, mask: usize) -> u32 {
        self.counts_at + mask as u32 * COUNT_WORDS
    }
}

/// Words in a bitmap of a table's rows, in whole sheets.
pub(crate) fn allowed_words(tiles: u32) -> u32 {
    (tiles * (TILE_ROWS / 32)).next_multiple_of(SHEET_WORDS)
}

/// Masks whose tests run together.
#[derive(Default)]
struct Group<'a> {
    masks: Vec<params::Mask>,
    /// Tests by the version of the column that they read.
    columns: Vec<(Option<&'a Words>, Vec<params::Leaf>)>,
    leaves: usize,
    depth: u32,
}

impl<'a> Group<'a> {
    fn instruction(&mut self, script: &mut Script, step: &Step<'a>) -> params::Instruction {
        let mut instruction = params::Instruction {
            op: step.op as u32,
            value: step.low as u32,
            counter_bits: step.counter_bits,
        };
        if !matches!(step.op, Op::Bit | Op::Range | Op::WideRange | Op::OneOf | Op::Labels) {
            return instruction;
        }
        (instruction.value, self.leaves) = (self.leaves as u32, self.leaves + 1);
        let (low, high) =
            step.list.map_or((step.low, step.high), |list| (script.put(list).into(), list.len() as u64));
        let leaf = params::Leaf {
            op: instruction.op,
            slot: instruction.value,
            low: low as u32,
            low_top: (low >> 32) as u32,
            high: high as u32,
            high_top: (high >> 32) as u32,
        };
        let is_same = |other: Option<&Words>| match (other, step.column) {
            (Some(a), Some(b)) => a.lineage().key() == b.lineage().key() && a.same_version(b),
            (a, b) => a.is_none() && b.is_none(),
        };
        match self.columns.iter_mut().find(|(column, _)| is_same(*column)) {
            Some((_, leaves)) => leaves.push(leaf),
            None => self.columns.push((step.column, vec![leaf])),
        }
        instruction
    }
}

/// Adds the commands that build a batch's masks to a script.
pub(crate) struct MaskWriter<'a> {
    pub heap: &'a Heap,
    pub mirrors: &'a mut Mirrors,
    pub rows: &'a Rows<'a, Wgpu>,
    /// The scratch space for the labels and tests of a window of rows.
    pub window_bytes: u64,
}

impl MaskWriter<'_> {
    pub fn write(&mut self, script: &mut Script, masks: &[Mask]) -> Result<MaskPlaces> {
        let (words, count) = (allowed_words(self.rows.tiles), masks.len() as u64);
        let places = MaskPlaces {
            bits_at: script.take(Space::Words, count * u64::from(words)),
            counts_at: script.take(Space::Counters, count * u64::from(COUNT_WORDS)),
            words,
        };
        let mut groups = Vec::<Group>::new();
        for (at, mask) in masks.iter().enumerate() {
            let allowed = Space::Words.at(places.allowed_at(at));
            self.mirrors.copy(self.heap, script, mask.live, allowed, words as usize)?;
            let program = mask.filter.map(Program::compile).unwrap_or_default();
            let turns: u32 = program.steps.iter().map(|step| 2 + step.counter_bits).sum();
            require(program.depth <= DEPTH_MAX, "a filter is too deep")?;
            require(
                turns <= LOOP_TURNS_MAX || !self.heap.context.capabilities.is_software,
                "a filter is too long",
            )?;
            if groups.last().is_none_or(|group| group.leaves + program.steps.len() > GROUP_LEAVES_MAX) {
                groups.push(Group::default());
            }
            let group = groups.last_mut().expect("just pushed");
            let instructions: Vec<_> =
                program.steps.iter().map(|step| group.instruction(script, step)).collect();
            group.depth = group.depth.max(program.depth);
            group.masks.push(params::Mask {
                allowed_at: places.allowed_at(at),
                allowed_count_at: places.allowed_count_at(at),
                steps_at: script.put(&instructions),
                steps: instructions.len() as u32,
                excluded_at: script.put(mask.exclude),
                excluded: mask.exclude.len() as u32,
            });
        }

        // For each word of a window there are 32 labels, and a word of each test.
        let leaves = groups.iter().map(|group| group.leaves as u64).max().unwrap_or(0);
        let sheets = (self.window_bytes / (4 * (32 + leaves) * u64::from(SHEET_WORDS))).max(1) as u32;
        let window_words = if leaves == 0 { words } else { words.min(sheets * SHEET_WORDS) };
        let task = params::Masks {
            labels_at: script.take(Space::Words, 32 * leaves.min(1) * u64::from(window_words)),
            bits_at: script.take(Space::Words, leaves * u64::from(window_words)),
            window_words,
            ..Default::default()
        };
        groups.iter().filter(|_| words > 0).try_for_each(|group| self.script_group(script, group, task))?;
        Ok(places)
    }

    fn script_group(&mut self, script: &mut Script, group: &Group, mut task: params::Masks) -> Result<()> {
        let (frame, words, count) =
            (Frame::from(&self.rows.field), allowed_words(self.rows.tiles), group.masks.len() as u32);
        task.masks_at = script.put(&group.masks);
        let leaves_at: Vec<u32> = group.columns.iter().map(|(_, leaves)| script.put(leaves)).collect();
        for first_word in (0..words).step_by(task.window_words as usize) {
            let window_words = task.window_words.min(words - first_word);
            if group.leaves > 0 {
                let window = 32 * first_word..32 * (first_word + window_words);
                copy_labels(script, self.rows, window, task.labels_at);
            }
            for ((column, leaves), &leaves_at) in group.columns.iter().zip(&leaves_at) {
                let tests = params::Masks { leaves_at, leaves: leaves.len() as u32, window_words, ..task };
                self.script_tests(script, &frame, *column, tests)?;
            }
            let blocks = window_words.div_ceil(THREADS);
            let kernel = Kernel::Combine { depth: group.depth.max(16).next_power_of_two() };
            let task = params::Masks { first_word, window_words, blocks, ..task };
            script.run(kernel, count * blocks, &frame, &task);
        }
        let blocks = group.masks.iter().map(|mask| mask.excluded.div_ceil(16 * THREADS)).max().unwrap_or(0);
        let task = params::Masks { window_words: words, blocks, ..task };
        script.run(Kernel::Exclude, count * blocks, &frame, &task);
        Ok(())
    }

    fn script_tests(
        &mut self,
        script: &mut Script,
        frame: &Frame,
        column: Option<&Words>,
        task: params::Masks,
    ) -> Result<()> {
        let workgroups = task.window_words / SHEET_WORDS * task.leaves.div_ceil(32);
        let pieces = column.map_or(Ok(Vec::new()), |column| self.mirrors.sync(self.heap, script, column))?;
        if pieces.is_empty() {
            script.run(Kernel::Leaves, workgroups, frame, &params::Masks { is_last: 1, ..task });
        }
        for (at, piece) in pieces.iter().enumerate() {
            let (first_word, piece_words) = (piece.first as u32, piece.words as u32);
            let task =
                params::Masks { first_word, piece_words, is_last: (at + 1 == pieces.len()).into(), ..task };
            script.run_on(Kernel::Leaves, workgroups, (frame, &task), Some(&piece.source.group), None);
        }
        Ok(())
    }
}

/// Rows in the gaps between segments get stale labels, which is harmless, since they are not live.
fn copy_labels(script: &mut Script, rows: &Rows<Wgpu>, window: Range<u32>, labels_at: u32) {
    for (segment, span) in spans(rows) {
        let both = span.start.max(window.start)..span.end.min(window.end);
        if !both.is_empty() {
            let ([first, ..], to) =
                (segment.starts(both.start - span.start), labels_at + (both.start - window.start));
            script.copy(segment.buffer(), first, Space::Words.at(to), both.len());
        }
    }
}
