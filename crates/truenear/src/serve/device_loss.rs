//! A lost device ends the server, so that its supervisor starts one that loads from disk.

use std::time::Duration;

use truenear_engine::Engine;
use truenear_table::{Device, DeviceError};

const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// How long the ports go on answering, so that clients and probes learn why the server is going.
const NOTICE: Duration = Duration::from_secs(2);

pub fn check(engine: &Engine) -> Result<(), DeviceError> {
    engine.devices().iter().try_for_each(Device::health)
}

/// Returns once a device has been lost for [`NOTICE`].
pub async fn wait(engine: &Engine) {
    while check(engine).is_ok() {
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
    tokio::time::sleep(NOTICE).await;
}
