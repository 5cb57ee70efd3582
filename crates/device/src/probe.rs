//! Finds the devices that work.

use truenear_core::{DenseField, Matrix, Metric, Storage};

use crate::cpu::Cpu;
use crate::error::{DeviceError, Result};
use crate::gpu::{self, Gpu};
use crate::{Device, DeviceChoice, DeviceConfig, Hit, Search, Table};

/// A device that was tried and is not used.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rejected {
    pub id: DeviceChoice,
    pub reason: String,
}

#[derive(Debug, Clone)]
pub struct Selection {
    pub device: Device,
    /// Better devices that `auto` tried first.
    pub rejected: Vec<Rejected>,
}

/// Opens the device named, or under `auto` the best one that works. A named device never falls back.
pub fn select(choice: DeviceChoice, config: &DeviceConfig) -> Result<Selection> {
    let mut rejected = Vec::new();
    if choice != DeviceChoice::Auto {
        return Ok(Selection { device: open(choice, config)?, rejected });
    }
    for id in accelerators() {
        match open(id, config) {
            Ok(device) => return Ok(Selection { device, rejected }),
            Err(error) => rejected.push(Rejected { id, reason: reason(error) }),
        }
    }
    Ok(Selection { device: open(DeviceChoice::Cpu, config)?, rejected })
}

/// Tries every device in turn, best first.
pub fn survey(config: &DeviceConfig) -> impl Iterator<Item = Result<Device, Rejected>> {
    let ids = accelerators().chain([DeviceChoice::Cpu]);
    ids.map(|id| open(id, config).map_err(|error| Rejected { id, reason: reason(error) }))
}

/// The first is named even when there is none, so that opening it gives the reason.
fn accelerators() -> impl Iterator<Item = DeviceChoice> {
    (0..gpu::card_count().max(1)).map(DeviceChoice::Cuda)
}

fn reason(error: DeviceError) -> String {
    match error {
        DeviceError::Unusable { reason, .. } | DeviceError::Lost { reason, .. } => reason,
        other => other.to_string(),
    }
}

fn open(id: DeviceChoice, config: &DeviceConfig) -> Result<Device> {
    let device = match id {
        DeviceChoice::Cuda(ordinal) => Device::start(id, config, move |config| Gpu::open(ordinal, config))?,
        DeviceChoice::Cpu | DeviceChoice::Auto => Device::start(id, config, Cpu::open)?,
    };
    let failed =
        |why: String| DeviceError::Unusable { device: id, reason: format!("its probe failed: {why}") };
    let expected = [Hit { label: 12, score: 0.0 }, Hit { label: 10, score: 5.0 }];
    match probe(&device) {
        Ok(hits) if hits == expected => Ok(device),
        Ok(hits) => Err(failed(format!("a test search gave {hits:?}"))),
        Err(error) => Err(failed(reason(error))),
    }
}

/// Allocates, transfers and searches.
fn probe(device: &Device) -> Result<Vec<Hit>> {
    let matrix =
        |values: &[f32]| Matrix::from_f32(2, values.to_vec()).ok_or(DeviceError::Misuse("ragged probe"));
    let mut table =
        Table::new(device, DenseField { dimension: 2, metric: Metric::L2, storage: Storage::F32 });
    table.append(&matrix(&[4.0, 5.0, -9.0, 2.0, 1.0, 1.0])?, &[10, 11, 12])?;
    let found = table.view().search(Search::nearest(matrix(&[1.0, 1.0])?, 2))?.wait()?;
    drop(table);
    device.settle()?;
    Ok(found.get(0).unwrap_or_default().to_vec())
}
