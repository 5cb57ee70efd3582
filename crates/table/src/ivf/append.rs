//! Moves rows from a table's tail into its lists.

use std::sync::{Arc, OnceLock};

use truenear_device::{
    Centroids, DeviceError, ListEntry, ListStorage, Lists, Result, Row, TILE_ROWS, scan_bytes,
};

use super::assign::{assign, rows_at_once};
use super::lists::{Cursor, TableLists, overwrite};
use crate::queue::{Command, IndexTask};
use crate::table::TableView;

const PART_BYTES_MAX: u64 = 64 << 20;
/// Others may take the room that was made for a task.
const ATTEMPTS_SPARE: u32 = 4;
/// Serials and slots are 32 bits wide, and the greatest stands for none.
const NUMBERS_MAX: u64 = u32::MAX as u64 - 256;

/// Runs index tasks for one set of centroids on one table.
#[derive(Debug)]
pub(crate) struct Indexer {
    pub storage: Arc<ListStorage>,
    /// The centroids as rows, for a back end that assigns by searching.
    pub(super) searchable: OnceLock<TableView>,
}

impl Indexer {
    pub(super) fn new(centroids: &Arc<Centroids>, table: &TableView) -> Arc<Self> {
        let tile_bytes = u64::from(TILE_ROWS) * scan_bytes(&centroids.field) as u64;
        let tiles = table.live_rows() / TILE_ROWS + centroids.count();
        let tiles_max = PART_BYTES_MAX.min(table.table.queue.backend.segment_bytes) / tile_bytes;
        let storage = Arc::new(ListStorage {
            centroids: centroids.clone(),
            shift: u64::from(tiles / 16).max(16).min(tiles_max).max(1).ilog2(),
            centre_version: table.table.centre.lock().version,
        });
        Arc::new(Self { storage, searchable: OnceLock::new() })
    }

    /// Has the table's device do a task, between searches. Vectors move to the host if that makes room for it.
    pub(super) fn run(&self, table: &TableView, task: IndexTask) -> Result<Vec<u32>> {
        let (device, task) = (table.scanner(), Arc::new(task));
        let attempt = || {
            device
                .queue
                .ask(|reply| Command::Lists(table.rows.clone(), self.storage.clone(), task.clone(), reply))
                .wait()
        };
        // The parts that an attempt allocated are kept, so each attempt needs room for only one more.
        let parts = if let IndexTask::Store { tiles, .. } = *task { tiles >> self.storage.shift } else { 0 };
        for _ in 0..parts + ATTEMPTS_SPARE {
            let outcome = attempt();
            let Err(DeviceError::MemoryFull { wanted_bytes, .. }) = outcome else { return outcome };
            device.wait_until_freed()?;
            if !device.make_room(wanted_bytes)? {
                return outcome;
            }
        }
        attempt()
    }
}

/// Appends the first rows of the tail to their lists. `lists` must follow `table`.
pub(super) fn append(lists: &TableLists, table: &TableView) -> Result<TableLists> {
    let mut next = lists.clone();
    let mut entries = take_from_tail(&mut next, table);
    if entries.is_empty() {
        return Ok(next);
    }
    let tiles_max =
        u64::from(lists.stored.tiles + lists.stored.count()) + entries.len() as u64 / u64::from(TILE_ROWS);
    if (32 * next.stretch_count as u64).max(tiles_max * u64::from(TILE_ROWS)) > NUMBERS_MAX {
        return Err(DeviceError::TableFull { rows_max: NUMBERS_MAX });
    }
    let assigned = assign(&lists.indexer, table, entries.iter().map(|entry| Row(entry.row)).collect())?;
    entries.iter_mut().zip(assigned).for_each(|(entry, list)| entry.list = list);
    give_slots(Arc::make_mut(&mut next.stored), &mut entries);
    lists.indexer.run(table, IndexTask::Store { tiles: next.stored.tiles, entries })?;
    Ok(next)
}

/// Gives serials to the next rows, and returns those that are live.
fn take_from_tail(lists: &mut TableLists, table: &TableView) -> Vec<ListEntry> {
    let (mut cursor, mut entries) = (Cursor::new(table, lists.stored.tail_row), Vec::new());
    let wanted = rows_at_once(&lists.indexer, table);
    while entries.len() < wanted
        && let Some((first_row, stretch)) = cursor.next_stretch()
    {
        let at = lists.stretch_count;
        let serials = (0..32).filter(|place| stretch.keys >> place & 1 == 1).map(|place| 32 * at + place);
        let live = (first_row..).zip(serials).filter(|&(row, _)| table.live.bit(row as usize));
        entries.extend(live.map(|(row, serial)| ListEntry { row, serial: serial as u32, list: 0, slot: 0 }));
        lists.stretches.set(at, stretch);
        Arc::make_mut(&mut lists.stored)
            .places
            .set_wide(at, u64::from(stretch.keys) << 32 | u64::from(first_row));
        lists.stretch_count += 1;
    }
    Arc::make_mut(&mut lists.stored).tail_row = cursor.passed;
    entries
}

/// Puts each entry at the end of its list, which takes a new tile when its last is full.
fn give_slots(lists: &mut Lists, entries: &mut [ListEntry]) {
    let mut rows: Vec<u32> = (0..lists.count()).map(|list| lists.rows_in(list)).collect();
    let mut tiles: Vec<Vec<u32>> = (0..lists.count()).map(|list| lists.tiles_of(list).collect()).collect();
    for entry in &mut *entries {
        let (rows, tiles) = (&mut rows[entry.list as usize], &mut tiles[entry.list as usize]);
        if rows.is_multiple_of(TILE_ROWS) {
            tiles.push(lists.tiles);
            lists.tiles += 1;
        }
        entry.slot = tiles[tiles.len() - 1] * TILE_ROWS + *rows % TILE_ROWS;
        *rows += 1;
    }
    lists.slots += entries.len() as u64;
    lists.typical_rows = rows.iter().map(|&rows| f64::from(rows).powi(2)).sum::<f64>() / lists.slots as f64;
    let starts = tiles
        .iter()
        .scan(2 * lists.count(), |end, tiles| Some(std::mem::replace(end, *end + tiles.len() as u32)));
    let directory: Vec<u32> = rows.into_iter().chain(starts).chain(tiles.iter().flatten().copied()).collect();
    overwrite(&mut lists.directory, &directory);
}
