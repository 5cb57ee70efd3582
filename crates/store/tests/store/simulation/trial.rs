//! One random history, with a fault at one of its I/O steps.

use std::collections::BTreeSet;
use std::path::Path;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use truenear_core::Code;
use truenear_store::sim::{Fault, SimFs};

use super::history::Op;
use super::process::Process;
use crate::model::World;
use crate::support::{DIR, files, holds, open};

const OPS: usize = 24;
/// How many operations follow the fault, to show that the store goes on working.
const OPS_AFTER_FAULT: usize = 6;

#[derive(Debug, Clone, Copy)]
pub enum Trouble {
    PowerCut,
    /// The process is killed. The power is cut some time after its restart.
    Kill,
    /// One step fails, so the store can undo it at once.
    Error,
    /// Several steps fail, and then the process may stop in the middle of undoing them.
    ErrorsThenCrash,
    FullDisk,
}

pub struct Trial {
    seed: u64,
    fs: SimFs,
    rng: StdRng,
    world: World,
    /// Operations that failed and could not be undone at once. A restart may find any of them, whole.
    in_doubt: Vec<Op>,
    /// Every value that was ever sent to the store, acknowledged or not.
    sent: BTreeSet<Vec<u8>>,
    trouble: Option<Trouble>,
    /// Power cuts that were made in the middle of a recovery.
    pub recovery_cuts: u64,
}

impl Trial {
    pub fn new(seed: u64, ignores_sync: fn(&Path) -> bool) -> Self {
        let (fs, rng) = (SimFs::new(seed), StdRng::seed_from_u64(seed));
        fs.ignore_syncs(ignores_sync);
        let (world, in_doubt, sent) = Default::default();
        Self { seed, fs, rng, world, in_doubt, sent, trouble: None, recovery_cuts: 0 }
    }

    /// Runs the history undisturbed, checking everything after each operation. Gives its number of steps.
    pub fn calm(&mut self) -> Result<u64, String> {
        let mut process = self.restart()?;
        for _ in 0..OPS {
            self.operate(&mut process)?;
            process.check(&self.world)?;
            self.check_image(&self.fs.after_power_cut())?;
        }
        Ok(self.fs.steps())
    }

    pub fn troubled(&mut self, step: u64, trouble: Trouble) -> Result<(), String> {
        self.schedule(step, trouble);
        let mut process = self.restart()?;
        let first_fs = self.fs.clone();
        for _ in 0..OPS {
            if first_fs.steps() > step {
                break;
            }
            self.operate(&mut process)?;
        }
        for _ in 0..OPS_AFTER_FAULT {
            if self.fs.is_halted() {
                process = self.restart()?;
            }
            self.check_image(&self.fs.after_power_cut())?;
            self.operate(&mut process)?;
        }
        self.finish(process)
    }

    fn schedule(&mut self, step: u64, trouble: Trouble) {
        self.trouble = Some(trouble);
        let mut rng = StdRng::seed_from_u64(self.seed << 32 | step);
        match trouble {
            Trouble::PowerCut | Trouble::Kill => self.fs.schedule(step, Fault::Halt),
            Trouble::Error => self.fs.schedule(step, Fault::Errors(1)),
            Trouble::FullDisk => self.fs.schedule(step, Fault::Fill),
            Trouble::ErrorsThenCrash => {
                self.fs.schedule(step, Fault::Errors(rng.random_range(1..8)));
                self.fs.schedule(step + rng.random_range(1..30), Fault::Halt);
            }
        }
    }

    /// Once the trouble is over, every operation must succeed, and last.
    fn finish(&mut self, mut process: Process) -> Result<(), String> {
        if self.fs.is_halted() {
            process = self.restart()?;
        }
        self.fs.heal();
        self.trouble = None;
        self.operate(&mut process)?;
        self.operate(&mut process)?;
        self.check_image(&self.fs.after_power_cut())?;
        self.perform(Op::Erase, &mut process)?;
        process.check(&self.world)?;
        self.check_image(&self.fs.after_power_cut()).map(drop)
    }

    fn operate(&mut self, process: &mut Process) -> Result<(), String> {
        let op = Op::random(&mut self.rng, &self.world, process.pinned());
        self.perform(op, process)
    }

    fn perform(&mut self, op: Op, process: &mut Process) -> Result<(), String> {
        let mut outcome = self.world.clone();
        op.apply(&mut outcome);
        self.sent.extend(outcome.values());
        let error = match process.run(&op, &self.world) {
            Ok(()) if matches!(op, Op::Erase) => return self.check_erased(),
            Ok(()) => {
                op.apply(&mut self.world);
                if let Some(target) = op.target() {
                    self.in_doubt.retain(|failed| ![Some(target), Some("")].contains(&failed.target()));
                }
                return Ok(());
            }
            Err(error) => error,
        };
        match (self.trouble, error.code()) {
            (Some(Trouble::FullDisk), Code::DiskFull) if !op.frees_space() => {}
            (Some(Trouble::Error), Code::StorageFailed) => {}
            (Some(Trouble::PowerCut | Trouble::Kill | Trouble::ErrorsThenCrash), Code::StorageFailed) => {
                self.in_doubt.push(op);
            }
            _ => return Err(format!("{op:?} failed: {error}")),
        }
        if self.fs.is_halted() { Ok(()) } else { process.check(&self.world) }
    }

    /// Starts a process, after a crash if the last one has halted. What it finds becomes the model.
    fn restart(&mut self) -> Result<Process, String> {
        loop {
            if self.fs.is_halted() {
                self.crash()?;
            }
            let errors = self.fs.errors();
            match Process::start(&self.fs) {
                Ok(process) if !self.fs.is_halted() => {
                    self.world =
                        self.check_found(World::read(&process.store).map_err(|error| error.to_string())?)?;
                    self.in_doubt.clear();
                    return Ok(process);
                }
                Err(error) if error.code() == Code::DiskFull => self.fs.heal(),
                Err(error) if !self.fs.is_halted() && self.fs.errors() == errors => {
                    return Err(format!("the store did not start: {error}"));
                }
                _ => {}
            }
        }
    }

    /// Also cuts the power at every step of the recovery that will follow, on copies of the disk.
    fn crash(&mut self) -> Result<(), String> {
        let killed = match self.trouble {
            Some(Trouble::Kill) => true,
            Some(Trouble::PowerCut) => false,
            _ => self.rng.random(),
        };
        self.fs = if killed { self.fs.after_kill() } else { self.fs.after_power_cut() };
        for step in 0.. {
            let copy = self.fs.after_kill();
            copy.schedule(step, Fault::Halt);
            drop(Process::start(&copy));
            if !copy.is_halted() {
                break;
            }
            self.recovery_cuts += 1;
            self.check_image(&copy.after_power_cut())
                .map_err(|error| format!("recovery step {step}: {error}"))?;
        }
        Ok(())
    }

    /// Looks at the bytes that a power cut would leave, before any recovery.
    fn check_erased(&self) -> Result<(), String> {
        let files = files(&self.fs.after_power_cut(), DIR);
        match self.sent.difference(&self.world.values()).find(|dead| holds(&files, dead)) {
            Some(dead) => Err(format!("an erasure left {}", dead.escape_ascii())),
            None => Ok(()),
        }
    }

    fn check_image(&self, fs: &SimFs) -> Result<World, String> {
        fs.set_capacity(None);
        let store = open(fs).map_err(|error| format!("the store did not open: {error}"))?;
        if let Some(damage) = store.catalogue_damage() {
            return Err(format!("a crash passed for damage: {damage}"));
        }
        self.check_found(World::read(&store).map_err(|error| format!("reading failed: {error}"))?)
    }

    /// All that was acknowledged must be there. So may one operation in doubt for each target, whole.
    fn check_found(&self, found: World) -> Result<World, String> {
        let mut allowed = vec![(self.world.clone(), Vec::new())];
        for op in &self.in_doubt {
            for index in 0..allowed.len() {
                let (mut world, mut targets) = allowed[index].clone();
                if !targets.contains(&op.target()) {
                    op.apply(&mut world);
                    targets.push(op.target());
                    allowed.push((world, targets));
                }
            }
        }
        if allowed.iter().any(|(world, _)| *world == found) {
            return Ok(found);
        }
        Err(format!("a restart found\n{found:?}\nand not\n{:?}\nin doubt: {:?}", self.world, self.in_doubt))
    }
}
