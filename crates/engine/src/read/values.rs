//! Reads what many points' payloads hold under one key.

use truenear_core::filter::{Json, Key};
use truenear_core::{Label, work};

use crate::Result;
use crate::view::View;

/// Points whose payloads one thread reads at a time.
pub const STEP: usize = 1024;

/// Shows `visit` each label's place and its values, with arrays replaced by their elements. The labels
/// come in the order of the disk, one payload in memory at a time. Blocks.
pub fn each(
    view: &View,
    labels: &[Label],
    key: &Key,
    mut visit: impl FnMut(usize, &[&Json]) -> Result<()>,
) -> Result<()> {
    let refs: Vec<_> = labels.iter().map(|&label| view.slot(label).payload).collect();
    let mut outcome = Ok(());
    view.payloads.scan(&refs, |at, text| {
        if outcome.is_ok() {
            outcome = work::check().map_err(Into::into);
        }
        if outcome.is_ok() {
            outcome = with_values(text, key, |values| visit(at, values));
        }
    })?;
    outcome
}

/// The same for one stored payload.
pub fn with_values<T>(text: &[u8], key: &Key, visit: impl FnOnce(&[&Json]) -> T) -> T {
    let (payload, mut values) = (Json::of_stored(text, &|name| name == key.root()), Vec::new());
    key.each_element(&payload, |value| values.push(value));
    visit(&values)
}
