//! What writes do about a sharded collection: they keep this node's rows, and respect the other nodes' memory.

use truenear_core::{Code, FieldVectors, Label, Matrix, Quoted};
use truenear_table::RowKey;

use super::prepare::{Columns, Group};
use crate::collection::State;
use crate::shards::{Slices, slice_of};
use crate::view::{View, memory_of};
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

/// Refuses a group that another node had no room for when it last said. Once it is logged, that node could only drop
/// its shards.
pub(super) fn check_room_elsewhere(view: &View, group: &Group) -> Result<()> {
    let Some(shards) = &view.shards else { return Ok(()) };
    let mut bytes = [0; truenear_store::SLICES];
    for Columns { ids, vectors, .. } in group.mutations.iter().map(Columns::of) {
        for FieldVectors { field, points, .. } in vectors {
            let each = memory_of(view.schema.dense[field]);
            points.iter().for_each(|&at| bytes[slice_of(&ids[at as usize]) as usize] += each);
        }
    }
    let wanted = |node: &str| shards.layout.slices_on(node).iter().map(|slice| bytes[slice as usize]).sum();
    let Some(node) = shards.network.take_room(wanted) else { return Ok(()) };
    let message = format!("node {node} has no memory left for its shards of {}", Quoted(&shards.collection));
    Err(EngineError::Cluster { code: Code::MemoryFull, message })
}

impl State {
    /// Their memory comes back through compaction, and their disk through erasure. Blocks.
    pub fn drop_slices(&self, slices: Slices) -> Result<()> {
        let mut writer = self.writer()?;
        writer.log.give_up(slices)?;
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
        self.erase_after_move(&writer);
        Ok(())
    }
}
