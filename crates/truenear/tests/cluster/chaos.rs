//! Kills, freezes and cuts off real nodes under concurrent writers and readers, while old history is being removed.
//!
//! `TRUENEAR_CLUSTER_ROUNDS` sets the number of faults, and `TRUENEAR_SIM_SEED` which comes first.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::create_docs;
use crate::link::State;
use crate::minio::Minio;
use crate::nodes::{Node, SHORT_HISTORY, eventually, leader_of, points, start_nodes};
use crate::workload::Workload;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillLeader,
    FreezeLeader,
    CutLeaderFromBucket,
    StopLeader,
    LoseAllWithTheirDisks,
    CutLeaderFromPeers,
    CutLeaderFromAll,
    KillFollower,
    FreezeFollower,
}

use Fault::*;

const FAULTS: [Fault; 9] = [
    KillLeader,
    FreezeLeader,
    CutLeaderFromBucket,
    StopLeader,
    LoseAllWithTheirDisks,
    CutLeaderFromPeers,
    CutLeaderFromAll,
    KillFollower,
    FreezeFollower,
];

/// Causes the fault, waits until a write succeeds, and repairs it. Gives the time until that write.
fn round(fault: Fault, nodes: &mut [Node; 3], workload: &Workload, rng: &mut StdRng) -> Duration {
    let leader = leader_of(nodes);
    let (follower, other) = ((leader + 1) % 3, (leader + 2) % 3);
    let (struck, cut) = (
        if matches!(fault, KillFollower | FreezeFollower) { follower } else { leader },
        [State::Stalled, State::Broken][rng.random_range(..2usize)],
    );
    let started = Instant::now();
    match fault {
        KillLeader | KillFollower => nodes[struck].server.kill(),
        FreezeLeader | FreezeFollower => nodes[struck].server.signal("STOP"),
        StopLeader => nodes[struck].server.signal("TERM"),
        CutLeaderFromBucket => nodes[struck].to_bucket.set(cut),
        CutLeaderFromPeers => nodes[struck].from_peers.set(cut),
        CutLeaderFromAll => {
            [&nodes[struck].to_bucket, &nodes[struck].from_peers].iter().for_each(|link| link.set(cut))
        }
        LoseAllWithTheirDisks => {
            nodes.iter_mut().for_each(|node| node.server.kill());
            for node in nodes.iter_mut() {
                node.lose_disk();
                node.respawn();
            }
            *workload.addresses.write().unwrap() = nodes.iter().map(Node::http).collect();
        }
    }
    if fault == StopLeader {
        eventually("the signal", || nodes[struck].server.log().contains("draining").then_some(()));
    }
    let writes_to = nodes[if fault == CutLeaderFromPeers { leader } else { other }].http();
    eventually("writes to resume", || workload.write_new(writes_to));
    let resumed_after = started.elapsed();

    // Long enough for the floor to pass a node that is away, at times.
    thread::sleep(Duration::from_millis(rng.random_range(500..4000)));
    let node = &mut nodes[struck];
    match fault {
        KillLeader | KillFollower | StopLeader => {
            assert!(node.server.wait().success() == (fault == StopLeader));
            if rng.random_bool(0.3) {
                node.lose_disk();
            }
            node.respawn();
        }
        FreezeLeader | FreezeFollower => node.server.signal("CONT"),
        _ => [&node.to_bucket, &node.from_peers].iter().for_each(|link| link.set(State::Open)),
    }
    *workload.addresses.write().unwrap() = nodes.iter().map(Node::http).collect();
    nodes.iter().for_each(|node| workload.check_all(|| points(node.http(), "docs")));
    resumed_after
}

#[test]
#[ignore = "needs MinIO"]
fn no_fault_loses_a_write_or_makes_a_read_stale_with_minio() {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (rounds, seed) = (setting("TRUENEAR_CLUSTER_ROUNDS", 5), setting("TRUENEAR_SIM_SEED", 0));
    let (minio, rng) = (Minio::start(), &mut StdRng::seed_from_u64(seed as u64));
    let mut nodes = start_nodes::<3>(&minio, SHORT_HISTORY);
    create_docs(nodes[0].http());
    let workload = &Workload::default();
    *workload.addresses.write().unwrap() = nodes.iter().map(Node::http).collect();

    let mut resumed = BTreeMap::<_, Vec<_>>::new();
    thread::scope(|scope| {
        (0..3).for_each(|number| drop(scope.spawn(move || workload.write(number))));
        (3..6).for_each(|number| drop(scope.spawn(move || workload.read(number))));
        let ran = catch_unwind(AssertUnwindSafe(|| {
            for fault in FAULTS.into_iter().cycle().skip(seed).take(rounds) {
                resumed.entry(fault).or_default().push(round(fault, &mut nodes, workload, rng).as_millis());
            }
        }));
        workload.is_over.store(true, Relaxed);
        ran.unwrap_or_else(|panic| resume_unwind(panic));
    });

    let all: Vec<_> = nodes.iter().map(|node| points(node.http(), "docs")).collect();
    assert!(all[0] == all[1] && all[0] == all[2]);
    workload.check_all(|| all[0].clone());
    assert!(nodes.iter().all(|node| !node.server.log().contains("panicked")));
    // An early fault makes one of these a takeover slot, which is never deleted.
    let is_gone = |slot: u64| !minio.names().contains(&format!("log/{slot:020}"));
    eventually("old slots to go", || (3..6).any(is_gone).then_some(()));
    let [acknowledged, unanswered, reads] =
        [&workload.acknowledged, &workload.unanswered, &workload.reads].map(|count| count.load(Relaxed));
    println!(
        "{rounds} rounds: {acknowledged} writes acknowledged, {unanswered} unanswered, {reads} reads checked"
    );
    println!("milliseconds until writes resumed: {resumed:?}");
    assert!(acknowledged > 2 * rounds as u64 && reads > rounds as u64);
}
