//! One job's commands and the space that they need, written down before any of it reaches the device.

use std::ops::Range;
use std::rc::Rc;

use bytemuck::NoUninit;
use truenear_device::{HostRows, RowTag, slot_bytes};
use wgpu::{BindGroup, Buffer};

use crate::kernels::params::{Frame, Shared};
use crate::kernels::{JOB_BYTES, Kernel};

/// The words at the start of a job's output, which hold two timestamps.
pub(crate) const TIMESTAMP_WORDS: u32 = 4;

/// A scratch array of `kernels/wgsl/common/common.wgsl`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Space {
    Quads,
    Words,
    /// These start as zeros.
    Counters,
}

impl Space {
    pub fn item_bytes(self) -> u64 {
        if self == Self::Quads { 16 } else { 4 }
    }

    pub fn at(self, item: u32) -> Location {
        Location { space: self, offset: u64::from(item) * self.item_bytes() }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Location {
    pub space: Space,
    /// In bytes.
    pub offset: u64,
}

impl Location {
    pub fn skip(self, words: usize) -> Self {
        Self { offset: self.offset + 4 * words as u64, ..self }
    }
}

/// Offsets are in bytes. `Stage` copies rows from host memory to the start of a staging buffer. A copy from no buffer is
/// from the arguments.
pub(crate) enum Command {
    Dispatch(Box<Dispatch>),
    Copy { from: Option<Buffer>, offset: u64, to: Location, bytes: u64 },
    Clear { at: Location, bytes: u64 },
    Write { to: Buffer, offset: u64, words: Vec<u32> },
    Stage { to: Buffer, runs: Vec<Run> },
}

pub(crate) struct Dispatch {
    pub kernel: Kernel,
    pub groups: u32,
    /// A frame, and then the kernel's task.
    pub job: [u8; JOB_BYTES],
    pub source: Option<BindGroup>,
    pub sink: Option<BindGroup>,
}

pub(crate) struct Script {
    /// What the host sends for kernels to read.
    pub arguments: Vec<u32>,
    pub commands: Vec<Command>,
    /// Items taken of each space.
    taken: [u64; 3],
    /// The first words of the scratch space, which go back to the host.
    pub output_words: u32,
}

impl Default for Script {
    fn default() -> Self {
        Self {
            arguments: Vec::new(),
            commands: Vec::new(),
            taken: [0, TIMESTAMP_WORDS.into(), 0],
            output_words: 0,
        }
    }
}

impl Script {
    /// Returns the items' place in the argument buffer.
    pub fn put<T: NoUninit>(&mut self, items: &[T]) -> u32 {
        let at = self.arguments.len() as u32;
        self.arguments.extend_from_slice(bytemuck::cast_slice(items));
        at
    }

    /// Returns the items' place. If that does not fit 32 bits, the script is too large to be run.
    pub fn take(&mut self, space: Space, items: u64) -> u32 {
        let at = self.taken[space as usize];
        self.taken[space as usize] += items;
        at as u32
    }

    /// Takes words that the host will read. Call it before taking any others.
    pub fn take_output(&mut self, words: u64) -> u32 {
        let at = self.take(Space::Words, words);
        self.output_words = at + words as u32;
        at
    }

    pub fn bytes(&self, space: Space) -> u64 {
        self.taken[space as usize] * space.item_bytes()
    }

    /// Copies `words` of a buffer, from word `first` on.
    pub fn copy(&mut self, from: &Buffer, first: u32, to: Location, words: usize) {
        let (offset, bytes) = (4 * u64::from(first), 4 * words as u64);
        self.commands.push(Command::Copy { from: Some(from.clone()), offset, to, bytes });
    }

    /// Has whole quads from the host copied to scratch space, and returns their place.
    pub fn put_quads(&mut self, values: &[f32]) -> u32 {
        let at = self.take(Space::Quads, size_of_val(values) as u64 / 16);
        self.put_at(values, Space::Quads.at(at));
        at
    }

    /// Has items from the host copied to scratch space.
    pub fn put_at<T: NoUninit>(&mut self, items: &[T], to: Location) {
        let (offset, bytes) = (4 * u64::from(self.put(items)), size_of_val(items) as u64);
        self.commands.extend((bytes > 0).then_some(Command::Copy { from: None, offset, to, bytes }));
    }

    /// Writes to a buffer from word `first` on.
    pub fn write(&mut self, to: &Buffer, first: u32, words: Vec<u32>) {
        self.commands.push(Command::Write { to: to.clone(), offset: 4 * u64::from(first), words });
    }

    /// The same, before all its other commands.
    pub fn write_first(&mut self, to: &Buffer, first: u32, words: Vec<u32>) {
        self.write(to, first, words);
        self.commands.rotate_right(1);
    }

    pub fn clear(&mut self, at: Location, words: usize) {
        self.commands.extend((words > 0).then_some(Command::Clear { at, bytes: 4 * words as u64 }));
    }

    /// Runs a kernel that needs only the argument buffer and scratch space.
    pub fn run<T: Shared>(&mut self, kernel: Kernel, groups: u32, frame: &Frame, task: &T) {
        self.run_on(kernel, groups, (frame, task), None, None);
    }

    pub fn run_on<T: Shared>(
        &mut self,
        kernel: Kernel,
        groups: u32,
        (frame, task): (&Frame, &T),
        source: Option<&BindGroup>,
        sink: Option<&BindGroup>,
    ) {
        const {
            assert!(size_of::<Frame>() + size_of::<T>() <= JOB_BYTES && size_of::<Frame>().is_multiple_of(16))
        };
        let mut job = [0; JOB_BYTES];
        job[..size_of::<Frame>()].copy_from_slice(bytemuck::bytes_of(frame));
        job[size_of::<Frame>()..][..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(task));
        let dispatch = Dispatch { kernel, groups, job, source: source.cloned(), sink: sink.cloned() };
        self.commands.extend((groups > 0).then(|| Command::Dispatch(Box::new(dispatch))));
    }
}

/// Adjacent rows of a split segment.
pub(crate) type Run = (Rc<HostRows>, Range<u32>);

/// A write ordinal as the kernels hold it.
pub(crate) fn ordinal_words(tag: &RowTag) -> [u32; 2] {
    [tag.ordinal as u32, (tag.ordinal >> 32) as u32]
}

/// What a staging buffer holds of these rows. Scripts only name the rows, since a job may stage gigabytes.
pub(crate) fn staged_bytes(runs: &[Run]) -> Vec<u8> {
    let size = |(host, rows): &Run| rows.len() * (slot_bytes(host.row_bytes) + size_of::<RowTag>());
    let mut bytes = Vec::with_capacity(runs.iter().map(size).sum());
    for (host, rows) in runs {
        for vector in host.vectors(rows.clone()).chunks(host.row_bytes) {
            bytes.extend_from_slice(vector);
            bytes.resize(bytes.len().next_multiple_of(16), 0);
        }
    }
    let tags = || runs.iter().flat_map(|(host, rows)| rows.clone().map(|row| host.tag(row)));
    let words = tags().map(|tag| tag.label).chain(tags().flat_map(|tag| ordinal_words(&tag)));
    bytes.extend(words.flat_map(u32::to_ne_bytes));
    bytes
}
