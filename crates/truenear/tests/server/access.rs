//! Keys and origins, on every route of both ports.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::TcpStream;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::Full;
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;
use tonic::transport::Endpoint;
use tonic::{Code, Status};
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;

use crate::fixture::{Fixture, assert_failed, assert_mentions};
use crate::support::{Reply, serve_command, truenear};

const WRITER: &str = "secret-writer";
const READER: &str = "secret-reader";
const KEYS: [&str; 4] = ["--api-key", WRITER, "--read-only-api-key", READER];

/// All that may be used without a key.
const OPEN: [&str; 10] = [
    "/",
    "/healthz",
    "/livez",
    "/openapi.json",
    "/readyz",
    "/ui",
    "/ui/",
    "/ui/{*file}",
    "/grpc.health.v1.Health/Check",
    "/qdrant.Qdrant/HealthCheck",
];

/// A POST or a call changes nothing only if a part of its path, after any name, begins with one of these.
const READING: &str = "get list count scroll search query recommend discover facet pool savesnapshot \
    collectionexists collectionclusterinfo serverreflectioninfo watch map canceljob values opendevicesession \
    duplicates findduplicates";

#[derive(Debug, Deserialize)]
pub struct Route {
    pub protocol: String,
    pub method: String,
    pub path: String,
    access: String,
    ports: Vec<String>,
}

pub fn routes() -> Vec<Route> {
    let mut listed: Value =
        serde_json::from_slice(&truenear().args(["routes", "--json"]).output().unwrap().stdout).unwrap();
    serde_json::from_value(listed["routes"].take()).unwrap()
}

impl Route {
    /// Judged by its name alone, and not by what it declares.
    fn only_reads(&self) -> bool {
        let path = self.path.to_lowercase();
        let parts = path.rsplit('}').next().unwrap().split('/').filter(|part| !part.contains('.'));
        let reads = |part: &str| READING.split_whitespace().any(|word| part.starts_with(word));
        // Qdrant reads points by a POST to the place where a PUT writes them.
        self.method == "GET"
            // Only a job that writes needs more to be cancelled, and the walk names none.
            || path == "/v1/jobs/{id}"
            || (self.method == "POST" && (path.ends_with("}/points") || parts.into_iter().any(reads)))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Verdict {
    Passed,
    Unauthenticated,
    Forbidden,
}

struct Walker {
    app: Fixture,
    grpc: SendRequest<Full<Bytes>>,
}

impl Walker {
    async fn new(app: Fixture) -> Self {
        let io = TokioIo::new(tokio::net::TcpStream::connect(app.server.grpc_address()).await.unwrap());
        let (grpc, connection) = handshake(TokioExecutor::new(), io).await.unwrap();
        tokio::spawn(connection);
        Self { app, grpc }
    }

    async fn visit(&mut self, route: &Route, header: (&str, &str)) -> Verdict {
        if route.protocol == "rest" {
            let (path, header) =
                (route.path.replace(['{', '}', '*'], ""), format!("{}: {}", header.0, header.1));
            return match self
                .app
                .server
                .http()
                .request_with(&route.method, &path, &[&header], b"")
                .unwrap()
                .status
            {
                401 => Verdict::Unauthenticated,
                403 => Verdict::Forbidden,
                _ => Verdict::Passed,
            };
        }
        let request = hyper::Request::post(self.app.server.grpc_url() + &route.path)
            .header("content-type", "application/grpc")
            .header(header.0, header.1);
        let response =
            self.grpc.send_request(request.body(Full::from(&[0u8; 5][..])).unwrap()).await.unwrap();
        match Status::from_header_map(response.headers()).map(|status| status.code()) {
            Some(Code::Unauthenticated) => Verdict::Unauthenticated,
            Some(Code::PermissionDenied) => Verdict::Forbidden,
            _ => Verdict::Passed,
        }
    }
}

#[test]
fn the_http_port_answers_only_the_calls_that_are_listed_for_it() {
    let app = Fixture::with_args(&KEYS);
    let calls: Vec<_> = routes().into_iter().filter(|route| route.protocol == "grpc").collect();
    let key = format!("api-key: {WRITER}");
    let answers = |route: &&Route| {
        let headers = [&*key, "content-type: application/grpc"];
        app.server.http().request_with("POST", &route.path, &headers, &[0; 5]).unwrap().status == 200
    };
    let answered: Vec<_> = calls.iter().filter(answers).map(|route| &route.path).collect();
    let listed = calls.iter().filter(|route| route.ports == ["grpc", "http"]).map(|route| &route.path);
    assert_eq!(answered, listed.collect::<Vec<_>>());
    assert_eq!(answered.len(), 8);
}

#[tokio::test]
async fn every_route_and_method_asks_for_the_key_that_it_should() {
    let mut walker = Walker::new(Fixture::with_args(&[&KEYS[..], &["--log-level=trace"]].concat())).await;
    let routes = routes();
    assert!(routes.len() > 45, "{routes:?}");
    for route in &routes {
        let is_open = OPEN.contains(&route.path.as_str());
        assert_eq!(route.access == "open", is_open, "{route:?}");
        let stranger = if is_open { Verdict::Passed } else { Verdict::Unauthenticated };
        let reader = if is_open || route.only_reads() { Verdict::Passed } else { Verdict::Forbidden };
        for (header, expected) in [
            (("accept", "*/*"), stranger),
            (("api-key", "secret-wrongs"), stranger),
            (("api-key", ""), stranger),
            (("authorization", "Bearer secret-write"), stranger),
            (("authorization", WRITER), stranger),
            (("api-key", READER), reader),
            (("authorization", "bearer secret-reader"), reader),
            (("api-key", WRITER), Verdict::Passed),
            (("authorization", "Bearer secret-writer"), Verdict::Passed),
        ] {
            assert_eq!(walker.visit(route, header).await, expected, "{route:?} with {header:?}");
        }
    }
    let app = &mut walker.app;
    for route in ["GET /nowhere", "PATCH /v1/collections", "POST /healthz", "OPTIONS /v1/collections"] {
        let reply = app.send(route, "");
        reply.refused(401, "unauthenticated", "Bearer|api-key");
        assert_eq!(reply.header("www-authenticate"), Some("Bearer"));
    }
    let log = app.server.log();
    assert!(log.contains("status=401") && !log.contains("secret-"), "{log}");
}

#[tokio::test]
async fn the_walk_covers_every_native_method_that_reflection_knows() {
    let app = Fixture::new();
    let mut client = ServerReflectionClient::new(
        Endpoint::from_shared(app.server.grpc_url()).unwrap().connect().await.unwrap(),
    );
    let question = Some(MessageRequest::FileContainingSymbol("truenear.v1.Truenear".into()));
    let question = stream::iter([ServerReflectionRequest { host: String::new(), message_request: question }]);
    let answer =
        client.server_reflection_info(question).await.unwrap().into_inner().next().await.unwrap().unwrap();
    let Some(MessageResponse::FileDescriptorResponse(files)) = answer.message_response else { panic!() };
    let file = prost_types::FileDescriptorProto::decode(&files.file_descriptor_proto[0][..]).unwrap();
    let known: BTreeSet<_> = file.service[0].method.iter().map(|method| method.name()).collect();
    let routes = routes();
    assert_eq!(
        known,
        routes.iter().filter_map(|route| route.path.strip_prefix("/truenear.v1.Truenear/")).collect()
    );
}

#[tokio::test]
async fn a_foreign_page_can_use_no_route_of_a_keyless_server() {
    let mut walker = Walker::new(Fixture::new()).await;
    for route in routes().iter().filter(|route| route.access != "open") {
        for header in
            [("origin", "https://pages.example"), ("origin", "null"), ("sec-fetch-site", "cross-site")]
        {
            assert_eq!(walker.visit(route, header).await, Verdict::Forbidden, "{route:?} with {header:?}");
        }
    }
}

#[test]
fn a_keyless_server_answers_only_to_its_own_names() {
    let app = Fixture::with_args(&["--allow-host=db.example"]);
    let ask = |headers: &str| {
        let mut stream = TcpStream::connect(app.server.http().0).unwrap();
        write!(stream, "GET /v1/collections HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
        Reply::read(&stream).unwrap()
    };
    ask("Host: rebound.example:1").refused(403, "foreign_origin", "rebound.example|--allow-host");
    ask("Host: rebound.example\r\nOrigin: http://rebound.example").refused(403, "foreign_origin", "name");
    ask("Host: localhost:1\r\nOrigin: http://localhost:2").refused(403, "foreign_origin", "localhost:2");
    ask("Host: localhost:1\r\nOrigin: http://localhost:1").ok();
    ask("Host: db.example\r\nSec-Fetch-Site: none").ok();
}

#[test]
fn keys_come_from_files_and_only_a_setting_opens_the_metrics() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("keys");
    std::fs::write(&file, "old\r\n\n new \n#retired\n# for the reports\n").unwrap();
    let app = Fixture::with_args(&["--read-only-api-key-file", file.to_str().unwrap(), "--open-metrics"]);
    let send =
        |method, key| app.server.http().request_with(method, "/v1/collections/a", &[key], b"").unwrap();
    send("GET", "api-key: old").refused(404, "collection_not_found", "");
    send("DELETE", "api-key: new").refused(403, "read_only", "read-only");
    send("GET", "api-key: #retired").refused(401, "unauthenticated", "not one of");
    send("GET", "api-key: other").refused(401, "unauthenticated", "not one of");
    assert_eq!(app.send("GET /metrics", "").status, 200);
}

#[test]
fn unsafe_or_broken_keys_stop_the_start_and_are_not_quoted() {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("empty"), "\n").unwrap();
    std::fs::write(folder.path().join("spaced"), "fine\nsecret words\n").unwrap();
    for (args, mentions) in [
        (&["--http=0.0.0.0:0"][..], "0.0.0.0:0|--api-key|--allow-anonymous"),
        (&["--grpc=[::]:0"], "[::]:0|--allow-anonymous"),
        (&["--api-key="], "--api-key|1 to 1024"),
        (&["--api-key=secret words"], "--api-key|space"),
        (&["--api-key=secret", "--read-only-api-key=secret"], "could write"),
        (&["--api-key-file=empty"], "--api-key-file|no key"),
        (&["--api-key-file=absent"], "absent|No such file"),
        (&["--read-only-api-key-file=spaced"], "spaced|line 2"),
        // Allowed, it gets as far as the next mistake.
        (&["--http=0.0.0.0:0", "--allow-anonymous", "--tls-key=k"], "go together"),
    ] {
        let output = serve_command(folder.path(), args).current_dir(&folder).output().unwrap();
        assert!(!String::from_utf8_lossy(&output.stderr).contains("secret"));
        assert_failed(output, mentions);
    }
    let help = truenear().args(["serve", "--help"]).env("TRUENEAR_API_KEY", "hidden-value").output().unwrap();
    let help = String::from_utf8(help.stdout).unwrap();
    assert_mentions(&help, "TRUENEAR_API_KEY");
    assert!(!help.contains("hidden-value"));
}
