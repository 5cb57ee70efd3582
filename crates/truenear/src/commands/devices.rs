//! `truenear devices`.

use std::io::{self, Write};

use truenear_api::{DeviceReport, RejectedDevice, UsableDevice};
use truenear_table::{DeviceConfig, probe_all};

use crate::options::format_bytes;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON, in the shape of GET /v1/devices
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (devices, rejected) = probe_all(&DeviceConfig::default());
    let report = DeviceReport {
        devices: devices.iter().map(Into::into).collect(),
        rejected: rejected.iter().map(Into::into).collect(),
    };
    let mut out = io::stdout().lock();
    if args.json {
        return Ok(writeln!(out, "{}", serde_json::to_string(&report)?)?);
    }
    for UsableDevice { id, name, memory_budget, memory_total, pci_bus_id, features, .. } in report.devices {
        let features: String = features.iter().map(|feature| format!(", {feature}")).collect();
        let place = pci_bus_id.map(|address| format!(" at {address}")).unwrap_or_default();
        let (budget, total) = (format_bytes(memory_budget), format_bytes(memory_total));
        writeln!(out, "{id:<8} {name}{place}, {budget} usable of {total}{features}")?;
    }
    for RejectedDevice { id, reason } in report.rejected {
        writeln!(out, "{id:<8} not usable: {reason}")?;
    }
    Ok(())
}
