//! What every reader knows of its file besides the bytes, and where it leaves notes.

use std::sync::{Arc, Mutex};

use crate::ReadOptions;

/// Notes kept for one file, since each key of a JSON file could earn one.
const NOTES_MAX: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edit {
    ToText,
    ToJson,
    Remove,
}

#[derive(Clone)]
pub struct Context {
    pub options: ReadOptions,
    /// The key and the JSON of each `key=value` folder that the file lies in.
    pub partitions: Vec<(String, String)>,
    pub notes: Arc<Mutex<Vec<String>>>,
}

impl Context {
    /// Tells the user, once, of a choice that they may not expect.
    pub fn note(&self, note: impl Into<String>) {
        let (note, mut notes) = (note.into(), self.notes.lock().expect("no note panics"));
        if notes.len() < NOTES_MAX && !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub fn note_infinity(&self) {
        self.note("infinities become null, since a payload cannot hold them");
    }

    /// The same, with options that the format implies.
    pub fn with(&self, change: impl FnOnce(&mut ReadOptions)) -> Arc<Self> {
        let mut changed = self.clone();
        change(&mut changed.options);
        Arc::new(changed)
    }

    /// The flag, the column and the effect of each option that changes a column.
    pub fn column_flags(&self) -> impl Iterator<Item = (&'static str, &str, Edit)> {
        let flags = [
            ("--json-column", &self.options.json_columns, Edit::ToJson),
            ("--text-column", &self.options.text_columns, Edit::ToText),
            ("--skip-column", &self.options.skip_columns, Edit::Remove),
        ];
        flags.into_iter().flat_map(|(flag, given, edit)| given.iter().map(move |name| (flag, &**name, edit)))
    }
}
