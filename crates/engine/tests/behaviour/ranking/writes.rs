//! The edges of sparse writes, strict selectors, settings and alias steps.

use truenear_core::limits::{SETTINGS_BYTES_MAX, SPARSE_TERMS_MAX};
use truenear_core::{Code, PayloadEdit, Selector, SparseFault, WriteMode};
use truenear_engine::{AliasAction, EngineError, Write};

use super::*;
use crate::support::*;

fn long(terms: usize) -> Example {
    sparse(&(0..terms as u32).collect::<Vec<_>>(), &vec![1.0; terms])
}

#[tokio::test]
async fn sparse_vectors_are_checked_and_the_longest_is_stored_beside_the_largest_payload() {
    assert_eq!(SparseVector::new(&[4, 1, 4], &[1.0; 3]), Err(SparseFault::Repeated(4)));
    assert_eq!(SparseVector::new(&[4], &[]), Err(SparseFault::Lengths { indices: 1, values: 0 }));
    [f32::NAN, f32::NEG_INFINITY, 2e15]
        .into_iter()
        .for_each(|value| assert!(SparseVector::new(&[0], &[value]).is_err()));
    let mut clash = every_field(1);
    clash.sparse.insert("dot".into(), SparseField::default());
    assert_says(&clash.check().unwrap_err(), &["one name"]);

    let mut rig = Rig::new();
    let docs = rig.create("docs", every_field(1)).await;
    let too_many =
        batch(&docs, [(1, String::new(), vec![("idf", long(SPARSE_TERMS_MAX)), ("plain", long(1))])]);
    assert_refused(docs.upsert(too_many, WriteMode::Upsert, None).await, Code::LimitExceeded, &["65537"]);
    let payload = format!(r#"{{"a":"{}"}}"#, "x".repeat((1 << 20) - 8));
    upsert(
        &docs,
        batch(&docs, (0..2).map(|id| (id, payload.clone(), vec![("plain", long(SPARSE_TERMS_MAX))]))),
    )
    .await;
    rig.restart();
    let found = ranked(
        &rig.engine.collection("docs").unwrap(),
        stage("plain", Rank::Nearest(Example::Id(0.into())), 9),
    )
    .await;
    assert_eq!(found, [(1, SPARSE_TERMS_MAX as f32)]);
}

#[tokio::test]
async fn the_last_sparse_vector_of_a_repeated_id_wins() {
    let rig = Rig::new();
    let docs = rig.create("docs", every_field(1)).await;
    let point = |id, name, value| (id, String::new(), vec![(name, sparse(&[0], &[value]))]);
    let search = || ranked(&docs, stage("plain", Rank::Nearest(long(1)), 9));
    upsert(&docs, batch(&docs, [point(1, "plain", 1.0), point(2, "plain", 2.0), point(1, "idf", 3.0)])).await;
    assert_eq!(search().await, [(2, 2.0)]);
    let update = batch(
        &docs,
        [point(1, "plain", 4.0), point(2, "idf", 0.0), point(1, "plain", 5.0), point(1, "idf", 6.0)],
    );
    docs.update_vectors(update, None).await.unwrap();
    assert_eq!(search().await, [(1, 5.0), (2, 2.0)]);
}

#[tokio::test]
async fn a_full_sparse_budget_refuses_a_write_whole_until_a_delete_or_a_drop() {
    let rig = Rig::with(|config| config.sparse_bytes_max = 10_000);
    let (docs, other) = (rig.create("docs", every_field(1)).await, rig.create("other", every_field(1)).await);
    let write = async |to: &Collection, id| {
        to.upsert(batch(to, [(id, String::new(), vec![("plain", long(200))])]), WriteMode::Upsert, None).await
    };
    write(&docs, 1).await.unwrap();
    assert_refused(write(&other, 1).await, Code::MemoryFull, &["sparse vectors", "10000"]);
    assert_eq!(other.info().count, 0);
    docs.write(Write::DeleteVectors(Selector::All, vec!["plain".into()]), None).await.unwrap();
    write(&other, 1).await.unwrap();
    rig.engine.drop_collection("other").await.unwrap();
    write(&docs, 2).await.unwrap();
}

#[tokio::test]
async fn a_missing_id_or_an_oversized_result_refuses_an_edit_whole() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    let wide = format!(r#"{{"a":[{}0]}}"#, "0,".repeat(100_000));
    put(&docs, &[(1, &[1.0], r#"{"n":1.50}"#), (2, &[1.0], &wide)]).await;
    let (strict, clear) =
        (|chosen: [u64; 2]| Selector::Existing(ids(chosen)), || PayloadEdit::replace(b"").unwrap());
    assert_refused(
        docs.edit_payloads(strict([1, 3]), clear(), None).await,
        Code::PointNotFound,
        &["point 3"],
    );
    assert_refused(
        docs.write(Write::DeleteVectors(strict([1, 3]), vec![String::new()]), None).await,
        Code::PointNotFound,
        &["point 3"],
    );
    assert_refused(
        docs.write(Write::DeleteVectors(Selector::All, vec!["x".into()]), None).await,
        Code::UnknownVectorField,
        &["`x`"],
    );
    let each =
        PayloadEdit::merge(format!(r#"{{"b":"{}"}}"#, "x".repeat(500_000)).as_bytes(), Some(key("a[]")))
            .unwrap();
    assert_refused(docs.edit_payloads(strict([1, 2]), each, None).await, Code::TooLarge, &["point 2"]);
    let deep = PayloadEdit::merge(b"{}", Some(key(&["a"; 40].join(".")))).unwrap();
    assert_refused(docs.edit_payloads(by_ids([1]), deep, None).await, Code::LimitExceeded, &["deeper"]);
    assert_eq!(docs.info().sequence, 1);

    docs.edit_payloads(strict([2, 2]), clear(), None).await.unwrap();
    docs.edit_payloads(by_ids([1]), PayloadEdit::merge(br#"{"m":1e2}"#, None).unwrap(), None).await.unwrap();
    assert_eq!(payloads(&docs, [1, 2]).await, [r#"{"n":1.50,"m":1e2}"#, "{}"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn settings_change_one_edit_at_a_time_and_survive_restarts_and_snapshots() {
    let mut rig = Rig::new();
    let create = |name, settings: String| {
        rig.engine.create_new_collection(name, every_field(1), settings, Default::default())
    };
    create("docs", "a".into()).await.unwrap();
    assert_refused(create("docs", "a".into()).await, Code::CollectionExists, &["already exists"]);
    assert_refused(create("big", "a".repeat(SETTINGS_BYTES_MAX + 1)).await, Code::TooLarge, &["settings"]);
    let docs = rig.engine.collection("docs").unwrap();
    let append = |docs: Collection| {
        tokio::spawn(async move { docs.update_settings(|old| Ok::<_, EngineError>(format!("{old}b"))).await })
    };
    for task in [(); 4].map(|()| append(docs.clone())) {
        task.await.unwrap().unwrap();
    }
    assert_refused(
        docs.update_settings(|old| Ok::<_, EngineError>(old.repeat(SETTINGS_BYTES_MAX))).await,
        Code::TooLarge,
        &["settings"],
    );
    let failed = docs.update_settings(|_| Err(EngineError::ShuttingDown)).await;
    assert!(matches!(failed, Err(EngineError::ShuttingDown)));
    rig.restart();
    let docs = rig.engine.collection("docs").unwrap();
    assert_eq!(&*docs.settings().unwrap(), "abbbb");

    // Control characters take the most room in a snapshot's description.
    docs.update_settings(|_| Ok::<_, EngineError>("\u{1}".repeat(SETTINGS_BYTES_MAX))).await.unwrap();
    let mut file = Vec::new();
    docs.snapshot().unwrap().write_to(&mut file).unwrap();
    rig.engine.restore("copy", &file[..]).unwrap();
    assert!(rig.engine.collection("copy").unwrap().settings().unwrap() == docs.settings().unwrap());
}

#[tokio::test]
async fn alias_actions_see_one_another_and_happen_all_or_not_at_all() {
    let mut rig = Rig::new();
    rig.create("old", Schema::default()).await;
    rig.create("new", Schema::default()).await;
    let set = |alias: &str, collection: &str| AliasAction::Set {
        alias: alias.into(),
        collection: collection.into(),
    };
    let rename = |from: &str, to: &str| AliasAction::Rename { from: from.into(), to: to.into() };
    let actions = vec![
        set("live", "old"),
        rename("live", "last"),
        set("next", "new"),
        set("live", "next"),
        AliasAction::Remove { alias: "next".into() },
    ];
    rig.engine.change_aliases(actions).await.unwrap();
    for (bad, code) in [
        (rename("none", "x"), Code::AliasNotFound),
        (rename("last", "new"), Code::CollectionExists),
        (set("x", "none"), Code::CollectionNotFound),
        (set("a/b", "old"), Code::InvalidName),
    ] {
        assert_refused(rig.engine.change_aliases(vec![set("live", "old"), bad]).await, code, &[]);
    }
    let expected = [("last".into(), "old".into()), ("live".into(), "new".into())].into();
    assert_eq!(rig.engine.aliases().unwrap(), expected);
    rig.restart();
    assert_eq!(rig.engine.aliases().unwrap(), expected);
}
