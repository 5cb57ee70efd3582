//! Probes and devices.

use axum::extract::State;
use serde::Serialize;

use super::extract::NoParameters;
use super::json::Json;
use crate::{Api, DeviceReport, Result};

#[derive(Serialize)]
pub struct ProbeReply {
    status: &'static str,
}

// Probes pass over query parameters, which monitors add to get past caches.
pub async fn healthz() -> Json<ProbeReply> {
    Json(ProbeReply { status: "ok" })
}

pub async fn readyz(State(api): State<Api>) -> Result<Json<ProbeReply>> {
    api.engine().ready()?;
    Ok(Json(ProbeReply { status: "ready" }))
}

pub async fn devices(State(api): State<Api>, _: NoParameters) -> Result<Json<DeviceReport>> {
    Ok(Json(api.devices()?))
}
