//! Moves rows from a table's tail into its lists.

use std::sync::{Arc, OnceLock};

use truenear_device::{
    Backend, Centre, Centroids, DeviceError, ListEntry, ListStorage, Lists, Result, Row, Rows, TILE_ROWS,
    scan_bytes,
};

use super::assign::{assign, rows_at_once};
use super::lists::{Cursor, TableLists, overwrite};
use crate::table::TableView;
use crate::worker::Command;

const PART_BYTES_MAX: u64 = 64 << 20;
/// Others may take the room that was made for a task.
const ATTEMPTS_SPARE: u32 = 4;
/// Ordinals and slots are 32 bits wide, and the greatest stands for none.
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
        let tiles_max = PART_BYTES_MAX.min(table.device().segment_bytes()) / tile_bytes;
        let storage = Arc::new(ListStorage {
            centroids: centroids.clone(),
            shift: u64::from(tiles / 16).max(16).min(tiles_max).max(1).ilog2(),
            centre_version: table.table().centre.lock().version,
        });
        Arc::new(Self { storage, searchable: OnceLock::new() })
    }

    /// Has the table's device do a task, between searches. Vectors move to the host if that makes room for it.
    pub(super) fn run(&self, table: &TableView, task: IndexTask) -> Result<Vec<u32>> {
        let (device, task) = (table.device(), Arc::new(task));
        let attempt = || {
            device
                .ask(|reply| Command::Lists(table.clone(), self.storage.clone(), task.clone(), reply))
                .wait()
        };
        // Parts that were had are kept, so each attempt needs room for only one more.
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

#[derive(Debug)]
pub(crate) enum IndexTask {
    /// Gives the list of each row.
    Assign(Vec<Row>),
    /// Makes room for this many tiles in all, and fills slots that no search reads yet. Gives nothing.
    Store { tiles: u32, entries: Vec<ListEntry> },
}

impl IndexTask {
    pub fn run<B: Backend>(
        &self,
        backend: &mut B,
        rows: &Rows<B>,
        centre: &Centre,
        storage: &Arc<ListStorage>,
    ) -> Result<Vec<u32>> {
        const ABLE: &str = "only a back end with the ability is given the task";
        match self {
            Self::Assign(wanted) => {
                backend.list_assignment().expect(ABLE).assign(rows, centre, storage, wanted)
            }
            Self::Store { tiles, entries } => {
                backend.ivf_lists().expect(ABLE).store_entries(rows, centre, storage, *tiles, entries)?;
                Ok(Vec::new())
            }
        }
    }
}

/// Files the first rows of the tail. `lists` must follow `table`.
pub(super) fn file(lists: &TableLists, table: &TableView) -> Result<TableLists> {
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
    give_slots(&mut next.stored, &mut entries);
    lists.indexer.run(table, IndexTask::Store { tiles: next.stored.tiles, entries })?;
    Ok(next)
}

/// Gives ordinals to the next rows, and returns those that are live.
fn take_from_tail(lists: &mut TableLists, table: &TableView) -> Vec<ListEntry> {
    let (mut cursor, mut entries) = (Cursor::new(table, lists.stored.tail_row), Vec::new());
    let wanted = rows_at_once(&lists.indexer, table);
    while entries.len() < wanted
        && let Some((first_row, stretch)) = cursor.cut()
    {
        let at = lists.stretch_count;
        let ordinals = (0..32).filter(|place| stretch.keys >> place & 1 == 1).map(|place| 32 * at + place);
        let live = (first_row..).zip(ordinals).filter(|&(row, _)| table.live().bit(row as usize));
        entries.extend(live.map(|(row, ordinal)| ListEntry {
            row,
            ordinal: ordinal as u32,
            list: 0,
            slot: 0,
        }));
        lists.stretches.set(at, stretch);
        lists.stored.places.set_wide(at, u64::from(stretch.keys) << 32 | u64::from(first_row));
        lists.stretch_count += 1;
    }
    lists.stored.tail_row = cursor.passed;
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
