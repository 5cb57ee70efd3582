//! Each gRPC call, checked where it can be against what REST then sees.

use bytes::Bytes;
use serde_json::json;
use tonic::Code;
use truenear_proto::v1 as pb;

use crate::fixture::{Fixture, assert_refused, column};

/// A message with the members given, and defaults for the rest.
macro_rules! message {
    ($name:ident { $($member:ident: $value:expr),* $(,)? }) => {{
        let mut message = pb::$name::default();
        $(message.$member = $value.into();)*
        message
    }};
}

const ODD: &str = r#"{"must":[{"key":"even","match":{"value":false}}]}"#;

fn ints(ids: impl IntoIterator<Item = u64>) -> pb::Ids {
    ids.into_iter().collect()
}

#[tokio::test]
async fn collections_aliases_and_devices_are_those_of_rest() {
    let app = Fixture::with_line();
    let mut client = app.grpc().await;
    let fields = [(
        "t".to_owned(),
        message!(Field { dimension: 4_u32, metric: pb::Metric::Dot, storage: pb::Storage::F16 }),
    )];
    let create = message!(CreateCollectionRequest {
        collection: "new",
        dimension: 3_u32,
        metric: pb::Metric::Cosine,
        fields: fields
    });
    let created = client.create_collection(create.clone()).await.unwrap().into_inner();
    assert_eq!((created.dimension, created.metric, &created.fields), (3, create.metric, &create.fields));
    let same = json!({"dimension": 3, "metric": "cosine", "fields": {"t": {"dimension": 4, "metric": "dot", "storage": "f16"}}});
    app.ok("PUT new", same);
    let clash = pb::CreateCollectionRequest { collection: "docs".into(), ..create.clone() };
    assert_refused(client.create_collection(clash).await, Code::AlreadyExists, "collection_exists", "`docs`");
    for (metric, mentions) in [(0, "`metric` is needed"), (9, "`metric`|9")] {
        let refusal =
            client.create_collection(pb::CreateCollectionRequest { metric, ..create.clone() }).await;
        assert_refused(refusal, Code::InvalidArgument, "invalid_request", mentions);
    }

    let alias = message!(Alias { alias: "live", collection: "docs" });
    assert_eq!(
        client
            .set_alias(message!(SetAliasRequest { alias: "live", collection: "docs" }))
            .await
            .unwrap()
            .get_ref(),
        &alias
    );
    assert_eq!(
        client.get_alias(message!(GetAliasRequest { alias: "live" })).await.unwrap().get_ref(),
        &alias
    );
    assert_eq!(
        client.list_aliases(pb::ListAliasesRequest {}).await.unwrap().get_ref().aliases,
        std::slice::from_ref(&alias)
    );
    let docs = client
        .get_collection(message!(GetCollectionRequest { collection: "live" }))
        .await
        .unwrap()
        .into_inner();
    assert_eq!(
        (docs.name.as_str(), docs.metric(), docs.count, docs.sequence),
        ("docs", pb::Metric::L2, 10, 1)
    );
    assert_eq!(
        client.list_collections(pb::ListCollectionsRequest {}).await.unwrap().get_ref().collections,
        [docs, created]
    );
    assert_eq!(
        client.delete_alias(message!(DeleteAliasRequest { alias: "live" })).await.unwrap().get_ref(),
        &alias
    );
    let delete = message!(DeleteCollectionRequest { collection: "docs" });
    assert_eq!(client.delete_collection(delete.clone()).await.unwrap().get_ref().count, 10);
    assert_refused(client.delete_collection(delete).await, Code::NotFound, "collection_not_found", "`docs`");

    let device = client.list_devices(pb::ListDevicesRequest {}).await.unwrap().into_inner().devices.remove(0);
    let listed = app.ok("GET /v1/devices", "")["devices"][0].take();
    assert_eq!(
        json!([device.id, device.name, device.memory_budget]),
        json!(["cpu", listed["name"], listed["memory_budget"]])
    );
}

#[tokio::test]
async fn a_collection_has_no_vector_field_only_on_purpose() {
    let app = Fixture::new();
    let mut client = app.grpc().await;
    let create = |on_purpose: bool| {
        message!(CreateCollectionRequest { collection: "docs", allow_no_fields: on_purpose })
    };
    assert_refused(
        client.create_collection(create(false)).await,
        Code::InvalidArgument,
        "invalid_request",
        "`dimension`",
    );
    client.create_collection(create(true)).await.unwrap();
    assert_eq!(app.ok("PUT docs", r#"{"fields":{}}"#).get("dimension"), None);
}

#[tokio::test]
async fn packed_and_spelt_points_are_the_same_points() {
    let app = Fixture::new();
    app.ok("PUT docs", r#"{"dimension":1,"metric":"l2","fields":{"t":{"dimension":2,"metric":"dot"}}}"#);
    let mut client = app.grpc().await;
    let ids = pb::Ids { ints: vec![u64::MAX, 1], texts: vec!["1".into()], text_positions: vec![1] };
    let vectors = vec![
        message!(FieldVectors { matrix: pb::Matrix::from_f32(1, &[1.0, 2.0, 3.0]) }),
        message!(FieldVectors { field: "t", matrix: pb::Matrix::from_f32(2, &[4.0, 5.0]), points: [1] }),
    ];
    let payloads = [r#"{"n":9007199254740993}"#, "{}", "{}"].map(Bytes::from);
    let packed = message!(PackedPoints { ids: ids.clone(), vectors: vectors, payloads: payloads });
    let written =
        client.upsert(message!(UpsertRequest { collection: "docs", packed: packed.clone() })).await.unwrap();
    assert_eq!(written.into_inner(), pb::WriteResponse { deleted: 0, written: 3, sequence: 1 });
    let expected = json!({"points": [
        {"id": u64::MAX, "vector": [1.0], "payload": {"n": 9_007_199_254_740_993_u64}},
        {"id": "1", "vector": [2.0], "vectors": {"t": [4.0, 5.0]}, "payload": {}},
    ]});
    assert_eq!(app.ok("POST docs/points/get", json!({"ids": [u64::MAX, "1"]})), expected);

    let get =
        |packed: bool| message!(GetPointsRequest { collection: "docs", ids: ids.clone(), packed: packed });
    let points = client.get_points(get(false)).await.unwrap().into_inner().points;
    let insert = message!(UpsertRequest { collection: "docs", points: points, mode: pb::WriteMode::Insert });
    assert_refused(
        client.upsert(insert.clone()).await,
        Code::AlreadyExists,
        "point_exists",
        "18446744073709551615",
    );
    app.ok("POST docs/points/delete", r#"{"all":true}"#);
    client.upsert(insert).await.unwrap();
    assert_eq!(client.get_points(get(true)).await.unwrap().into_inner().packed, Some(packed));
}

#[tokio::test]
async fn columns_that_do_not_line_up_are_refused() {
    let app = Fixture::with_docs(2, "l2");
    let mut client = app.grpc().await;
    let rows = |values: &[f32], points: &[u32]| {
        [message!(FieldVectors { matrix: pb::Matrix::from_f32(2, values), points: points })]
    };
    for (packed, code, mentions) in [
        (
            message!(PackedPoints { ids: ints([1, 2]), vectors: rows(&[0.0; 2], &[]) }),
            "invalid_request",
            "1 vectors for 2",
        ),
        (
            message!(PackedPoints { ids: ints([1]), vectors: rows(&[0.0; 3], &[]) }),
            "invalid_request",
            "12 bytes",
        ),
        (
            message!(PackedPoints { ids: ints([1]), vectors: rows(&[0.0; 2], &[1]) }),
            "invalid_request",
            "`vectors`",
        ),
        (
            message!(PackedPoints { ids: ints([1]), payloads: [Bytes::new(), Bytes::new()] }),
            "invalid_request",
            "2 payloads",
        ),
        (message!(PackedPoints { ids: ints([1]), first_id: 1 }), "invalid_request", "`first_id`"),
        (
            message!(PackedPoints { ids: ints([1]), payloads: [Bytes::from_static(b"{\"\xFF\":1}")] }),
            "invalid_payload",
            "point 1",
        ),
        (
            message!(PackedPoints { first_id: 5, vectors: rows(&[0.0, f32::INFINITY], &[]) }),
            "invalid_vector",
            "point 5",
        ),
        (message!(PackedPoints { ids: message!(Ids { texts: [String::new()] }) }), "invalid_id", "0 bytes"),
    ] {
        let refusal = client.upsert(message!(UpsertRequest { collection: "docs", packed: packed })).await;
        assert_refused(refusal, Code::InvalidArgument, code, mentions);
    }
    let nameless =
        message!(UpsertRequest { collection: "docs", points: [message!(Point { vector: [0.0; 2] })] });
    assert_refused(client.upsert(nameless).await, Code::InvalidArgument, "invalid_request", "points[0]|`id`");
    assert_eq!(app.count(), 0);
}

#[tokio::test]
async fn edits_deletes_counts_and_scrolls_take_ids_or_filters() {
    use pb::{delete_points_request as delete, edit_payload_request as edit};
    let app = Fixture::with_line();
    let mut client = app.grpc().await;
    assert_eq!(
        client
            .count(message!(CountRequest { collection: "docs", filter: ODD }))
            .await
            .unwrap()
            .get_ref()
            .count,
        5
    );
    let point = message!(Point { id: pb::PointId::from(2), vector: [7.0, 7.0] });
    client
        .update_vectors(message!(UpdateVectorsRequest { collection: "docs", points: [point] }))
        .await
        .unwrap();
    let selection = edit::Selection::Ids(ints([2]));
    let change = message!(EditPayloadRequest {
        collection: "docs",
        selection: selection,
        set: r#"{"a":1}"#,
        unset: ["n".to_owned()]
    });
    assert_eq!(
        client.edit_payload(change).await.unwrap().into_inner(),
        pb::EditPayloadResponse { updated: 1, sequence: 3 }
    );
    for (selection, deleted) in
        [(delete::Selection::Filter(ODD.into()), 5), (delete::Selection::Ids(ints([0, 1])), 1)]
    {
        let reply = client
            .delete_points(message!(DeletePointsRequest { collection: "docs", selection: selection }))
            .await;
        assert_eq!(reply.unwrap().get_ref().deleted, deleted);
    }
    for selection in
        [None, Some(delete::Selection::All(false)), Some(delete::Selection::Filter(String::new()))]
    {
        let refusal = client
            .delete_points(message!(DeletePointsRequest { collection: "docs", selection: selection }))
            .await;
        assert_refused(refusal, Code::InvalidArgument, "invalid_request", "`ids`");
    }

    let first = client
        .scroll(message!(ScrollRequest { collection: "docs", limit: 1, with_vector: true }))
        .await
        .unwrap()
        .into_inner();
    assert_eq!(
        first.points,
        [message!(Point { id: pb::PointId::from(2), vector: [7.0, 7.0], payload: r#"{"even":true,"a":1}"# })]
    );
    assert_eq!(
        column(&app.ok("POST docs/points/scroll", json!({"cursor": first.cursor}))["points"], "id"),
        json!([4, 6, 8])
    );
    let rest = message!(ScrollRequest {
        collection: "docs",
        cursor: first.cursor,
        with_payload: false,
        packed: true
    });
    let expected = message!(ScrollResponse { packed: message!(PackedPoints { ids: ints([4, 6, 8]) }) });
    assert_eq!(client.scroll(rest).await.unwrap().into_inner(), expected);
}

#[tokio::test]
async fn a_spelt_search_takes_every_option() {
    let app = Fixture::with_line();
    let mut client = app.grpc().await;
    let like = message!(Bag { ids: ints([0, 404]), missing: pb::Missing::Skip });
    let search = message!(SearchRequest {
        collection: "docs",
        like: like,
        k: 1,
        offset: 1_u32,
        filter: ODD,
        exclude: ints([1]),
        threshold: 7.0,
        with_vector: true,
    });
    let hit = message!(Hit {
        id: pb::PointId::from(5),
        score: 5.0_f32,
        payload: r#"{"even":false,"n":5}"#,
        vector: [5.0, 0.0]
    });
    assert_eq!(
        client.search(search.clone()).await.unwrap().into_inner(),
        message!(SearchResponse { hits: [hit], truncated: true })
    );
    let refusal = client.search(pb::SearchRequest { field: "t".into(), ..search.clone() }).await;
    assert_refused(refusal, Code::InvalidArgument, "unknown_vector_field", "`t`");
    let refusal = client.search(pb::SearchRequest { filter: r#"{"mst":[]}"#.into(), ..search }).await;
    assert_refused(refusal, Code::InvalidArgument, "invalid_filter", "`mst`");
}

#[tokio::test]
async fn a_packed_batch_has_a_count_and_a_status_for_each_query() {
    let app = Fixture::with_line();
    let mut client = app.grpc().await;
    let options = [
        message!(SearchOptions { k: 2, threshold: 5.0 }),
        message!(SearchOptions { k: 1 }),
        message!(SearchOptions { k: 1, filter: ODD, with_payload: true, with_vector: true }),
    ];
    let rows = [[0.0, 0.0], [f32::NAN, 0.0], [9.0, 0.0]];
    let by_matrix = message!(SearchBatchRequest {
        collection: "docs",
        vectors: pb::Matrix::from_f32(2, rows.as_flattened()),
        searches: options.clone().map(|options| message!(Search { options: options })),
    });
    let searches = rows
        .into_iter()
        .zip(options)
        .map(|(row, options)| message!(Search { vector: row, options: options }));
    let by_list = message!(SearchBatchRequest { collection: "docs", searches: searches.collect::<Vec<_>>() });
    for request in [by_matrix.clone(), by_list] {
        let mut reply = client.search_batch(request).await.unwrap().into_inner();
        let error = reply.errors.remove(0);
        assert_eq!((error.query, error.code.as_str()), (1, "invalid_vector"));
        let expected = message!(SearchBatchResponse {
            counts: [2, 0, 1],
            statuses: [pb::QueryStatus::Truncated, pb::QueryStatus::Failed, pb::QueryStatus::Ok]
                .map(i32::from),
            ids: ints([0, 1, 9]),
            scores: [0.0, 1.0, 0.0],
            payloads: ["", "", r#"{"even":false,"n":9}"#].map(Bytes::from),
            vectors: [message!(FieldVectors { matrix: pb::Matrix::from_f32(2, &[9.0, 0.0]), points: [2] })],
        });
        assert_eq!(reply, expected);
    }
    let twice = pb::SearchBatchRequest { options: Some(Default::default()), ..by_matrix.clone() };
    assert_refused(client.search_batch(twice).await, Code::InvalidArgument, "invalid_request", "`options`");
    let short = pb::SearchBatchRequest { searches: vec![Default::default()], ..by_matrix };
    assert_refused(
        client.search_batch(short).await,
        Code::InvalidArgument,
        "invalid_request",
        "1 searches for 3",
    );
}

#[tokio::test]
async fn bags_pool_in_either_form() {
    let app = Fixture::with_line();
    let mut client = app.grpc().await;
    let bags = [
        message!(Bag { ids: ints([2, 4]) }),
        message!(Bag { ids: ints([7, 1]), mode: pb::PoolMode::Concat }),
    ];
    let reply =
        client.pool(message!(PoolRequest { collection: "docs", bags: bags })).await.unwrap().into_inner();
    assert_eq!(
        reply,
        message!(PoolResponse {
            vectors: pb::Matrix::from_f32(2, &[3.0, 0.0, 7.0, 0.0, 1.0, 0.0]),
            counts: [1, 2]
        })
    );

    let packed = |lengths: &[u32]| {
        let bags = message!(PackedBags {
            ids: ints([1, 2, 3]),
            lengths: lengths,
            weights: [1.0, 2.0, 3.0],
            mode: pb::PoolMode::Sum
        });
        message!(PoolRequest { collection: "docs", packed: bags })
    };
    let reply = client.pool(packed(&[2, 1])).await.unwrap().into_inner();
    assert_eq!(
        reply,
        message!(PoolResponse { vectors: pb::Matrix::from_f32(2, &[5.0, 0.0, 9.0, 0.0]), counts: [1, 1] })
    );
    assert_refused(client.pool(packed(&[2, 2])).await, Code::InvalidArgument, "invalid_request", "3 ids");
}
