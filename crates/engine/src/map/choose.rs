//! Which points a map holds.

use rayon::prelude::*;
use truenear_core::limits::REPLY_BYTES_MAX;
use truenear_core::{Ids, Label, Predicate, RequestError};
use truenear_map::Random;

use crate::Result;
use crate::view::View;

pub struct Chosen {
    /// In the order in which their vectors were written. Unlike that of labels, a restart keeps it.
    pub labels: Vec<Label>,
    pub ids: Ids,
    pub matches: u64,
}

impl Chosen {
    /// A sample is the points whose ids draw the lowest numbers, so a write changes it only a little.
    pub fn new(view: &View, field: usize, filter: Predicate, limit: usize, seed: u64) -> Result<Self> {
        let field = &view.fields[field];
        let (mut labels, _memory) =
            view.labels_passing(&Predicate::All(vec![Predicate::Bit(field.present.clone()), filter]))?;
        let matches = labels.len();
        if matches > limit {
            let draw = |label| {
                let (text, int) = view.id_order(label);
                let start = Random::new(seed).fork(int);
                text.into_iter()
                    .flat_map(str::bytes)
                    .fold(start, |random, byte| random.fork(byte.into()))
                    .word()
            };
            let mut draws: Vec<u64> = labels.par_iter().map(|&label| draw(label)).collect();
            let highest = *draws.select_nth_unstable(limit - 1).1;
            drop(draws);
            labels = labels.into_par_iter().filter(|&label| draw(label) <= highest).collect();
        }
        labels.par_sort_unstable_by_key(|&label| field.keys.get(label as usize).copied());
        // Two ids may have drawn the same number.
        labels.truncate(limit);
        let text_bytes = labels.iter().filter_map(|&label| view.text_id(label)).map(|id| id.len()).sum();
        RequestError::check_size("the string ids of the map", text_bytes, REPLY_BYTES_MAX)?;
        Ok(Self { ids: view.ids(&labels), labels, matches: matches as u64 })
    }
}
