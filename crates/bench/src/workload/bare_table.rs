//! A table with no engine above it. Nothing is written to disk, so tens of gigabytes load in seconds.

use std::iter::repeat_n;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use rayon::prelude::*;
use truenear_core::{DenseField, Label, Matrix, Paged};
use truenear_table::{
    Device, DeviceError, Devices, Found, MultiDeviceTable, MultiDeviceView, RowKey, Sealer, Search, Tier,
    Urgency,
};

use crate::data::Dataset;
use crate::reference::Hit;
use crate::timing::timed;

const APPEND_BYTES: usize = 8 << 20;
/// So many appends are made ready together, while those before them are uploaded.
const APPENDS_AHEAD: usize = 32;

/// All the rows, on a device of their own. A row's label is its point's id.
pub struct BareTable {
    pub device: Device,
    pub view: MultiDeviceView,
    pub load_time: Duration,
    table: MultiDeviceTable,
    keys: Paged<RowKey>,
}

impl BareTable {
    pub fn load(data: &Dataset, device: Device) -> Result<Self> {
        Self::load_as(data, data.field, device, 1)
    }

    /// Each point is `length` adjacent rows.
    pub fn load_multivectors(data: &Dataset, device: Device, length: usize) -> Result<Self> {
        Self::load_as(data, data.field.into_multi(), device, length)
    }

    fn load_as(data: &Dataset, field: DenseField, device: Device, length: usize) -> Result<Self> {
        let (mut table, mut keys) =
            (MultiDeviceTable::new(&Devices::from(device.clone()), field), Paged::default());
        let (points, step) = (data.rows() / length, (APPEND_BYTES / (length * field.row_bytes())).max(1));
        let appends: Vec<_> = (0..points).step_by(step).map(|at| at..points.min(at + step)).collect();
        let make = |ids: &Range<usize>| {
            (ids.clone(), data.vectors(ids.start * length..ids.end * length).to_storage(field.storage))
        };
        let (load_time, ()) = timed(|| -> Result<()> {
            table.reserve_points(&vec![length as u32; points], true)?;
            let mut append = |(ids, vectors): (Range<usize>, Matrix)| -> Result<()> {
                let labels: Vec<_> = ids.clone().flat_map(|id| repeat_n(id as Label, length)).collect();
                let first = table.append(&vectors, &labels)?;
                ids.zip(first.0..).for_each(|(id, key)| keys.set(id, RowKey(key)));
                Ok(())
            };
            let mut ready = Vec::new();
            for next in appends.chunks(APPENDS_AHEAD) {
                let (appended, made) = rayon::join(
                    || ready.into_iter().try_for_each(&mut append),
                    || next.par_iter().map(make).collect(),
                );
                appended?;
                ready = made;
            }
            ready.into_iter().try_for_each(append)
        })?;
        let view = table.view(&keys);
        // A field that is in use is placed as a server would keep it.
        view.search(Search::nearest(data.queries(0..1), 1))?.wait()?;
        while device.balance_step()? {}
        Ok(Self { device, view, load_time, table, keys })
    }

    /// Does what a server does once writes have paused.
    pub fn seal(&mut self) -> Result<()> {
        let mut sealer = Sealer::default();
        while sealer.is_due(&self.view, None, Urgency::Paused) {
            if let Some(change) =
                sealer.step(&self.view, None, Urgency::Paused, |_| Ok::<_, DeviceError>(()))?
            {
                self.table.change_cells(change)?;
                self.view = self.table.view(&self.keys);
            }
        }
        Ok(())
    }

    pub fn share_pct(&self, tier: Tier) -> f64 {
        let rows: u64 = self.view.placement().iter().filter(|it| it.tier == tier).map(|it| it.rows).sum();
        100.0 * rows as f64 / f64::from(self.view.live_rows())
    }
}

/// Each query's hits.
pub fn hits_of(found: &Found) -> Result<Vec<Vec<Hit>>> {
    let named = |hit: &truenear_table::Hit| Hit { id: hit.label.into(), score: hit.score };
    let of_query = |hits: Result<&[_], _>| match hits {
        Ok(hits) => Ok(hits.iter().map(named).collect()),
        Err(fault) => anyhow::bail!("a query was refused: {fault:?}"),
    };
    found.iter().map(of_query).collect()
}
