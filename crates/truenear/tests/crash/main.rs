//! Kills the real server under concurrent writes, and during compaction and recovery.
//!
//! `TRUENEAR_CRASH_KILLS` sets the number of kills under writes. Kills during recovery come on top.

mod client;
#[path = "../support/mod.rs"]
mod support;

use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use client::Client;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use support::{Server, wait_for};

/// A small budget makes small chunks, so that commits span them and compactions take several steps.
const ARGS: &[&str] = &["--disk-budget", "2MiB"];

#[derive(Debug, Default)]
struct Tally {
    kills_under_writes: u32,
    of_which_in_compaction: u32,
    kills_at_start: u32,
    of_which_in_recovery: u32,
    torn_tails: usize,
    unanswered_but_stored: u32,
}

impl Tally {
    fn kill(&mut self, server: &mut Server) -> String {
        server.kill();
        let log = server.log();
        assert!(!log.contains("ERROR") && !log.contains("panicked"), "a kill passed for a fault");
        self.torn_tails += log.matches("torn tail").count();
        log
    }
}

fn is_compacting(log: &str) -> bool {
    log.matches(" compacting ").count() > log.matches(" compacted ").count()
}

fn pause(rng: &mut StdRng, micros_max: u64) {
    thread::sleep(Duration::from_micros(rng.random_range(0..micros_max)));
}

/// Lets the clients write until `moment` returns, and kills the server under them.
fn kill_under_writes(
    server: &mut Server,
    clients: &mut [Client],
    tally: &mut Tally,
    moment: impl FnOnce(&Server),
) {
    let (http, answers) = (server.http(), &AtomicU64::new(0));
    thread::scope(|scope| {
        for client in clients {
            scope.spawn(move || {
                // The bound ends the thread even if the test fails before the kill.
                (0..5000).take_while(|_| client.write(http)).for_each(|_| _ = answers.fetch_add(1, Relaxed));
            });
        }
        wait_for("some writes", || (answers.load(Relaxed) >= 20).then_some(()));
        moment(server);
        let log = tally.kill(server);
        tally.kills_under_writes += 1;
        tally.of_which_in_compaction += u32::from(is_compacting(&log));
    });
}

fn kill_at_start(dir: &Path, rng: &mut StdRng, tally: &mut Tally) {
    let mut server = Server::spawn(dir, ARGS);
    // Most kills aim at the collections' recovery, and the rest at the opening of the directory.
    if rng.random_bool(0.8) {
        wait_for("the load to begin", || server.log().contains(" loading ").then_some(()));
    }
    pause(rng, 2000);
    let log = tally.kill(&mut server);
    tally.kills_at_start += 1;
    tally.of_which_in_recovery += u32::from(log.contains(" loading ") && !log.contains(" loaded "));
}

#[test]
fn sigkill_under_writes_compaction_and_recovery_loses_nothing() {
    let kills = std::env::var("TRUENEAR_CRASH_KILLS").map_or(10, |count| count.parse().unwrap());
    let (dir, rng, mut tally) =
        (tempfile::tempdir().unwrap(), &mut StdRng::seed_from_u64(0), Tally::default());
    let mut server = Server::start(dir.path(), ARGS);
    let created =
        server.request("PUT", "/v1/collections/shared", client::definition().to_string().as_bytes());
    assert_eq!(created.unwrap().status, 200);
    let mut clients: Vec<Client> = (0..4).map(|number| Client::new(number, "shared", false)).collect();
    clients.push(Client::new(4, "private", true));

    for round in 0..kills {
        kill_under_writes(&mut server, &mut clients, &mut tally, |server| {
            if round % 2 == 1 {
                let compactions = |server: &Server| server.log().matches(" compacting ").count();
                let before = compactions(server);
                wait_for("a compaction", || (compactions(server) > before).then_some(()));
            }
            pause(rng, if round % 2 == 1 { 4000 } else { 100_000 });
        });
        (0..round % 3).for_each(|_| kill_at_start(dir.path(), rng, &mut tally));
        server = Server::start(dir.path(), ARGS);
        for client in &mut clients {
            tally.unanswered_but_stored += u32::from(client.check(server.http()));
        }
    }
    let acknowledged: u64 = clients.iter().map(|client| client.acknowledgements).sum();
    println!("{acknowledged} acknowledged writes; {tally:?}");
    assert!(acknowledged >= 10 * kills);
}
