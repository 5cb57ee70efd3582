//! Starts the real binary on free loopback ports, for every test binary of this crate.
#![allow(dead_code, reason = "each test binary uses a part")]

mod http;

use std::io::{self, BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

pub use http::{Http, Reply};

/// Long enough for a loaded machine; it only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The binary, or another that `TRUENEAR_BINARY` names, shielded from the caller's `TRUENEAR_*` variables.
pub fn truenear() -> Command {
    let mut command =
        Command::new(std::env::var_os("TRUENEAR_BINARY").unwrap_or(env!("CARGO_BIN_EXE_truenear").into()));
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("TRUENEAR_")) {
        command.env_remove(name);
    }
    command.stdin(Stdio::null());
    command
}

/// `truenear serve` on the CPU and on free ports. Those come as variables, so `args` may override them.
pub fn serve_command(data_dir: &Path, args: &[&str]) -> Command {
    let mut command = truenear();
    command.envs([
        ("TRUENEAR_HTTP", "127.0.0.1:0"),
        ("TRUENEAR_GRPC", "127.0.0.1:0"),
        ("TRUENEAR_DEVICE", "cpu"),
    ]);
    command.arg("serve").arg("--data-dir").arg(data_dir).args(args);
    command
}

/// Polls until `ready` gives something.
pub fn wait_for<T>(what: &str, mut ready: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = ready() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

/// A server process, killed when dropped.
pub struct Server {
    process: Process,
    http: SocketAddr,
    grpc: SocketAddr,
}

impl Server {
    /// Returns once `/readyz` says so.
    pub fn start(data_dir: &Path, args: &[&str]) -> Self {
        let mut server = Self::spawn(data_dir, args);
        server.wait_until_ready();
        server
    }

    /// Returns once the ports are open. The server may still be loading.
    pub fn spawn(data_dir: &Path, args: &[&str]) -> Self {
        Self::spawn_with(serve_command(data_dir, args))
    }

    /// As [`Self::spawn`], for a [`serve_command`] that has been changed.
    pub fn spawn_with(command: Command) -> Self {
        let mut process = Process::spawn(command);
        let line = wait_for("the server to listen", || {
            let running = process.is_running();
            let line = process.log().lines().find(|line| line.contains("listening")).map(str::to_owned);
            assert!(running || line.is_some(), "the server exited before it listened");
            line
        });
        let address = |key| line.split(' ').find_map(|word| word.strip_prefix(key)).unwrap().parse().unwrap();
        Self { process, http: address("http="), grpc: address("grpc=") }
    }

    pub fn wait_until_ready(&mut self) {
        wait_for("the server to be ready", || {
            assert!(self.process.is_running(), "the server exited before it was ready");
            self.request("GET", "/readyz", b"").ok().filter(|reply| reply.status == 200)
        });
    }

    pub fn http(&self) -> Http {
        Http(self.http)
    }

    pub fn http_url(&self) -> String {
        format!("http://{}", self.http)
    }

    pub fn grpc_address(&self) -> SocketAddr {
        self.grpc
    }

    pub fn grpc_url(&self) -> String {
        format!("http://{}", self.grpc)
    }

    pub fn request(&self, method: &str, path: &str, body: &[u8]) -> io::Result<Reply> {
        self.http().request(method, path, body)
    }

    pub fn pid(&self) -> u32 {
        self.process.child.id()
    }

    /// All that the server has logged so far.
    pub fn log(&self) -> String {
        self.process.log()
    }

    /// Sends a signal by its name, such as `TERM`.
    pub fn signal(&self, name: &str) {
        let sent = Command::new("sh").arg("-c").arg(format!("kill -s {name} {}", self.pid())).status();
        assert!(sent.unwrap().success());
    }

    /// Waits for the server to exit by itself.
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the server to exit", || (!self.process.is_running()).then_some(()));
        self.process.child.wait().unwrap()
    }

    /// SIGTERM, and the exit that follows.
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal("TERM");
        self.wait()
    }

    /// SIGKILL. Returns once the process is gone.
    pub fn kill(&mut self) {
        self.process.kill();
    }
}

struct Process {
    child: Child,
    log: Arc<Mutex<String>>,
    log_reader: Option<JoinHandle<()>>,
}

impl Process {
    fn spawn(mut command: Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let log = Arc::new(Mutex::new(String::new()));
        let shared = log.clone();
        let reader =
            thread::spawn(move || lines.for_each(|line| shared.lock().unwrap().push_str(&(line + "\n"))));
        Self { child, log, log_reader: Some(reader) }
    }

    fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// Once this is false, the log is complete.
    fn is_running(&mut self) -> bool {
        let running = self.child.try_wait().unwrap().is_none();
        if let Some(reader) = self.log_reader.take_if(|_| !running) {
            reader.join().unwrap();
        }
        running
    }

    fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        assert!(!self.is_running());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            eprintln!("the server's log:\n{}", self.log());
        }
    }
}
