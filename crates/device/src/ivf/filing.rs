//! Moves rows from a table's tail into its lists.

use std::sync::{Arc, OnceLock};

use bytemuck::{Pod, Zeroable};

use super::Centroids;
use super::assign::{assign, rows_at_once};
use super::lists::{Cursor, Lists, overwrite};
use crate::backend::{TILE_ROWS, sieve_bytes};
use crate::error::{DeviceError, Result};
use crate::worker::Command;
use crate::{Row, TableView};

const PART_BYTES_MAX: u64 = 64 << 20;
/// Others may take the room that was made for a chore.
const ATTEMPTS_SPARE: u32 = 4;
/// Ordinals and slots are 32 bits wide, and the greatest stands for none.
const NUMBERS_MAX: u64 = u32::MAX as u64 - 256;

/// Names the device memory of some centroids and their lists, which a back end holds for as long as this lives.
#[derive(Debug)]
pub(crate) struct Cabinet {
    pub centroids: Arc<Centroids>,
    /// Memory comes in parts of `2^shift` tiles.
    pub shift: u32,
    /// Its codes are of use only while the table has this centre.
    pub centre_version: u64,
    /// The centroids as rows, for a back end that assigns by searching.
    pub(super) searchable: OnceLock<TableView>,
}

impl Cabinet {
    pub(super) fn new(centroids: &Arc<Centroids>, table: &TableView) -> Arc<Self> {
        let tile_bytes = u64::from(TILE_ROWS) * sieve_bytes(&centroids.field) as u64;
        let tiles = table.live_rows() / TILE_ROWS + centroids.count();
        let tiles_max = PART_BYTES_MAX.min(table.device().segment_bytes()) / tile_bytes;
        Arc::new(Self {
            centroids: centroids.clone(),
            shift: u64::from(tiles / 16).max(16).min(tiles_max).max(1).ilog2(),
            centre_version: table.table().centre.lock().version,
            searchable: OnceLock::new(),
        })
    }

    /// Has the table's device do a task, between searches. Vectors move to the host if that makes room for it.
    pub(super) fn run(self: &Arc<Self>, table: &TableView, task: Task) -> Result<Vec<u32>> {
        let (device, chore) = (table.device(), Arc::new(Chore { cabinet: self.clone(), task }));
        let attempt = || device.ask(|reply| Command::Lists(table.clone(), chore.clone(), reply)).wait();
        // Parts that were had are kept, so each attempt needs room for only one more.
        let parts = if let Task::File { tiles, .. } = chore.task { tiles >> self.shift } else { 0 };
        for _ in 0..parts + ATTEMPTS_SPARE {
            let outcome = attempt();
            let Err(DeviceError::MemoryFull { wanted_bytes, .. }) = outcome else { return outcome };
            device.settle()?;
            if !device.make_room(wanted_bytes)? {
                return outcome;
            }
        }
        attempt()
    }
}

/// Work on a cabinet, with the rows of a view.
#[derive(Debug)]
pub(crate) struct Chore {
    pub cabinet: Arc<Cabinet>,
    pub task: Task,
}

#[derive(Debug)]
pub(crate) enum Task {
    /// Gives the list of each row.
    Assign(Vec<Row>),
    /// Makes room for this many tiles in all, and fills slots that no search reads yet. Gives nothing.
    File { tiles: u32, entries: Vec<Entry> },
}

/// `Entry` in `kernels/filing.cuh` is the same.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Entry {
    pub row: u32,
    pub ordinal: u32,
    pub list: u32,
    /// [`TILE_ROWS`] times the tile's number, plus the place in it.
    pub slot: u32,
}

/// Files the first rows of the tail. `lists` must follow `table`.
pub(super) fn file(lists: &Lists, table: &TableView) -> Result<Lists> {
    let mut next = lists.clone();
    let mut entries = take_from_tail(&mut next, table);
    if entries.is_empty() {
        return Ok(next);
    }
    let tiles_max = u64::from(lists.tiles + lists.count()) + entries.len() as u64 / u64::from(TILE_ROWS);
    if (32 * next.stretch_count as u64).max(tiles_max * u64::from(TILE_ROWS)) > NUMBERS_MAX {
        return Err(DeviceError::TableFull { rows_max: NUMBERS_MAX });
    }
    let assigned = assign(&lists.cabinet, table, entries.iter().map(|entry| Row(entry.row)).collect())?;
    entries.iter_mut().zip(assigned).for_each(|(entry, list)| entry.list = list);
    give_slots(&mut next, &mut entries);
    lists.cabinet.run(table, Task::File { tiles: next.tiles, entries })?;
    Ok(next)
}

/// Gives ordinals to the next rows, and returns those that are live.
fn take_from_tail(lists: &mut Lists, table: &TableView) -> Vec<Entry> {
    let (mut cursor, mut entries) = (Cursor::new(table, lists.tail_row), Vec::new());
    let wanted = rows_at_once(&lists.cabinet, table);
    while entries.len() < wanted
        && let Some((first_row, stretch)) = cursor.cut()
    {
        let at = lists.stretch_count;
        let ordinals = (0..32).filter(|place| stretch.keys >> place & 1 == 1).map(|place| 32 * at + place);
        let live = (first_row..).zip(ordinals).filter(|&(row, _)| table.live().bit(row as usize));
        entries.extend(live.map(|(row, ordinal)| Entry { row, ordinal: ordinal as u32, list: 0, slot: 0 }));
        lists.stretches.set(at, stretch);
        lists.places.set_wide(at, u64::from(stretch.keys) << 32 | u64::from(first_row));
        lists.stretch_count += 1;
    }
    lists.tail_row = cursor.passed;
    entries
}

/// Puts each entry at the end of its list, which takes a new tile when its last is full.
fn give_slots(lists: &mut Lists, entries: &mut [Entry]) {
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
