//! A `truenear serve` of the benchmark's own, on loopback.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;
use truenear_client::{Credentials, has_code};
use truenear_core::Code;

use super::{Endpoints, Grpc, Target};
use crate::args::{DeviceSettings, TargetArgs};
use crate::host::Footprint;

const POLL: Duration = Duration::from_millis(2);
/// The longest wait for a server to start or to stop.
const TIMEOUT: Duration = Duration::from_secs(600);

/// Dropping it kills the process and then removes its files.
pub struct Server {
    pub client: Grpc,
    /// From starting the process until it was ready.
    pub start_time: Duration,
    process: Process,
    folder: TempDir,
    device: DeviceSettings,
}

impl Server {
    pub fn start(args: &TargetArgs) -> Result<Self> {
        Self::start_in(args.scratch()?, args.devices.clone())
    }

    /// Stops the server cleanly, and starts another on its data.
    pub fn restart(self) -> Result<Self> {
        let Self { client, mut process, folder, device, .. } = self;
        drop(client);
        let status = process.terminate()?;
        ensure!(status.success(), "the server stopped with {status}. Its log:\n{}", process.log());
        Self::start_in(folder, device)
    }

    pub fn data_dir(&self) -> PathBuf {
        data_dir(&self.folder)
    }

    pub fn footprint(&self) -> Option<Footprint> {
        Footprint::of(self.process.child.id())
    }

    fn start_in(folder: TempDir, device: DeviceSettings) -> Result<Self> {
        let start = Instant::now();
        let mut process = Process::spawn(&folder, &device)?;
        // The server chooses its ports, and logs them.
        let (grpc, http) = process.wait_until(|process| {
            let log = process.log();
            let url = |name| {
                let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
                let address =
                    lines.flat_map(str::split_whitespace).find_map(|word| word.strip_prefix(name))?;
                format!("http://{address}").parse().ok()
            };
            Ok(url("grpc=").map(|grpc| (grpc, url("http="))))
        })?;
        let endpoints =
            Endpoints { grpc, http, credentials: Credentials::default(), process: Some(process.child.id()) };
        let client = Grpc::connect(endpoints).with_context(|| process.log())?;
        process.wait_until(|_| match client.size("any") {
            Err(error) if has_code(&*error, Code::Starting) => Ok(None),
            answer => answer.map(Some),
        })?;
        Ok(Self { client, start_time: start.elapsed(), process, folder, device })
    }
}

fn data_dir(folder: &TempDir) -> PathBuf {
    folder.path().join("data")
}

struct Process {
    child: Child,
    log_file: PathBuf,
}

impl Process {
    fn spawn(folder: &TempDir, device: &DeviceSettings) -> Result<Self> {
        let log_file = folder.path().join("log");
        let mut command = Command::new(env::current_exe()?);
        command
            .args(["serve", "--http=127.0.0.1:0", "--grpc=127.0.0.1:0", "--data-dir"])
            .arg(data_dir(folder));
        command.args(device.choices.iter().map(|choice| format!("--device={choice}")));
        command.args(device.config.memory_bytes.map(|bytes| format!("--device-memory={bytes}")));
        command.args(device.config.host_memory_bytes.map(|bytes| format!("--host-memory={bytes}")));
        command.args(device.config.row_cache_bytes.map(|bytes| format!("--row-cache={bytes}")));
        // Settings meant for the user's own server do not apply to this one.
        for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"TRUENEAR_"))
        {
            command.env_remove(name);
        }
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log_file)?);
        Ok(Self { child: command.spawn().context("cannot start a server")?, log_file })
    }

    fn log(&self) -> String {
        fs::read_to_string(&self.log_file).unwrap_or_default()
    }

    /// Polls until `ready` gives something, while the server runs.
    fn wait_until<T>(&mut self, mut ready: impl FnMut(&Self) -> Result<Option<T>>) -> Result<T> {
        let start = Instant::now();
        let failure = loop {
            match (ready(self), self.child.try_wait()?) {
                (Ok(Some(value)), _) => return Ok(value),
                (_, Some(status)) => break status.to_string(),
                (Err(error), None) => break truenear_client::one_line(&*error),
                (Ok(None), None) if start.elapsed() > TIMEOUT => break format!("not ready in {TIMEOUT:?}"),
                (Ok(None), None) => thread::sleep(POLL),
            }
        };
        bail!("the server did not start ({failure}). Its log:\n{}", self.log())
    }

    fn terminate(&mut self) -> Result<ExitStatus> {
        rustix::process::kill_process(
            rustix::process::Pid::from_child(&self.child),
            rustix::process::Signal::TERM,
        )?;
        let start = Instant::now();
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            ensure!(start.elapsed() < TIMEOUT, "the server did not stop in {TIMEOUT:?}");
            thread::sleep(POLL);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only when the process has already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
