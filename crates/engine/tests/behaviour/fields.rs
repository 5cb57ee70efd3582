//! What a change to a field means for memory, the disk and requests under way, and what a multivector field refuses.

use std::path::Path;
use std::time::Duration;

use serde_json::json;
use truenear_core::limits::{FIELDS_MAX, MULTI_VECTORS_MAX};
use truenear_core::{
    BatchBuilder, Code, Dense, DenseField, FieldChange, IndexRequest, MapRequest, Metric, Query,
    QueryRequest, Rank, RequestError, Schema, Selector, VectorField, WriteMode,
};
use truenear_engine::{Collection, Quota};

use crate::support::*;

fn add(field: DenseField) -> FieldChange {
    FieldChange::Add(VectorField::Dense(field))
}

fn holds(folder: &Path, bytes: &[u8]) -> bool {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).any(|path| match path.is_dir() {
        true => holds(&path, bytes),
        false => {
            !path.ends_with("reserve")
                && std::fs::read(path).unwrap().windows(bytes.len()).any(|it| it == bytes)
        }
    })
}

async fn put_multi(docs: &Collection, id: u64, vectors: usize) -> truenear_engine::Result<()> {
    let mut batch = BatchBuilder::new("docs", docs.schema());
    batch.push(id.into(), b"", [])?;
    batch.push_dense("", &Dense::Multi(matrix(2, vec![1.0; 2 * vectors])))?;
    docs.upsert(batch.finish(), WriteMode::Upsert, None).await.map(drop)
}

#[tokio::test]
async fn a_removed_field_gives_back_its_memory_at_once_and_is_erased_in_time_across_a_restart() {
    const SECRET: [f32; 2] = [1234.5678, -8765.4];
    let mut rig = Rig::with(|config| config.erase_after = Duration::from_millis(2));
    let docs = rig.docs(2, Metric::Dot).await;
    put(&docs, &[(1, &SECRET, r#"{"kept":1}"#)]).await;
    assert!(rig.row_bytes() > 0);
    assert!(docs.change_field("", FieldChange::Remove).await.unwrap().is_changed);
    assert!(!docs.change_field("", FieldChange::Remove).await.unwrap().is_changed);
    assert_eq!(rig.row_bytes(), 0);
    rig.restart();
    let secret = SECRET.map(f32::to_le_bytes).concat();
    assert!(holds(rig.dir.path(), &secret));
    std::thread::sleep(Duration::from_millis(2));
    rig.engine.maintain().unwrap();
    assert!(!holds(rig.dir.path(), &secret));
    assert_eq!(payloads(&rig.engine.collection("docs").unwrap(), [1]).await, [r#"{"kept":1}"#]);
}

#[tokio::test]
async fn a_write_that_was_checked_against_a_field_never_reaches_its_successor() {
    let rig = Rig::new();
    let old = rig.docs(2, Metric::Cosine).await;
    put(&old, &[(1, &[1.0, 0.0], "")]).await;
    old.change_field("", FieldChange::Remove).await.unwrap();
    let lacking = Selector::Filter(filter(json!({"must_not": [{"has_vector": ""}]})));
    assert_refused(old.delete(lacking, None).await, Code::UnknownVectorField, &["removed or replaced"]);
    old.change_field("", add(field(2, Metric::Dot))).await.unwrap();
    // Cosine takes this value, and dot does not.
    let huge = points(&old, &[(2, &[1e30, 0.0], "")]);
    assert_refused(old.upsert(huge, WriteMode::Upsert, None).await, Code::UnknownVectorField, &[]);
    assert_eq!(old.edit_payloads(Selector::All, set(r#"{"a":1}"#), None).await.unwrap().count, 1);
}

#[tokio::test]
async fn an_index_stays_with_its_field_when_others_come_and_go() {
    let mut rig = Rig::new();
    let docs = rig.create("docs", schema(&[("m", field(1, Metric::L2))])).await;
    let values = matrix(1, (0..64).map(|it| it as f32).collect());
    let points = truenear_core::PointBatch::packed((0..64).map(Into::into).collect(), vec![], "m", values);
    upsert(&docs, points.unwrap()).await;
    let job = docs.build_index(&IndexRequest::new("ivf", "m".into(), Some(4)).unwrap()).unwrap();
    // This takes the indexed field's place, while the index is being built.
    docs.change_field("a", add(field(3, Metric::Dot))).await.unwrap();
    while rig.engine.job(&job.id).unwrap().state.output().is_none() {
        assert!(rig.engine.describe("docs").unwrap().error.is_none());
        assert!(!matches!(
            rig.engine.job(&job.id).unwrap().state,
            truenear_engine::jobs::JobState::Failed(_)
        ));
        std::thread::sleep(Duration::from_millis(1));
    }
    let indexed = |rig: &Rig| {
        Vec::from_iter(rig.engine.describe("docs").unwrap().indexes.into_iter().map(|it| it.field))
    };
    assert_eq!(indexed(&rig), ["m"]);
    docs.change_field("m", FieldChange::Remove).await.unwrap();
    docs.change_field("m", add(field(1, Metric::L2))).await.unwrap();
    rig.restart();
    assert_eq!(indexed(&rig), [""; 0]);
}

#[tokio::test]
async fn a_change_that_does_not_fit_the_schema_is_refused_by_name() {
    let rig = Rig::new();
    let docs = rig.docs(2, Metric::Dot).await;
    assert_refused(
        docs.change_field("", add(field(3, Metric::Dot))).await,
        Code::InvalidRequest,
        &["already exists"],
    );
    assert_refused(docs.change_field("", FieldChange::SetIdf(true)).await, Code::InvalidRequest, &["dense"]);
    assert_refused(
        docs.change_field("a", add(field(0, Metric::Dot))).await,
        Code::InvalidRequest,
        &["dimension 0"],
    );
    assert_refused(docs.change_field("a\n", add(field(1, Metric::Dot))).await, Code::InvalidName, &[]);
    for at in 1..FIELDS_MAX {
        docs.change_field(&at.to_string(), add(field(1, Metric::Dot))).await.unwrap();
    }
    assert_refused(docs.change_field("a", add(field(1, Metric::Dot))).await, Code::LimitExceeded, &["64"]);
    assert_eq!(docs.sequence().unwrap(), FIELDS_MAX as u64 - 1);
}

#[tokio::test]
async fn every_vector_of_a_multivector_counts_against_the_limits() {
    let rig = Rig::new();
    let docs = rig.create("docs", Schema::single(field(2, Metric::Dot).into_multi())).await;
    assert_refused(
        put_multi(&docs, 1, MULTI_VECTORS_MAX + 1).await,
        Code::LimitExceeded,
        &["point 1", "4097"],
    );
    put_multi(&docs, 1, MULTI_VECTORS_MAX).await.unwrap();
    let longest = |vectors| Query { rank: Dense::Multi(matrix(2, vec![1.0; 2 * vectors])).into(), ..top(1) };
    assert_eq!(docs.query(longest(MULTI_VECTORS_MAX), None).await.unwrap().scores, [8192.0]);
    assert_refused(docs.query(longest(MULTI_VECTORS_MAX + 1), None).await, Code::LimitExceeded, &["query 0"]);

    let bytes_max = Some(8 * (MULTI_VECTORS_MAX as u64 + 10));
    docs.change_quota(Quota { bytes_max, ..Quota::default() }).await.unwrap();
    assert_refused(put_multi(&docs, 2, 11).await, Code::QuotaExceeded, &[]);
    put_multi(&docs, 2, 10).await.unwrap();
    put_multi(&docs, 1, MULTI_VECTORS_MAX - 1).await.unwrap();
    put_multi(&docs, 2, 11).await.unwrap();
}

#[tokio::test]
async fn work_that_needs_one_vector_for_each_point_refuses_a_multivector_field() {
    #[track_caller]
    fn refused<T>(result: truenear_engine::Result<T>) {
        assert_refused(result, Code::InvalidRequest, &["is a multivector field"]);
    }
    let rig = Rig::new();
    let docs = rig.create("docs", Schema::single(field(2, Metric::Dot).into_multi())).await;
    put_multi(&docs, 1, 3).await.unwrap();
    refused(docs.query(Query { rank: Rank::Like(bag(json!({"ids": [1]}))), ..top(1) }, None).await);
    refused(docs.query(QueryRequest::packed(matrix(2, vec![1.0; 4]), top(1)), None).await);
    refused(docs.build_index(&IndexRequest::new("ivf", String::new(), None).unwrap()));
    refused(docs.map(MapRequest { field: String::new(), filter: None, limit: None, seed: 0 }, None).await);
    refused(docs.open_session("", 1, 1, 0).await);

    let plain = Schema::single(field(2, Metric::Dot));
    let mut batch = BatchBuilder::new("plain", &plain);
    batch.push(1.into(), b"", []).unwrap();
    let pushed = batch.push_dense("", &Dense::Multi(matrix(2, vec![1.0; 2])));
    assert!(matches!(pushed, Err(RequestError::FieldKind { needed: "multivector", .. })));
}
