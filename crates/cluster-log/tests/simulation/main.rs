//! Seeded schedules of the real node, over a simulated bucket, network, disks and clocks.
//!
//! `TRUENEAR_SIM_SCHEDULES` sets how many run, and `TRUENEAR_SIM_SEED` the first seed.

mod executor;
mod history;
mod registers;
mod schedule;
mod world;

use std::thread;
use std::time::Instant;

use history::Violation;
use schedule::Tally;
use truenear_cluster_log::Rule;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
fn no_acknowledged_write_is_lost_and_with_sound_clocks_no_read_is_stale() {
    let (first, count) = (setting("TRUENEAR_SIM_SEED", 0), setting("TRUENEAR_SIM_SCHEDULES", 4000));
    let (threads, started) = (thread::available_parallelism().map_or(1, usize::from), Instant::now());
    let run =
        |seed| schedule::run(seed, None).unwrap_or_else(|violation| panic!("seed {seed}: {violation:?}"));
    let sum = |tally: Tally, more: Tally| tally + more;
    let tally = thread::scope(|scope| {
        let share = |offset| {
            (first..first + count).skip(offset).step_by(threads).map(run).fold(Tally::default(), sum)
        };
        let running: Vec<_> = (0..threads).map(|offset| scope.spawn(move || share(offset))).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).fold(Tally::default(), sum)
    });
    println!("{count} schedules in {:.1?} on {threads} threads: {tally:?}", started.elapsed());
    if count >= 100 {
        let Tally { acknowledged, reads, terms, deleted_slots, late_changes } = tally;
        assert!(acknowledged > 4 * count && reads > 4 * count && terms > 2 * count);
        assert!(deleted_slots > count && late_changes > count / 2);
    }
}

#[test]
fn a_seed_repeats_its_schedule() {
    assert!((0..20).all(|seed| schedule::run(seed, None) == schedule::run(seed, None)));
}

/// Some schedule must give a client a wrong answer. A cluster that merely gets stuck does not count.
fn fails_without(rule: Rule) {
    let is_wrong = |violation: &Violation| matches!(violation, Violation::Lost | Violation::Stale);
    let failure =
        (0..200_000).find_map(|seed| Some((seed, schedule::run(seed, Some(rule)).err().filter(is_wrong)?)));
    let (seed, violation) = failure.expect("every schedule passed");
    println!("without {rule:?}, seed {seed}: {violation:?}");
    assert_eq!(schedule::run(seed, None).err(), None);
}

#[test]
fn deleting_takeover_slots_fails() {
    fails_without(Rule::KeepTakeovers);
}

#[test]
fn deleting_slots_before_raising_the_floor_fails() {
    fails_without(Rule::RaiseFloorFirst);
}

#[test]
fn leading_from_below_the_floor_fails() {
    fails_without(Rule::CheckOwnTakeover);
}

#[test]
fn believing_what_is_read_below_the_floor_fails() {
    fails_without(Rule::CheckWhatIsRead);
}
