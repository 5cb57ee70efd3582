//! Decides when a device that gives no answer has hung.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::config::DeviceChoice;
use crate::error::{DeviceError, Result};

/// Ordinary work that takes this long has hung the device.
const PATIENCE: Duration = Duration::from_secs(120);

thread_local! {
    /// Until when this worker's slow jobs may run. Any other work may be queued behind them.
    static SLOW_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Times one job on the worker's thread.
#[derive(Debug)]
pub struct Watchdog {
    since: Instant,
    patience: Duration,
}

impl Watchdog {
    /// For a job that may rightly take `longer` than any other, and that starts after those `ahead`.
    pub fn start<'a>(longer: Duration, ahead: impl IntoIterator<Item = &'a Self>) -> Self {
        let (since, patience) = (Instant::now(), PATIENCE + longer);
        if !longer.is_zero() {
            let ahead: Duration = ahead.into_iter().map(|job| job.patience).sum();
            SLOW_UNTIL.set(SLOW_UNTIL.get().max(Some(since + ahead + patience)));
        }
        Self { since, patience }
    }

    pub fn restart(&mut self) {
        self.since = Instant::now();
    }

    /// Loses the device if the job is overdue.
    pub fn check(&self, device: DeviceChoice) -> Result<()> {
        if self.since.elapsed() < self.patience
            || SLOW_UNTIL.get().is_some_and(|until| until > Instant::now())
        {
            return Ok(());
        }
        Err(DeviceError::Lost {
            device,
            reason: format!("it gave no answer for {} s", self.patience.as_secs()),
        })
    }
}

/// Holds up the worker until some short work is done.
pub fn wait_until(device: DeviceChoice, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let watchdog = Watchdog::start(Duration::ZERO, []);
    while !is_done()? {
        watchdog.check(device)?;
        std::thread::yield_now();
    }
    Ok(())
}
