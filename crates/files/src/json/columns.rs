//! A JSON file that is one object of parallel columns: lists, as Chroma gives them, or objects by pandas' index.

use std::io::{BufWriter, Write};
use std::sync::Arc;

use serde::de::IgnoredAny;

use super::Object;
use crate::FileFault;
use crate::context::Context;
use crate::error::list;
use crate::json_text::{first, items, to_json, unquoted};
use crate::layout::{Layout, UNNAMED_INDEX, VECTOR_NAMES, singular};
use crate::source::{Progress, Seekable, temporary_file};
use crate::window::Window;

/// The whole of such a file is held in memory.
const BYTES_MAX: usize = 256 << 20;

/// The same rows as JSON Lines, if the rest of the window's text is such an object.
pub fn as_lines(window: &mut Window, context: &Arc<Context>) -> Result<Option<Window>, FileFault> {
    let is_long = !window.is_last()
        && serde_json::from_slice::<IgnoredAny>(window.bytes()).is_err_and(|it| it.is_eof());
    let text = window.hold(if is_long { BYTES_MAX + 1 } else { 0 })?;
    if text.len() > BYTES_MAX && first::<IgnoredAny>(text).is_none() {
        let advice = "save it as JSON Lines, with a row on each line, or as Parquet";
        return Err(FileFault::Unsupported { kind: "one JSON object of more than 256 MiB", advice });
    }
    let Some(Object(members)) = str::from_utf8(text).ok().and_then(|json| Object::parse(json).ok()) else {
        return Ok(None);
    };
    let (names, values): (_, Vec<_>) = members.into_iter().map(|(name, value)| (name, value.get())).unzip();
    let names = singular(names, context);
    let Ok(layout) = Layout::find(names.clone(), context, false) else { return Ok(None) };
    let Some(vectors) = layout.vector.columns().first().and_then(|&at| values.get(at)) else {
        return Ok(None);
    };
    let keys = |json| items(json).map(|(key, _)| key);
    // Chroma's list of what it `included` may happen to be as long.
    let is_parallel = |&at: &usize| names[at] != "included" && keys(values[at]).eq(keys(vectors));
    let (kept, others): (Vec<_>, Vec<_>) = (0..names.len()).partition(is_parallel);
    let counts_rows =
        keys(vectors).enumerate().all(|(row, key)| key.is_none_or(|key| key == format!("\"{row}\"")));
    // Otherwise it is one row, with named vectors or with one vector in a list.
    let are_columns = match (items(vectors).next(), layout.id) {
        (Some((Some(_), _)), _) => others.is_empty() && (kept.len() > 1 || counts_rows),
        (Some((None, first)), Some(id)) => first.starts_with(['[', '"']) && kept.contains(&id),
        (Some((None, first)), None) => first.starts_with('[') && items(vectors).nth(1).is_some(),
        (None, _) => false,
    };
    if !are_columns {
        return Ok(None);
    }
    // An index of 0, 1, 2 looks like a vector's numbered columns.
    let is_column = |key: String| key == "id" || VECTOR_NAMES.as_flattened().contains(&key.as_str());
    if layout.vector.columns().len() > 1 && keys(vectors).flatten().filter_map(unquoted).any(is_column) {
        let advice = "in pandas, save it with orient=\"records\"";
        return Err(FileFault::Unsupported { kind: "an object of rows by their index", advice });
    }
    if !counts_rows && layout.id.is_none() {
        context.note("pandas' index goes in the payload; to make it the ids, save it as a column named `id`");
    }
    let lost: Vec<_> =
        others.into_iter().filter(|&at| values[at] != "null").map(|at| names[at].clone()).collect();
    if !lost.is_empty() {
        context
            .note(format!("these keys do not have a value for each row, and are left out: {}", list(&lost)));
    }
    let mut out = BufWriter::new(temporary_file()?);
    let mut columns: Vec<_> = kept.into_iter().map(|at| (to_json(&names[at]), items(values[at]))).collect();
    for key in keys(vectors) {
        let cells =
            columns.iter_mut().filter_map(|(name, cells)| Some(format!("{name}:{}", cells.next()?.1)));
        let index = key
            .filter(|_| !counts_rows && layout.id.is_none())
            .map(|key| format!("\"{UNNAMED_INDEX}0__\":{key}"));
        writeln!(out, "{{{}}}", cells.chain(index).collect::<Vec<_>>().join(",").replace(['\n', '\r'], ""))?;
    }
    let file = Seekable::new(out.into_inner().map_err(std::io::Error::from)?, Progress::default())?;
    Ok(Some(Window::open(Box::new(file), None)?))
}
