//! Single writes: what they store, and what they refuse.

use serde_json::json;
use truenear_core::{
    BatchBuilder, Code, DenseField, Detail, FieldVectors, Ids, Metric, PayloadEdit, PointBatch, PointId,
    Schema, Selector, Storage, WriteMode, Written,
};

use crate::support::*;

#[tokio::test]
async fn an_upsert_replaces_the_whole_point_and_the_last_of_a_repeated_id_wins() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    put(&docs, &[(1, &[1.0], r#"{"a":1}"#), (2, &[2.0], r#"{"a":2}"#)]).await;
    let written = put(&docs, &[(1, &[3.0], r#"{"b":1}"#), (3, &[4.0], ""), (1, &[5.0], r#"{"c":1}"#)]).await;
    assert_eq!(written, Written { count: 2, sequence: 2 });
    upsert(&docs, PointBatch { ids: vec![2.into()], ..PointBatch::default() }).await;
    assert_eq!(payloads(&docs, [1, 2, 3]).await, [r#"{"c":1}"#, "{}", "{}"]);
    let hits = search(&docs, &[1.0], top(10)).await;
    assert_eq!((hits.points.ids, hits.scores), (ids([1, 3]), vec![5.0, 4.0]), "point 2 has lost its vector");
    assert_eq!(docs.count(None, None).await.unwrap(), 3);
}

#[tokio::test]
async fn a_refused_write_stores_none_of_its_points() {
    let rig = Rig::new();
    let docs = rig.docs(2, Metric::L2).await;
    put(&docs, &[(1, &[1.0, 1.0], "")]).await;
    let insert = |batch| docs.upsert(batch, WriteMode::Insert, None);
    let with_second = |id: PointId, value| PointBatch {
        ids: vec![6.into(), id],
        ..numbered(0, 2, vec![0.0, 0.0, 0.0, value])
    };
    assert_refused(insert(with_second(1.into(), 0.0)).await, Code::PointExists, &["point 1", "`docs`"]);
    assert_refused(insert(with_second(6.into(), 0.0)).await, Code::PointExists, &["point 6", "twice"]);
    assert_refused(insert(with_second(7.into(), f32::NAN)).await, Code::InvalidVector, &["point 7", "NaN"]);
    assert_refused(insert(with_second(7.into(), -2e15)).await, Code::InvalidVector, &["point 7", "1e15"]);
    assert_refused(insert(with_second("".into(), 0.0)).await, Code::InvalidId, &["position 1", "256"]);
    let wide = insert(numbered(7, 3, vec![0.0; 3])).await;
    assert_refused(wide, Code::DimensionMismatch, &["point 7 has 3 values; `docs` expects 2"]);
    let vectors = vec![FieldVectors::for_all("title", matrix(2, vec![0.0; 2]))];
    let unknown = insert(PointBatch { vectors, ..numbered(7, 2, vec![0.0; 2]) }).await;
    assert_refused(unknown, Code::UnknownVectorField, &["`title`", "`docs`"]);
    let update = docs.update_vectors(numbered(1, 2, vec![9.0; 4]), None).await;
    assert_refused(update, Code::PointNotFound, &["point 2", "`docs`"]);
    assert_eq!((docs.info().count, docs.info().sequence), (1, 1));
    assert_eq!(search(&docs, &[1.0, 1.0], top(10)).await.scores, [0.0]);
}

#[tokio::test]
async fn a_write_that_changes_nothing_gives_the_latest_sequence() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    put(&docs, &[(1, &[1.0], "")]).await;
    let nothing = Written { count: 0, sequence: 1 };
    assert_eq!(upsert(&docs, PointBatch::default()).await, nothing);
    assert_eq!(docs.delete(by_ids([2]), None).await.unwrap(), nothing);
    assert_eq!(docs.edit_payloads(by_ids([2]), set("{}"), None).await.unwrap(), nothing);
    assert_eq!(docs.delete(by_ids([1, 1, 2]), None).await.unwrap(), Written { count: 1, sequence: 2 });
}

#[tokio::test]
async fn a_filter_with_no_condition_deletes_nothing() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    put(&docs, &[(1, &[1.0], "")]).await;
    for empty in [json!({}), json!({"must": []}), json!({"must": [{"should": []}]})] {
        let refused = docs.delete(Selector::Filter(filter(empty)), None).await;
        assert_refused(refused, Code::InvalidRequest, &["no condition", "all"]);
    }
    assert_eq!(docs.info().count, 1);
}

#[tokio::test]
async fn payload_edits_keep_every_digit_and_fail_whole() {
    let rig = Rig::new();
    let docs = rig.docs(1, Metric::Dot).await;
    let large = json!({"text": "x".repeat(1_000_000)}).to_string();
    put(
        &docs,
        &[(1, &[1.0], r#"{"n": 123456789012345678901234567890, "f": 1.10, "old": 1}"#), (2, &[1.0], &large)],
    )
    .await;
    let edit = PayloadEdit::new(Some(br#"{"new":18446744073709551615}"#), Some(vec!["old".into()])).unwrap();
    docs.edit_payloads(by_ids([1]), edit, None).await.unwrap();
    let growth = set(&json!({"more": "y".repeat(100_000)}).to_string());
    assert_refused(
        docs.edit_payloads(Selector::All, growth, None).await,
        Code::TooLarge,
        &["point 2", "1048576"],
    );
    let edited = r#"{"n":123456789012345678901234567890,"f":1.10,"new":18446744073709551615}"#;
    assert_eq!(payloads(&docs, [1, 2]).await, [edited, &large]);
}

#[tokio::test]
async fn a_vector_update_touches_only_the_fields_given() {
    let rig = Rig::new();
    let docs = rig.create("docs", schema(&[("a", field(1, Metric::Dot)), ("b", field(2, Metric::L2))])).await;
    let batch = |payload: &str, points: &[&[(&str, &[f32])]]| {
        let mut builder = BatchBuilder::new("docs", docs.schema());
        points
            .iter()
            .for_each(|vectors| builder.push("p".into(), payload.as_bytes(), vectors.to_vec()).unwrap());
        builder.finish()
    };
    let stored = async || {
        let points = docs.get(Ids::from_iter(["p"]), Detail::FULL, None).await.unwrap();
        assert_eq!(points.payloads[0].json(), br#"{"k":1}"#);
        (points.versions[0], points.vectors_of(0).map(|(_, row)| row.to_f32()).collect::<Vec<_>>())
    };
    upsert(&docs, batch(r#"{"k":1}"#, &[&[("a", &[1.0])]])).await;
    docs.update_vectors(batch("", &[&[("b", &[2.0, 3.0])]]), None).await.unwrap();
    assert_eq!(stored().await, (2, vec![vec![1.0], vec![2.0, 3.0]]));
    let repeated = batch("", &[&[("a", &[4.0]), ("b", &[5.0, 6.0])], &[("a", &[7.0])]]);
    assert_eq!(docs.update_vectors(repeated, None).await.unwrap().count, 1);
    assert_eq!(stored().await, (3, vec![vec![7.0], vec![5.0, 6.0]]));

    let with_payload = docs.update_vectors(batch(r#"{"k":2}"#, &[&[("a", &[1.0])]]), None).await;
    assert_refused(with_payload, Code::InvalidRequest, &["point \"p\"", "payload"]);
    assert_refused(docs.update_vectors(batch("", &[&[]]), None).await, Code::InvalidRequest, &["no vector"]);
}

#[tokio::test]
async fn vectors_read_back_bit_for_bit_and_f16_rounds_to_nearest() {
    let mut rig = Rig::new();
    let values = vec![-0.0, 1e-45, 1e-7, 0.1, 2049.0, 65_519.0];
    let rounded = vec![-0.0, 0.0, 2f32.powi(-23), 819.0 / 8192.0, 2048.0, 65_504.0];
    for (name, storage, expected) in [("f32", Storage::F32, &values), ("f16", Storage::F16, &rounded)] {
        let field = DenseField::new(6, Metric::Cosine, storage);
        upsert(&rig.create(name, Schema::single(field)).await, numbered(1, 6, values.clone())).await;
        for _ in 0..2 {
            let points =
                rig.engine.collection(name).unwrap().get(ids([1]), Detail::FULL, None).await.unwrap();
            let read = &points.vectors[0].matrix;
            assert_eq!(
                (read.storage(), read.to_storage(Storage::F32)),
                (storage, matrix(6, expected.clone()))
            );
            rig.restart();
        }
    }
    let halves = rig.engine.collection("f16").unwrap();
    let overflow = halves.upsert(numbered(2, 6, vec![65_520.0; 6]), WriteMode::Upsert, None).await;
    assert_refused(overflow, Code::InvalidVector, &["point 2", "f16", "65504"]);
}
