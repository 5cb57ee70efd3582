//! Files one after another, as one run of rows.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use truenear_core::{Matrix, PointId, Schema};

use crate::limits::BLOCK_BYTES;
use crate::open::{Opened, open};
use crate::reader::{Entry, Reader, Row};
use crate::source::{Progress, STANDARD_INPUT, is_plain, regular_size};
use crate::table::Inference;
use crate::write::IdKind;
use crate::{FileError, FileFault, Place, ReadOptions, RowFault};

/// Rows read before the first is used, so that one odd row does not decide what the others must be like.
const AHEAD_ROWS: usize = 256;

pub struct Input {
    paths: Vec<PathBuf>,
    options: ReadOptions,
    progress: Progress,
    opened: usize,
    file: Option<OpenFile>,
    /// The schema in the first file that is an export.
    exported: Option<Schema>,
    notes: Vec<String>,
    inference: Inference,
}

struct OpenFile {
    name: Arc<str>,
    /// `None` once it has ended or failed.
    reader: Option<Box<dyn Reader>>,
    ahead: VecDeque<Entry>,
    /// The error that comes after the rows in `ahead`.
    failure: Option<FileFault>,
    /// Rows taken.
    rows: u64,
    /// Known from the first good rows on.
    has_ids: Option<bool>,
    has_noted_infinity: bool,
}

fn name_of(path: &Path) -> Arc<str> {
    if path == Path::new(STANDARD_INPUT) { "standard input".into() } else { path.to_string_lossy().into() }
}

impl Input {
    /// Fails at once if a file is missing, or if one that is cheap to open twice has a bad header.
    pub fn open(paths: &[PathBuf], options: ReadOptions) -> Result<Self, FileError> {
        for (at, path) in paths.iter().enumerate().filter(|(_, path)| *path != Path::new(STANDARD_INPUT)) {
            let check = || {
                if path.metadata()?.is_dir() || (at > 0 && is_plain(path)?) {
                    open(path, &options, &Progress::default())?;
                }
                Ok(())
            };
            check().map_err(|fault| FileError { file: name_of(path), fault })?;
        }
        Ok(Self::unchecked(paths, options))
    }

    fn unchecked(paths: &[PathBuf], options: ReadOptions) -> Self {
        let (paths, progress) = (paths.to_vec(), Progress::default());
        let (notes, inference) = Default::default();
        Self { paths, options, progress, opened: 0, file: None, exported: None, notes, inference }
    }

    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }

    /// The size of all the files, unless one is a pipe.
    pub fn total_bytes(&self) -> Option<u64> {
        self.paths.iter().map(|path| regular_size(path)).sum()
    }

    /// What the ids of the first rows are. Rows that have none get integers.
    pub fn id_kind(&mut self) -> Result<IdKind, FileError> {
        self.reach_entry()?;
        let ids = || self.rows_ahead().filter_map(|row| row.id.as_ref());
        let is_text = |id: &PointId| matches!(id, PointId::Text(_));
        Ok(IdKind::of(!ids().all(is_text), ids().any(is_text)))
    }

    /// Makes sure that there is an entry to take. `false` after the last file.
    pub(crate) fn reach_entry(&mut self) -> Result<bool, FileError> {
        loop {
            if let Some(file) = &mut self.file {
                if file.ahead.is_empty() {
                    file.read_ahead();
                }
                if !file.ahead.is_empty() {
                    return Ok(true);
                }
                if let Some(fault) = file.failure.take() {
                    return Err(FileError { file: file.name.clone(), fault });
                }
            }
            let Some(path) = self.paths.get(self.opened) else { return Ok(false) };
            let name = name_of(path);
            let (notes, reader) =
                self.open_next().map_err(|fault| FileError { file: name.clone(), fault })?;
            self.opened += 1;
            self.exported = self.exported.take().or_else(|| reader.schema());
            self.notes.extend(notes.into_iter().map(|note| format!("{name}: {note}")));
            let ahead = VecDeque::new();
            self.file = Some(OpenFile {
                name,
                reader: Some(reader),
                ahead,
                failure: None,
                rows: 0,
                has_ids: None,
                has_noted_infinity: false,
            });
        }
    }

    /// Opens the next file, and gives its notes and its reader. The first table has every later one read too, so
    /// that cells which would merge are found across files. A pipe waits for its turn, as does a file's fault.
    fn open_next(&mut self) -> Result<(Vec<String>, Box<dyn Reader>), FileFault> {
        let mut table = match open(&self.paths[self.opened], &self.options, &self.progress)? {
            Opened::Ready(reader) => return Ok((reader.notes(), reader)),
            Opened::Table(table) => table,
        };
        if !self.inference.has_read(self.opened) {
            self.inference.read(self.opened, &mut table)?;
            for (at, path) in self.paths.iter().enumerate().skip(self.opened + 1) {
                if regular_size(path).is_some()
                    && !self.inference.has_read(at)
                    && let Ok(Opened::Table(mut later)) = open(path, &self.options, &Progress::default())
                {
                    self.inference.read(at, &mut later)?;
                }
            }
        }
        Ok((self.inference.apply(self.opened, &mut table)?, table))
    }

    /// Takes the entry that was reached, with its first row's place. Of a block, it takes the rows that
    /// `wanted` counts, which must be at least one.
    pub(crate) fn take(&mut self, wanted: impl FnOnce(&Matrix) -> usize) -> (Place, Entry) {
        let file = self.file.as_mut().expect("an entry was reached");
        let mut place = Place { file: file.name.clone(), row: file.rows + 1, line: None };
        let entry = match file.ahead.pop_front().expect("an entry was reached") {
            Entry::Block(block) => {
                let rows = wanted(&block).clamp(1, block.rows());
                if rows < block.rows() {
                    file.ahead.push_front(Entry::Block(block.slice(rows..block.rows())));
                }
                file.rows += rows as u64;
                Entry::Block(block.slice(0..rows))
            }
            Entry::Row { line, row } => {
                file.rows += 1;
                place.line = line;
                if row.as_ref().is_ok_and(|row| row.lost_infinity) && !file.has_noted_infinity {
                    file.has_noted_infinity = true;
                    self.notes.push(format!("{}: infinities become null, since a payload cannot hold them; the first is in row {}", file.name, file.rows));
                }
                let row = row.and_then(|row| match (row.id.is_some(), file.has_ids) {
                    (false, Some(true)) => Err(RowFault::NoId),
                    (true, Some(false)) => Err(RowFault::StrayId),
                    _ => Ok(row),
                });
                Entry::Row { line, row }
            }
        };
        (place, entry)
    }

    /// Whether the rows of the current file have ids of their own.
    pub(crate) fn has_ids(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.has_ids == Some(true))
    }

    pub(crate) fn take_note(&mut self) -> Option<String> {
        (!self.notes.is_empty()).then(|| self.notes.remove(0))
    }

    /// The schema that an export carries, unless an option has chosen other columns or fields.
    pub(crate) fn exported_schema(&self) -> Option<&Schema> {
        self.exported
            .as_ref()
            .filter(|_| self.options.vector_column.is_none() && self.options.field.is_empty())
    }

    fn entries_ahead(&self) -> impl Iterator<Item = &Entry> {
        self.file.iter().flat_map(|file| &file.ahead)
    }

    fn rows_ahead(&self) -> impl Iterator<Item = &Row> {
        self.entries_ahead().filter_map(Entry::good_row)
    }

    /// Each field's dimension: the commonest in the rows ahead, or the first of those as common. `None` if
    /// no good row is ahead. A sparse field has none.
    pub(crate) fn dimensions(&self) -> Option<BTreeMap<String, Option<u32>>> {
        if let Some(Entry::Block(block)) = self.entries_ahead().find(|entry| matches!(entry, Entry::Block(_)))
        {
            return Some(BTreeMap::from([(self.options.field.clone(), Some(block.dimension()))]));
        }
        self.rows_ahead().next()?;
        let mut seen = BTreeMap::<&str, Vec<u32>>::new();
        for (field, vector) in self.rows_ahead().flat_map(|row| &row.vectors) {
            seen.entry(field).or_default().push(vector.dimension());
        }
        let commonest = |all: &[u32]| {
            all.iter().copied().min_by_key(|&one| Reverse(all.iter().filter(|&&other| other == one).count()))
        };
        let sparse = self.rows_ahead().flat_map(|row| &row.sparse).map(|(field, _)| (field.clone(), None));
        let mut found =
            sparse.chain(seen.iter().map(|(&field, all)| (field.to_owned(), commonest(all)))).collect();
        if self.exported.is_none()
            && self.rows_ahead().any(|row| row.fields_vary)
            && self.total_bytes().is_some()
        {
            self.add_later_fields(&mut found);
        }
        Some(found)
    }

    /// Reads all the files once more, since a field's first vector may be in the last row. Their faults are
    /// left for the real reading to report.
    fn add_later_fields(&self, found: &mut BTreeMap<String, Option<u32>>) {
        let mut again = Self::unchecked(&self.paths, self.options.clone());
        while found.len() <= truenear_core::limits::FIELDS_MAX && again.reach_entry().unwrap_or(false) {
            if let (_, Entry::Row { row: Ok(row), .. }) = again.take(Matrix::rows) {
                for (field, vector) in row.vectors {
                    found.entry(field).or_insert(Some(vector.dimension()));
                }
                for (field, _) in row.sparse {
                    found.entry(field).or_default();
                }
            }
        }
    }

    pub(crate) fn field(&self) -> &str {
        &self.options.field
    }
}

impl OpenFile {
    fn read_ahead(&mut self) {
        let mut bytes = 0;
        while let Some(reader) =
            self.reader.as_mut().filter(|_| self.ahead.len() < AHEAD_ROWS && bytes < BLOCK_BYTES)
        {
            match reader.next() {
                Ok(Some(entry)) => {
                    bytes += match &entry {
                        Entry::Row { row: Ok(row), .. } => row.bytes(),
                        // Stop reading ahead here, since finding the end of an overlong row may take long.
                        Entry::Block(_) | Entry::Row { row: Err(RowFault::TooLong), .. } => BLOCK_BYTES,
                        Entry::Row { .. } => 0,
                    };
                    self.ahead.push_back(entry);
                }
                ended => (self.reader, self.failure) = (None, ended.err()),
            }
        }
        let mut ids = self.ahead.iter().filter_map(Entry::good_row).map(|row| row.id.is_some()).peekable();
        if self.has_ids.is_none() && ids.peek().is_some() {
            self.has_ids = Some(ids.any(|has_id| has_id));
        }
    }
}
