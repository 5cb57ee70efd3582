//! `truenear devices`.

use std::io::{self, Write};

use truenear_api::{DeviceReport, RejectedDevice, UsableDevice};
use truenear_device::{DeviceConfig, survey};

use crate::options::format_bytes;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON, in the shape of GET /v1/devices
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut report = DeviceReport::default();
    for tried in survey(&DeviceConfig::default()) {
        match tried {
            Ok(device) => report.devices.push((&device).into()),
            Err(rejected) => report.rejected.push((&rejected).into()),
        }
    }
    let mut out = io::stdout().lock();
    if args.json {
        return Ok(writeln!(out, "{}", serde_json::to_string(&report)?)?);
    }
    for UsableDevice { id, name, memory_used: _, memory_budget, features } in report.devices {
        let features: String = features.iter().map(|feature| format!(", {feature}")).collect();
        writeln!(out, "{id:<8} {name}, {} usable{features}", format_bytes(memory_budget))?;
    }
    for RejectedDevice { id, reason } in report.rejected {
        writeln!(out, "{id:<8} not usable: {reason}")?;
    }
    Ok(())
}
