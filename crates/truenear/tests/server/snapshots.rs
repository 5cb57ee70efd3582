//! Snapshots over REST, over gRPC and from the command line.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Output;

use futures_util::{TryStreamExt, stream};
use serde_json::{Value, json};
use tonic::Code;
use truenear_proto::v1 as pb;

use crate::fixture::{Fixture, assert_failed, assert_mentions, assert_refused, npy};
use crate::support::{truenear, wait_for};

fn contents(app: &Fixture, name: &str) -> Value {
    app.ok(&format!("POST {name}/points/scroll"), r#"{"with_vector":true}"#)
}

fn snapshot(url: &str, action: &str, name: &str, file: &Path) -> Output {
    truenear().args(["snapshot", action, name]).arg(file).args(["--url", url]).output().unwrap()
}

#[test]
fn a_saved_file_restores_on_another_server_under_another_name() {
    let (source, target) = (Fixture::with_line(), Fixture::new());
    let file = source.folder.path().join("docs.snapshot");
    assert!(snapshot(&source.server.http_url(), "save", "docs", &file).status.success());
    let restored = snapshot(&target.server.http_url(), "restore", "a copy?", &file);
    assert_mentions(str::from_utf8(&restored.stdout).unwrap(), "`a copy?`|10 points");
    assert_eq!(contents(&target, "a%20copy%3F"), contents(&source, "docs"));
    assert_failed(snapshot(&target.server.http_url(), "restore", "a copy?", &file), "collection_exists");
    assert_failed(
        snapshot(&target.server.http_url(), "restore", "b", &file.with_extension("x")),
        "cannot read|docs.x",
    );
}

#[test]
fn a_damaged_snapshot_is_refused_whole() {
    let app = Fixture::with_line();
    let file = app.send("GET docs/snapshot", "").body;
    let mut flipped = file.clone();
    flipped[file.len() / 2] ^= 1;
    for damaged in [&flipped[..], &file[..file.len() - 1], &[&file[..], b"x"].concat(), b"", b"{}"] {
        app.send_bytes("PUT copy/snapshot", damaged).refused(400, "invalid_snapshot", "");
        assert_eq!(app.send("GET copy", "").status, 404);
    }
    assert_eq!(app.send_bytes("PUT copy/snapshot", &file).ok()["count"], 10);
}

#[test]
fn a_failed_save_leaves_the_old_file_and_no_other() {
    let app = Fixture::new();
    let folder = app.folder.path().join("backups");
    let file = folder.join("docs.snapshot");
    fs::create_dir(&folder).unwrap();
    fs::write(&file, "old").unwrap();
    assert_failed(snapshot(&app.server.http_url(), "save", "docs", &file), "`docs`|collection_not_found");
    assert_failed(snapshot(&app.server.http_url(), "save", "docs", &folder), "not a regular file");

    let dying = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", dying.local_addr().unwrap());
    let serving = std::thread::spawn(move || {
        let (mut stream, _) = dying.accept().unwrap();
        BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
        let head = "HTTP/1.1 200 OK\r\nContent-Type: application/octet-stream\r\nTransfer-Encoding: chunked";
        write!(stream, "{head}\r\n\r\n4\r\npart\r\n").unwrap();
    });
    assert_failed(snapshot(&url, "save", "docs", &file), "broke off");
    serving.join().unwrap();
    assert_eq!((fs::read_to_string(&file).unwrap().as_str(), folder.read_dir().unwrap().count()), ("old", 1));
}

#[tokio::test]
async fn a_snapshot_larger_than_any_message_streams_both_ways_on_both_transports() {
    let app = Fixture::with_docs(1, "l2");
    // Payloads make the bulk, since they cost the device nothing.
    let payload = bytes::Bytes::from(format!(r#"{{"a":"{}"}}"#, "x".repeat(1_000_000)));
    let mut client = app.grpc().await;
    for ids in [0..35, 35..70] {
        let packed = pb::PackedPoints {
            ids: Some(ids.collect()),
            payloads: vec![payload.clone(); 35],
            ..Default::default()
        };
        client
            .upsert(pb::UpsertRequest {
                collection: "docs".into(),
                packed: Some(packed),
                ..Default::default()
            })
            .await
            .unwrap();
    }
    let saving = client.save_snapshot(pb::SaveSnapshotRequest { collection: "docs".into() }).await.unwrap();
    // The snapshot was pinned when the call began.
    app.send_bytes("PUT docs/points?first_id=1000", &npy(1, &[1.0])).ok();
    let pieces: Vec<_> = saving.into_inner().map_ok(|piece| piece.data).try_collect().await.unwrap();
    assert!(pieces.iter().all(|piece| piece.len() < 4 << 20), "default clients take no more");
    let file = pieces.concat();
    assert!(file.len() > 64 << 20);
    app.send_bytes("PUT docs/snapshot", &file).refused(409, "collection_exists", "`docs`");
    assert_eq!(app.send_bytes("PUT by-rest/snapshot", &file).ok()["count"], 70);

    let file = bytes::Bytes::from(app.send("GET by-rest/snapshot", "").body);
    let name = pb::RestoreSnapshotRequest { collection: "by-grpc".into(), ..Default::default() };
    let data = file
        .chunks(3 << 20)
        .map(|piece| pb::RestoreSnapshotRequest { data: file.slice_ref(piece), ..Default::default() });
    let requests: Vec<_> = [name].into_iter().chain(data).collect();
    assert_eq!(client.restore_snapshot(stream::iter(requests)).await.unwrap().get_ref().count, 70);
    let last = app.ok("POST by-grpc/points/get", r#"{"ids":[69]}"#)["points"][0]["payload"].take();
    assert!(last == json!({"a": "x".repeat(1_000_000)}));
}

#[tokio::test]
async fn a_grpc_restore_names_one_collection_and_sends_a_whole_file() {
    let app = Fixture::with_line();
    let mut client = app.grpc().await;
    let file = bytes::Bytes::from(app.send("GET docs/snapshot", "").body);
    let piece = |name: &str, data| pb::RestoreSnapshotRequest { collection: name.into(), data };
    for (pieces, code, mentions) in [
        (vec![], "invalid_name", "0 bytes"),
        (vec![piece("a", file.slice(..50))], "invalid_snapshot", ""),
        (vec![piece("a", file.slice(..50)), piece("b", file.slice(50..))], "invalid_request", "`collection`"),
    ] {
        assert_refused(
            client.restore_snapshot(stream::iter(pieces)).await,
            Code::InvalidArgument,
            code,
            mentions,
        );
    }
    let missing = client.save_snapshot(pb::SaveSnapshotRequest { collection: "a".into() }).await;
    assert_refused(missing, Code::NotFound, "collection_not_found", "`a`");
}

#[test]
fn only_so_many_transfers_run_at_once_and_a_stalled_one_gives_up_its_place() {
    let app = Fixture::with_line();
    let begin = |at| {
        app.server.http().begin("PUT", &format!("/v1/collections/{at}/snapshot"), &["Content-Length: 99"])
    };
    let mut stuck = Vec::new();
    let busy = wait_for("a refusal", || {
        stuck.push(begin(stuck.len()).unwrap());
        Some(app.send("GET docs/snapshot", "")).filter(|reply| reply.status != 200)
    });
    busy.refused(429, "queue_full", "16");
    assert_eq!((busy.header("retry-after"), app.count()), (Some("1"), 10));
    assert!(stuck.len() >= 16);
    wait_for("a stalled place", || (app.send("GET docs/snapshot", "").status == 200).then_some(()));
    drop(stuck);
    assert_eq!(app.ok("GET /v1/collections", "")["collections"].as_array().unwrap().len(), 1);
}
