//! The index against views made by hand. Whole histories are tested through the engine.

mod places;
mod ranking;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;

use parking_lot::Mutex;
use rand::prelude::*;
use serde_json::{Value, json};
use truenear_core::filter::Json;

use super::*;

#[derive(Clone, Default)]
struct Fake {
    sequence: Sequence,
    slots: Paged<(u64, Payload)>,
    live: Words,
    declared: Arc<Declared>,
    reads: Arc<AtomicUsize>,
    /// Runs before each read, and may fail it.
    before_read: Option<Arc<dyn Fn() -> Result<(), IndexError> + Send + Sync>>,
}

impl PayloadSource for Fake {
    type Slot = (u64, Payload);
    type Error = IndexError;

    fn sequence(&self) -> Sequence {
        self.sequence
    }

    fn declared(&self) -> &Declared {
        &self.declared
    }

    fn live(&self) -> &Words {
        &self.live
    }

    /// The ids run against the labels, so that a tie that went by label would show.
    fn id(&self, label: Label) -> PointId {
        PointId::Int((!label).into())
    }

    fn slots(&self) -> &Paged<Self::Slot> {
        &self.slots
    }

    fn payload_key((written, payload): &Self::Slot) -> Option<u64> {
        (!payload.is_empty()).then_some(*written)
    }

    fn payload_bytes((_, payload): &Self::Slot) -> usize {
        payload.stored().len()
    }

    fn payloads(&self, labels: &[Label]) -> Result<Vec<Payload>, IndexError> {
        self.before_read.as_ref().map_or(Ok(()), |hook| hook())?;
        self.reads.fetch_add(labels.len(), Relaxed);
        Ok(labels.iter().map(|&label| self.slots.get(label as usize).unwrap().1.clone()).collect())
    }

    fn with_vector(&self, _: &str) -> Option<&Words> {
        None
    }
}

struct Fixture {
    budget: ColumnBudget,
    index: FilterIndex<Fake>,
    rows: Fake,
}

impl Fixture {
    fn new(budget: &ColumnBudget, count: usize, payload: impl FnMut(usize) -> Value) -> Self {
        let mut fixture =
            Self { budget: budget.clone(), index: FilterIndex::new(budget), rows: Fake::default() };
        fixture.write(0..count, payload);
        fixture
    }

    fn roomy(count: usize, payload: impl FnMut(usize) -> Value) -> Self {
        Self::new(&ColumnBudget::new(1 << 30), count, payload)
    }

    fn write(&mut self, labels: impl IntoIterator<Item = usize>, mut payload: impl FnMut(usize) -> Value) {
        self.rows.sequence += 1;
        for label in labels {
            let payload = Payload::parse(payload(label).to_string().as_bytes()).unwrap();
            self.rows.slots.set(label, (self.rows.sequence, payload));
            self.rows.live.set_bit(label, true);
        }
        self.index.refresh(&self.rows);
    }

    fn now(&self, condition: &Value) -> Option<Predicate> {
        let filter = must(condition);
        let predicate = self.index.lower_now(&self.rows, &[&filter], &NamedLabels::default())?.remove(0);
        Some(checked(&self.rows, &filter, predicate))
    }

    fn lower(&self, condition: &Value) -> Predicate {
        lower(&self.index, &self.rows, condition)
    }
}

fn must(condition: &Value) -> Filter {
    Filter::parse(json!({"must": condition}).to_string()).unwrap()
}

fn lower(index: &FilterIndex<Fake>, rows: &Fake, condition: &Value) -> Predicate {
    let filter = must(condition);
    checked(rows, &filter, index.lower(rows, &[&filter], &NamedLabels::default(), None).unwrap().remove(0))
}

fn checked(rows: &Fake, filter: &Filter, predicate: Predicate) -> Predicate {
    let scanned = Passing::of(&predicate, &rows.live).unwrap();
    for (label, (_, payload)) in
        (0..).zip(rows.slots.iter()).filter(|&(label, _)| rows.live.bit(label as usize))
    {
        let expected = filter.matches_object(&Json::of_stored(payload.json(), &|_| true));
        assert_eq!(
            [predicate.passes(label), scanned.has(label)],
            [expected; 2],
            "{payload:?} under {filter:?}"
        );
    }
    predicate
}

/// The kinds of a predicate's tests, in order.
fn shape(predicate: &Predicate) -> String {
    match combine::parts(predicate) {
        [] => format!("{predicate:?}").split(['(', ' ']).next().unwrap().to_owned(),
        parts => parts.iter().map(shape).collect::<Vec<_>>().join(" "),
    }
}

fn equals(key: &str, value: impl Into<Value>) -> Value {
    json!({"key": key, "match": {"value": value.into()}})
}

fn text(words: &str) -> Value {
    json!({"key": "t", "match": {"text": words}})
}

fn from(key: &str, bound: impl Into<Value>) -> Value {
    json!({"key": key, "range": {"gte": bound.into()}})
}

#[test]
fn a_new_constant_reads_nothing_and_is_one_test_a_layer() {
    let fixture = Fixture::roomy(600, |i| {
        let (day, tags) =
            (format!("2024-03-{:02}", i % 28 + 1), [format!("a{}", i % 5), format!("b{}", i % 3)]);
        json!({"word": format!("w{}", i % 9), "int": i, "half": i as f64 / 2.0 + 0.25, "tenth": i as f64 / 10.0,
               "huge": u64::MAX - i as u64, "day": day, "tags": tags})
    });
    let cases = [
        (equals("word", "w1"), equals("word", "w7"), "Range"),
        (equals("int", 5), json!({"key": "int", "match": {"any": [3, 77]}}), "OneOf"),
        (equals("word", "w1"), json!({"key": "word", "match": {"except": ["w4"]}}), "OneOf"),
        (equals("tags", "a1"), equals("tags", "b2"), "Range Range"),
        (from("int", 5), from("int", 300.5), "Range"),
        (from("half", 5), from("half", 77.1), "Range"),
        (from("tenth", 5), from("tenth", 33.3), "WideRange"),
        (from("huge", 5), from("huge", u64::MAX - 100), "WideRange"),
        (from("day", "2024-01-01"), from("day", "2024-03-09T12:00:00.5Z"), "Range"),
    ];
    for (first, second, expected) in cases {
        fixture.lower(&first);
        let reads = fixture.rows.reads.load(Relaxed);
        assert_eq!(shape(&fixture.now(&second).unwrap()), expected, "{second}");
        assert_eq!(fixture.rows.reads.load(Relaxed), reads);
    }
}

#[test]
fn a_few_odd_values_leave_the_rest_in_one_narrow_layer() {
    let fixture = Fixture::roomy(2000, |i| match i % 200 {
        1 => json!({"n": u64::MAX}),
        2 => json!({"n": [0.1, "x", 1501, 1502]}),
        3..=9 => json!({"n": (1000..1100).collect::<Vec<_>>()}),
        _ => json!({"n": i}),
    });
    assert_eq!(shape(&fixture.lower(&from("n", 1050))), "Range Labels Labels");
    assert_eq!(shape(&fixture.lower(&equals("n", 1050))), "Range Labels");
}

#[test]
fn bounds_are_exact_on_every_scale() {
    let edges: Vec<Value> = [0, 1 << 24, 1 << 31, 1 << 32, 1 << 53, 1 << 63, 1_i128 << 64]
        .into_iter()
        .flat_map(|edge| [edge - 1, edge, edge + 1, -edge - 1, -edge, 1 - edge])
        .flat_map(|value| [value.to_string(), format!("{value}.0"), format!("{value}.1")])
        .chain(
            ["-0.0", "5e-324", "1e-45", "3.4028234663852886e38", "1.7976931348623157e308"].map(String::from),
        )
        .flat_map(|text| [serde_json::from_str(&text).ok(), serde_json::from_str(&format!("-{text}")).ok()])
        .flatten()
        .collect();
    // Which scales open layers depends on what comes first.
    for lead in [json!(7), json!(0.5), json!(0.1), json!((1_u64 << 40) + 1), json!(u64::MAX)] {
        let fixture = Fixture::roomy(
            40 + edges.len(),
            |i| json!({"n": edges.get(i.wrapping_sub(40)).unwrap_or(&lead)}),
        );
        for (bound, side) in edges.iter().zip(["gt", "gte", "lt", "lte", "gt"].iter().cycle()) {
            fixture.lower(&json!({"key": "n", "range": {*side: bound}}));
        }
    }
}

#[test]
fn layers_open_and_close_as_arrays_grow_and_shrink() {
    let mut rng = StdRng::seed_from_u64(1);
    let mut fixture = Fixture::roomy(0, |_| json!({}));
    let mut layers = Vec::new();
    for len_max in [1, 3, 24, 2, 0, 5] {
        for half in [0..200, 200..400] {
            fixture.write(half, |_| {
                let len = rng.random_range(0..=len_max);
                json!({"a": (0..len).map(|_| rng.random_range(-60..60)).collect::<Vec<i32>>()})
            });
            fixture.lower(&json!({"key": "a", "match": {"except": (-60..50).collect::<Vec<_>>()}}));
            fixture.lower(&json!({"key": "a", "match": {"any": [-7, 3, 9]}}));
        }
        layers.push(shape(&fixture.lower(&from("a", 55))).matches("Range").count());
    }
    assert!(matches!(layers[..], [1, 3, 12..=16, 2, 0, 5]), "{layers:?}");
    assert_eq!(fixture.budget.builds(), 2);
}

#[test]
fn a_write_reads_its_own_payloads_and_changes_one_page_of_the_same_lineage() {
    let mut fixture = Fixture::roomy(3000, |i| json!({"n": i}));
    let Predicate::Range { column: before, .. } = fixture.lower(&from("n", 7)) else { panic!() };
    fixture.write([1500], |_| json!({"n": 2}));
    let Some(Predicate::Range { column: after, .. }) = fixture.now(&from("n", 7)) else { panic!() };
    assert_eq!(after.lineage().key(), before.lineage().key());
    assert_eq!(after.pages_changed_from(&before).len(), 1);
    assert_eq!(fixture.rows.reads.load(Relaxed), 3001);
}

#[test]
fn an_older_view_gets_its_own_answers() {
    let mut fixture = Fixture::roomy(100, |i| json!({"k": format!("old{i}")}));
    let old = fixture.rows.clone();
    fixture.lower(&equals("k", "old1"));
    for round in 0..3 {
        fixture.write(0..700, |i| json!({"k": format!("new{}", i + round)}));
    }
    assert!(lower(&fixture.index, &old, &equals("k", "old5")).passes(5));
    assert!(fixture.now(&equals("k", "new7")).unwrap().passes(5));
    assert_eq!(fixture.budget.builds(), 1);
}

#[test]
fn an_erasure_drops_the_old_version_of_a_column_and_keeps_the_current_one() {
    let mut fixture = Fixture::roomy(100, |i| json!({"k": format!("old{i}")}));
    let (old, filter) = (fixture.rows.clone(), must(&equals("k", "old1")));
    fixture.lower(&equals("k", "old1"));
    fixture.write(0..2, |_| json!({"k": "new"}));
    let is_kept = || fixture.index.lower_now(&old, &[&filter], &NamedLabels::default()).is_some();
    assert!(is_kept());
    fixture.index.drop_versions_before(fixture.rows.sequence);
    assert!(!is_kept() && fixture.now(&equals("k", "new")).unwrap().passes(1));
}

#[test]
fn a_build_happens_once_stalls_nobody_and_catches_up() {
    let mut fixture = Fixture::roomy(60, |i| json!({"ready": i, "slow": i}));
    fixture.lower(&from("ready", 1));
    let ((started, has_started), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let released = Mutex::new(released);
    let mut slow = fixture.rows.clone();
    slow.before_read = Some(Arc::new(move || {
        started.send(()).unwrap();
        released.lock().recv().unwrap_err();
        Ok(())
    }));
    let (index, rows) = (&fixture.index, &mut fixture.rows);
    std::thread::scope(|scope| {
        let release = release;
        for _ in 0..4 {
            scope.spawn(|| lower(index, &slow, &from("slow", 30)));
        }
        has_started.recv().unwrap();
        for label in 0..3 {
            rows.sequence += 1;
            rows.slots.set(label, (rows.sequence, Payload::parse(br#"{"slow":99}"#).unwrap()));
            index.refresh(rows);
            assert!(!lower(index, rows, &from("ready", 0)).passes(0));
        }
        let waited =
            index.lower(rows, &[&must(&from("slow", 1))], &NamedLabels::default(), Some(Instant::now()));
        assert_eq!(waited.err(), Some(IndexError::Deadline));
        drop(release);
    });
    assert!(fixture.lower(&from("slow", 70)).passes(2));
    assert!(fixture.now(&from("slow", 71)).is_some());
    assert_eq!(fixture.budget.builds(), 2);
}

#[test]
fn churn_does_not_grow_a_dictionary() {
    let mut fixture = Fixture::roomy(0, |_| json!({}));
    let mut sizes = Vec::new();
    for round in 10..30 {
        fixture.write(0..700, |i| json!({"k": format!("{round}-{i}")}));
        fixture.lower(&equals("k", format!("{round}-5")));
        sizes.push(fixture.budget.used_bytes());
    }
    assert_eq!(sizes[1], sizes[19]);
    fixture.write(0..700, |_| json!({}));
    assert!(fixture.budget.used_bytes() < 1024);
}

#[test]
fn the_least_recently_used_column_goes_whichever_collection_has_it() {
    let payload = |i| json!({"a": i, "b": i});
    let probe = Fixture::roomy(2000, payload);
    probe.lower(&from("a", 1));
    let budget = ColumnBudget::new(probe.budget.used_bytes() * 5 / 2);
    let (first, second) = (Fixture::new(&budget, 2000, payload), Fixture::new(&budget, 2000, payload));
    for (fixture, key) in [(&first, "a"), (&first, "b"), (&first, "a"), (&second, "a")] {
        fixture.lower(&from(key, 1));
    }
    let kept =
        [(&first, "a"), (&first, "b"), (&second, "a")].map(|(of, key)| of.now(&from(key, 2)).is_some());
    assert_eq!(kept, [true, false, true]);
    drop((first, second));
    assert_eq!(budget.used_bytes(), 0);
}

#[test]
fn a_column_that_outgrows_the_budget_gives_way_to_bitmaps() {
    let payload = |i| json!({"k": format!("key {i}")});
    let mut fixture = Fixture::new(&ColumnBudget::new(50_000), 40, payload);
    assert_eq!(shape(&fixture.lower(&equals("k", "key 7"))), "Range");
    fixture.write(0..2000, payload);
    assert_eq!(fixture.budget.used_bytes(), 0);
    assert_eq!(shape(&fixture.lower(&equals("k", "key 8"))), "Bit");
    assert!(fixture.now(&equals("k", "key 8")).is_some());
}

#[test]
fn a_new_text_reads_no_payload_and_leaves_nothing_for_writes_to_update() {
    let mut fixture = Fixture::roomy(300, |i| json!({"t": format!("Word{} and more", i % 70)}));
    fixture.lower(&text("word0"));
    (1..70)
        .for_each(|word| assert_eq!(shape(&fixture.now(&text(&format!("word{word}"))).unwrap()), "Labels"));
    fixture.write([4], |_| json!({"t": "WORD9"}));
    assert!(fixture.now(&text("word9")).unwrap().passes(4));
    assert_eq!((fixture.rows.reads.load(Relaxed), fixture.budget.builds()), (301, 1));
}

#[test]
fn a_common_word_keeps_one_bitmap_of_which_a_write_changes_one_page() {
    let mut fixture = Fixture::roomy(17_000, |i| json!({"t": if i % 3 == 0 { "b" } else { "a" }}));
    let Predicate::Bit(before) = fixture.lower(&text("a")) else { panic!() };
    fixture.write([16_900], |_| json!({"t": "b"}));
    let Some(Predicate::Bit(after)) = fixture.now(&text("a")) else { panic!() };
    assert_eq!(after.lineage().key(), before.lineage().key());
    assert_eq!(after.pages_changed_from(&before), [1]);
}

fn nested(value: usize) -> Value {
    json!({"nested": {"key": "o", "filter": {"must": equals("x", value)}}})
}

#[test]
fn a_bitmap_is_brought_up_to_date_by_its_next_request_and_not_by_writes() {
    let mut fixture = Fixture::roomy(300, |i| json!({"o": [{"x": i % 7}]}));
    (0..5).for_each(|value| drop(fixture.lower(&nested(value))));
    fixture.write([4], |_| json!({"o": [{"x": 1}]}));
    assert!(fixture.now(&nested(1)).is_none() && fixture.lower(&nested(1)).passes(4));
    assert_eq!((fixture.rows.reads.load(Relaxed), fixture.budget.builds()), (302, 6));
}

#[test]
fn a_selective_condition_narrows_what_a_costly_one_reads() {
    let payload = |i| json!({"n": i / 20, "o": [{"x": i % 7, "filler": "long".repeat(20)}]});
    let fixture = Fixture::new(&ColumnBudget::new(60_000), 2000, payload);
    fixture.lower(&json!([equals("n", 1), nested(1)]));
    let reads = fixture.rows.reads.load(Relaxed);
    fixture.lower(&json!([{"must": equals("n", 2)}, {"must_not": nested(2)}]));
    assert_eq!(fixture.rows.reads.load(Relaxed), reads + 20);
    fixture.lower(&json!({"should": [equals("n", 2), nested(2)]}));
    assert_eq!(fixture.rows.reads.load(Relaxed), reads + 2020);
}

#[test]
fn a_predicate_too_large_for_a_device_becomes_a_bitmap() {
    let fixture = Fixture::roomy(64, |i| json!({"a": (0..8).map(|at| i * 80 + at).collect::<Vec<_>>()}));
    let wide = json!({"should": (0..600).map(|i| equals("a", i * 3)).collect::<Vec<_>>()});
    assert_eq!(shape(&fixture.lower(&wide)), "Bit");
    assert!(fixture.now(&wide).is_none());
}

#[test]
fn a_failed_read_is_reported_and_leaves_no_stale_column() {
    let mut fixture = Fixture::roomy(50, |i| json!({"n": i}));
    fixture.lower(&from("n", 1));
    fixture.rows.before_read = Some(Arc::new(|| Err(IndexError::ColumnLost)));
    fixture.write([3], |_| json!({"n": 0}));
    assert!(fixture.now(&from("n", 1)).is_none());
    assert!(
        fixture.index.lower(&fixture.rows, &[&must(&from("n", 1))], &NamedLabels::default(), None).is_err()
    );
    fixture.rows.before_read = None;
    assert!(!fixture.lower(&from("n", 1)).passes(3));
}

#[test]
fn many_long_arrays_are_lowered_off_the_async_threads_and_within_the_deadline() {
    let fixture = Fixture::roomy(1200, |i| json!({"a": (i..i + 30).collect::<Vec<_>>()}));
    assert_eq!(shape(&fixture.lower(&from("a", 1220))), "Labels");
    assert_eq!(shape(&fixture.now(&from("a", 40)).unwrap()), "Bit");
    let many = Value::from_iter((40..60).map(|bound| from("a", bound)));
    assert!(fixture.now(&many).is_none());
    fixture.lower(&many);
    let (filter, named) = (must(&many), NamedLabels::default());
    let late = fixture.index.lower(&fixture.rows, &[&filter], &named, Some(Instant::now()));
    assert_eq!(late.err(), Some(IndexError::Deadline));
}

#[test]
fn a_request_that_needs_too_many_bitmaps_is_refused_before_any_is_made() {
    let mut fixture = Fixture::roomy(0, |_| json!({}));
    fixture.write([1 << 24], |_| json!({"o": [{}]}));
    let many: Vec<_> = (0..512).map(nested).collect();
    let refused = fixture.index.lower(&fixture.rows, &[&must(&many.into())], &NamedLabels::default(), None);
    assert_eq!(refused.err(), Some(IndexError::TooLarge));
    assert_eq!(fixture.budget.builds(), 1);
}

#[test]
fn a_column_far_behind_is_left_to_requests_rather_than_to_the_writer() {
    let mut fixture = Fixture::roomy(10, |i| json!({"n": i}));
    let old = fixture.rows.clone();
    fixture.write(0..20_000, |i| json!({"n": i + 1}));
    lower(&fixture.index, &old, &from("n", 5));
    fixture.write([0], |_| json!({"n": 9}));
    assert_eq!(fixture.rows.reads.load(Relaxed), 10);
    fixture.lower(&from("n", 5));
    fixture.write([1], |_| json!({"n": 9}));
    assert!(fixture.now(&from("n", 5)).is_some());
    assert_eq!(fixture.budget.builds(), 1);
}
