//! Changes which slices of a sharded collection are in this node's tables. Its disk has the vectors of all.

use truenear_core::{FieldVectors, Label, Matrix, Paged, Quoted};
use truenear_table::{MultiDeviceTable, RowKey};

use crate::collection::State;
use crate::shards::Slices;
use crate::view::field::FieldView;
use crate::{EngineError, Result};

/// The rows whose owners pass, with those owners.
pub(super) fn rows_of(owners: &[u32], matrix: &Matrix, passes: impl Fn(u32) -> bool) -> (Vec<u32>, Matrix) {
    let (mut kept, mut bytes) = (Vec::new(), Vec::new());
    for (&owner, row) in owners.iter().zip(matrix.bytes().chunks(matrix.row_bytes())) {
        if passes(owner) {
            kept.push(owner);
            bytes.extend_from_slice(row);
        }
    }
    (kept, Matrix::new(matrix.dimension(), matrix.storage(), bytes.into()).expect("they are whole rows"))
}

pub(super) fn vectors_of(vectors: &FieldVectors, passes: impl Fn(u32) -> bool) -> FieldVectors {
    let (points, matrix) = rows_of(&vectors.points, &vectors.matrix, passes);
    FieldVectors { field: vectors.field.clone(), points, matrix }
}

impl State {
    /// A table breaks ties by the order of its rows, so new tables are built beside the old, which serve meanwhile.
    /// Writes wait. Blocks.
    pub fn load_slices(&self, slices: Slices) -> Result<()> {
        let _compacting = self.maintenance.compacting.lock();
        let mut writer = self.writer()?;
        let Some(shards) = &writer.draft.view.shards else { return Ok(()) };
        let (held, live, ids) = (shards.held | slices, writer.log.load()?, self.ids.read());
        let labels: Option<Vec<Label>> = live.points().map(|point| ids.get(&point.id)).collect();
        let labels = labels.ok_or(EngineError::Internal("the disk has a point that memory lacks"))?;
        drop(ids);
        let is_held = |label| held.contains(shards.slice(label));
        let mut loaded = Vec::new();
        for ((name, &shape), field) in writer.draft.view.schema.dense.iter().zip(&writer.draft.view.fields) {
            let (mut table, mut keys) =
                (MultiDeviceTable::new(&self.shared.devices, shape), Paged::default());
            let own = live.lengths(name).filter(|&(point, _)| is_held(labels[point as usize]));
            match field.lengths {
                Some(_) => table.reserve_points(&own.map(|(_, length)| length).collect::<Vec<_>>(), true)?,
                None => table.reserve_tightly(own.count())?,
            }
            live.read_vectors(name, |points, matrix| -> Result<()> {
                self.shared.check_running()?;
                let owners: Vec<_> = points.iter().map(|&point| labels[point as usize]).collect();
                let (owners, matrix) = rows_of(&owners, matrix, is_held);
                if !owners.is_empty() {
                    let first_key = table.append(&matrix, &owners)?;
                    owners
                        .chunk_by(|a, b| a == b)
                        .zip(first_key.0..)
                        .for_each(|(run, key)| keys.set(run[0] as usize, RowKey(key)));
                }
                Ok(())
            })?;
            loaded.push((table, keys));
        }
        for (at, (table, keys)) in loaded.into_iter().enumerate() {
            // A new handle ends any sealing of the old table.
            let (mut new, old) = (FieldView::new(table.view(&keys), true), &mut writer.draft.view.fields[at]);
            (new.present, new.order) = (old.present.clone(), old.order.take());
            *old = new;
            (writer.draft.tables[at], writer.draft.view.fields[at].keys) = (table, keys);
        }
        writer.draft.view.shards.iter_mut().for_each(|shards| shards.held = held);
        writer.publish(self);
        tracing::info!(collection = %Quoted(&self.name), slices = held.len(), "loaded shards");
        Ok(())
    }

    /// Their memory comes back through compaction. Blocks.
    pub fn drop_slices(&self, slices: Slices) -> Result<()> {
        let mut writer = self.writer()?;
        let draft = &mut writer.draft;
        let Some(shards) = &mut draft.view.shards else { return Ok(()) };
        shards.held = shards.held - slices;
        for (field, table) in draft.view.fields.iter_mut().zip(&mut draft.tables) {
            for label in 0..field.keys.capacity() {
                if slices.contains(shards.slice(label as Label))
                    && field.keys.get(label) != Some(&RowKey::default())
                {
                    table.remove(std::mem::take(field.keys.get_mut(label)));
                }
            }
        }
        writer.publish(self);
        Ok(())
    }
}
