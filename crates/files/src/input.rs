//! Files one after another, as one run of rows.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use truenear_core::limits::FIELDS_MAX;
use truenear_core::{PointId, Schema};

use crate::context::Context;
use crate::error::list;
use crate::json_text::to_json;
use crate::listing::{self, DataFile, Origin};
use crate::open::{Opened, open};
use crate::record::{Entry, Row, Rows};
use crate::source::Progress;
use crate::table::Inference;
use crate::vector::Vector;
use crate::write::IdKind;
use crate::{FileError, FileFault, Format, Place, ReadOptions, RowFault};

/// What is read before the first row is used, so that one odd row does not decide what the others must be like.
const AHEAD_ROWS: usize = 256;
const AHEAD_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Input {
    files: Vec<DataFile>,
    /// The partition keys that are text in some folder, and so in all: `month=10` beside `month=09`.
    text_keys: HashSet<String>,
    options: ReadOptions,
    progress: Progress,
    opened: usize,
    file: Option<OpenFile>,
    /// The schema in the first file that has one.
    schema: Option<Schema>,
    notes: Vec<String>,
    inference: Inference,
}

struct OpenFile {
    name: Arc<str>,
    context: Arc<Context>,
    /// `None` once it has ended or failed.
    reader: Option<Rows>,
    ahead: VecDeque<Entry>,
    /// The error that comes after the rows in `ahead`.
    failure: Option<FileFault>,
    /// Rows and notes taken.
    rows: u64,
    notes: usize,
    /// Known from the first good rows on.
    has_ids: Option<bool>,
}

impl Input {
    /// Each path is a file, a folder, or an address in a bucket. It fails at once if one is missing, or if a file
    /// that is cheap to open twice has a bad header. It blocks, so async code must not call it.
    pub fn open(paths: &[PathBuf], options: ReadOptions) -> Result<Self, FileError> {
        let mut input = Self { options, ..Self::default() };
        for path in paths {
            let (name, listed) =
                (path.to_string_lossy(), listing::list(path, input.options.format.is_some()));
            let (files, others) = listed.map_err(|fault| FileError { file: name.clone().into(), fault })?;
            input.files.extend(files);
            let note = || format!("{name}: these are not data files, and are left out: {}", list(&others));
            input.notes.extend((!others.is_empty()).then(note));
        }
        let partitions = input.files.iter().flat_map(DataFile::partitions);
        input.text_keys = partitions.filter(|(_, json)| json.starts_with('"')).map(|(key, _)| key).collect();
        for file in input
            .files
            .iter()
            .skip(1)
            .filter(|file| file.bytes.is_some() && matches!(file.origin, Origin::Path(_)))
        {
            let check = || match file.open(Progress::default())? {
                source if source.plain.is_some() => open(source, &file.name, input.context(file)).map(drop),
                _ => Ok(()),
            };
            check().map_err(|fault| FileError { file: file.name.clone(), fault })?;
        }
        Ok(input)
    }

    fn context(&self, file: &DataFile) -> Arc<Context> {
        let mut partitions = file.partitions();
        for (key, json) in &mut partitions {
            if self.text_keys.contains(key) && json.parse::<i64>().is_ok() {
                *json = to_json(json.as_str());
            }
        }
        Arc::new(Context { options: self.options.clone(), partitions, notes: Arc::default() })
    }

    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }

    /// The size of all the files, unless one is a pipe.
    pub fn total_bytes(&self) -> Option<u64> {
        self.files.iter().map(|file| file.bytes).sum()
    }

    /// What the ids of the first rows are. Rows that have none get integers.
    pub fn id_kind(&mut self) -> Result<IdKind, FileError> {
        self.reach_row()?;
        let ids = || self.rows_ahead().filter_map(|row| row.id.as_ref());
        let is_text = |id: &PointId| matches!(id, PointId::Text(_));
        Ok(IdKind::of(!ids().all(is_text), ids().any(is_text)))
    }

    /// Makes sure that there is a row to take. `false` after the last file.
    pub(crate) fn reach_row(&mut self) -> Result<bool, FileError> {
        loop {
            if let Some(file) = &mut self.file {
                if file.ahead.is_empty() {
                    self.notes.extend(file.read_ahead());
                }
                if !file.ahead.is_empty() {
                    return Ok(true);
                }
                file.failure
                    .take()
                    .map_or(Ok(()), |fault| Err(FileError { file: file.name.clone(), fault }))?;
            }
            let Some(file) = self.files.get(self.opened) else { return Ok(false) };
            let (name, context, ahead) = (file.name.clone(), self.context(file), VecDeque::new());
            let reader =
                Some(self.open_next(&context).map_err(|fault| FileError { file: name.clone(), fault })?);
            if self.opened == 0 && !context.partitions.is_empty() {
                let keys: Vec<_> = context.partitions.iter().map(|(key, _)| key.clone()).collect();
                context.note(format!("the names of its folders add these columns: {}", list(&keys)));
            }
            self.file = Some(OpenFile {
                name,
                context,
                reader,
                ahead,
                failure: None,
                rows: 0,
                notes: 0,
                has_ids: None,
            });
            self.opened += 1;
        }
    }

    /// The first table has every later one read too, so that cells which would merge are found across files. A pipe
    /// waits for its turn, as does a file's fault.
    fn open_next(&mut self, context: &Arc<Context>) -> Result<Rows, FileFault> {
        let file = &self.files[self.opened];
        let mut table = match open(file.open(self.progress.clone())?, &file.name, context.clone())? {
            Opened::Table(table) => *table,
            Opened::Rows(rows, schema) => {
                self.schema = self.schema.take().or(schema);
                return Ok(rows);
            }
        };
        let is_new = !self.inference.tables.contains_key(&self.opened);
        for (at, file) in self.files.iter().enumerate().skip(self.opened).take_while(|_| is_new) {
            let may_be_table = at == self.opened
                || matches!(Format::of_name(&file.name), None | Some(Format::Csv | Format::Tsv));
            if file.bytes.is_none() && at == self.opened {
                table.fork()?.map_or(Ok(()), |fork| self.inference.read(at, fork))?;
            } else if file.bytes.is_some()
                && may_be_table
                && !self.inference.tables.contains_key(&at)
                && let Ok(Opened::Table(again)) =
                    open(file.open(Progress::default())?, &file.name, self.context(file))
            {
                self.inference.read(at, *again)?;
            }
        }
        Ok(self.inference.rows(self.opened, table)?)
    }

    /// Takes the row that was reached.
    pub(crate) fn take(&mut self) -> (Place, Result<Row, RowFault>) {
        let file = self.file.as_mut().expect("a row was reached");
        let (line, row) = file.ahead.pop_front().expect("a row was reached");
        file.rows += 1;
        let row = row.and_then(|row| match (row.id.is_some(), file.has_ids) {
            (false, Some(true)) => Err(RowFault::NoId),
            (true, Some(false)) => Err(RowFault::StrayId),
            _ => Ok(row),
        });
        (Place { file: file.name.clone(), row: file.rows, line }, row)
    }

    /// Whether the rows of the current file have ids of their own.
    pub(crate) fn has_ids(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.has_ids == Some(true))
    }

    pub(crate) fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }

    /// The schema that a file carries, unless an option has chosen other columns or fields.
    pub(crate) fn schema(&self) -> Option<&Schema> {
        self.schema.as_ref().filter(|_| self.options.vector_column.is_none() && self.options.field.is_empty())
    }

    /// The good ones.
    pub(crate) fn rows_ahead(&self) -> impl Iterator<Item = &Row> {
        self.file
            .iter()
            .flat_map(|file| &file.ahead)
            .take(AHEAD_ROWS)
            .filter_map(|(_, row)| row.as_ref().ok())
    }

    /// Each field's dimension: the commonest in the rows ahead, or the first of those as common. With it goes whether the
    /// field has multivectors. `None` if no good row is ahead. A sparse field has neither.
    pub(crate) fn shapes(&self) -> Option<BTreeMap<String, Option<(u32, bool)>>> {
        let shape = |vector: &Vector| match vector {
            Vector::Dense(it) => Some((it.dimension(), it.rows() > 1)),
            Vector::Sparse(_) => None,
        };
        self.rows_ahead().next()?;
        let mut seen = BTreeMap::<&str, Vec<_>>::new();
        for (field, vector) in self.rows_ahead().flat_map(|row| &row.vectors) {
            seen.entry(field).or_default().push(shape(vector));
        }
        let commonest = |all: &[Option<(u32, bool)>]| {
            let dimensions = || all.iter().map(|shape| shape.map(|(dimension, _)| dimension));
            let dimension = dimensions()
                .min_by_key(|&one| Reverse(dimensions().filter(|&other| other == one).count()))??;
            let multivectors = all.iter().flatten().filter(|(_, is_multi)| *is_multi).count();
            Some((dimension, multivectors > 1 || multivectors == all.len()))
        };
        let mut found: BTreeMap<_, _> =
            seen.iter().map(|(&field, all)| (field.to_owned(), commonest(all))).collect();
        // A field's first vector may be in the last row. The files' faults are left for the real reading to report.
        if self.schema.is_none()
            && self.rows_ahead().any(|row| row.fields_vary)
            && self.total_bytes().is_some()
        {
            let mut again =
                Self { files: self.files.clone(), options: self.options.clone(), ..Self::default() };
            while found.len() <= FIELDS_MAX && again.reach_row().unwrap_or(false) {
                for (field, vector) in again.take().1.unwrap_or_default().vectors {
                    found.entry(field).or_insert(shape(&vector));
                }
            }
        }
        Some(found)
    }
}

impl OpenFile {
    /// Gives the notes that this has brought.
    fn read_ahead(&mut self) -> Vec<String> {
        let mut bytes = 0;
        while let Some(reader) =
            self.reader.as_mut().filter(|_| self.ahead.len() < AHEAD_ROWS && bytes < AHEAD_BYTES)
        {
            match reader.next().transpose() {
                Ok(Some(entries)) => {
                    bytes += entries.iter().flat_map(|(_, row)| row).map(Row::bytes).sum::<usize>();
                    self.ahead.extend(entries);
                }
                ended => (self.reader, self.failure) = (None, ended.err()),
            }
        }
        let ids = self.ahead.iter().flat_map(|(_, row)| row).map(|row| row.id.is_some());
        self.has_ids = self.has_ids.or_else(|| ids.max());
        let notes = self.context.notes.lock().expect("no note panics");
        notes[std::mem::replace(&mut self.notes, notes.len())..]
            .iter()
            .map(|note| format!("{}: {note}", self.name))
            .collect()
    }
}
