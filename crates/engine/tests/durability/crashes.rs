//! Random histories through the whole engine, with a fault at every I/O step.
//!
//! `TRUENEAR_SIM_HISTORIES` sets how many histories run.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::StdRng;
use truenear_core::Code;
use truenear_engine::table::Device;
use truenear_engine::{Engine, EngineConfig, EngineError};
use truenear_store::FileSystem;
use truenear_store::sim::{Fault, SimFs};

use crate::heap;
use crate::history::{Request, World, apply, marks, observe, random_request, send};
use crate::support::{config, device};

const REQUESTS: usize = 18;

struct Run<'a> {
    fs: SimFs,
    device: &'a Device,
    engine: Engine,
    rng: StdRng,
    world: World,
}

/// All garbage is due for erasure whenever the engine is maintained.
fn open(fs: &SimFs, device: &Device) -> Engine {
    Engine::open(EngineConfig { erase_after: Duration::ZERO, ..config(fs, device, 4096) }).unwrap()
}

/// The number of every payload in any file under `dir`.
fn stored_marks(fs: &SimFs, dir: &Path) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for entry in fs.list(dir).unwrap() {
        let path = dir.join(entry.name);
        let Some(size) = entry.bytes else {
            found.extend(stored_marks(fs, &path));
            continue;
        };
        let mut bytes = vec![0; size as usize];
        fs.open(&path).unwrap().read_at(0, &mut bytes).unwrap();
        let digits = |text: &str| text.chars().take_while(char::is_ascii_digit).collect();
        found.extend(String::from_utf8_lossy(&bytes).split("\"n\":").skip(1).map(digits));
    }
    found
}

impl<'a> Run<'a> {
    fn new(seed: u64, device: &'a Device) -> Self {
        let fs = SimFs::new(seed);
        Self { engine: open(&fs, device), fs, device, rng: StdRng::seed_from_u64(seed), world: World::new() }
    }

    /// Sends one request, and gives it back with its error if it failed.
    fn next(&mut self) -> Option<(Request, EngineError)> {
        let request = random_request(&mut self.rng, &self.world);
        let error = send(&request, &self.engine).map(|()| apply(&request, &mut self.world)).err();
        error.map(|error| (request, error))
    }

    fn succeed(&mut self, requests: usize) {
        if let Some((request, error)) = (0..requests).find_map(|_| self.next()) {
            panic!("{request:?} failed: {error}");
        }
    }

    /// Runs until the fault has come, and gives the request that it failed, if any.
    fn until(&mut self, step: u64, fault: Fault) -> Option<(Request, EngineError)> {
        let fault_step = self.fs.steps() + step;
        self.fs.schedule(step, fault);
        while self.fs.steps() <= fault_step {
            if let Some(failed) = self.next() {
                return Some(failed);
            }
        }
        None
    }

    /// The request that was cut short may be found, whole.
    fn cut_power(&mut self, unanswered: Option<Request>) {
        self.fs = self.fs.after_power_cut();
        self.engine = open(&self.fs, self.device);
        let found = observe(&self.engine).unwrap();
        if let Some(request) = unanswered.filter(|_| found != self.world) {
            apply(&request, &mut self.world);
        }
        assert_eq!(found, self.world);
    }

    /// Shows that the engine goes on working, that what it then acknowledges lasts, and that no fault hides
    /// garbage from erasure.
    fn carry_on(&mut self) {
        self.fs.heal();
        self.succeed(3);
        assert_eq!(observe(&self.engine).unwrap(), self.world);
        self.cut_power(None);
        self.engine.maintain().unwrap();
        assert_eq!(stored_marks(&self.fs, Path::new("/data")), marks(&self.world));
    }
}

fn at_every_step(trial: impl Fn(&mut Run, u64)) {
    let (_heap, device) = (heap::share(), device(1 << 30));
    let histories = std::env::var("TRUENEAR_SIM_HISTORIES").map_or(1, |count| count.parse().unwrap());
    let mut points = 0;
    for seed in 0..histories {
        let mut calm = Run::new(seed, &device);
        let first_step = calm.fs.steps();
        calm.succeed(REQUESTS);
        for step in 0..calm.fs.steps() - first_step {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                let mut run = Run::new(seed, &device);
                trial(&mut run, step);
                run.carry_on();
            }));
            assert!(outcome.is_ok(), "seed {seed}, step {step}");
            points += 1;
        }
    }
    println!("{points} fault points");
    assert!(points > 100);
}

#[test]
fn a_power_cut_at_any_step_keeps_every_acknowledged_value_and_the_order_of_ties() {
    at_every_step(|run, step| {
        let unanswered = run.until(step, Fault::Halt);
        run.cut_power(unanswered.map(|(request, _)| request));
    });
}

#[test]
fn a_request_that_an_io_error_or_a_full_disk_fails_leaves_no_trace() {
    for (fault, code) in [(Fault::Errors(1), Code::StorageFailed), (Fault::Fill, Code::DiskFull)] {
        at_every_step(|run, step| {
            run.until(step, fault).inspect(|(_, error)| assert_eq!(error.code(), code, "{error}"));
            assert_eq!(observe(&run.engine).unwrap(), run.world);
        });
    }
}
