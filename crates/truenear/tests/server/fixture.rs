//! A server of one test's own, and short ways to talk to it.

use std::fmt::{Debug, Display};
use std::process::Output;

use serde_json::{Value, json};
use tempfile::TempDir;
use tonic::Status;
use truenear_client::grpc::{self, Client};
use truenear_proto::error_code;

use crate::support::{Reply, Server};

pub struct Fixture {
    pub server: Server,
    pub folder: TempDir,
}

impl Fixture {
    pub fn new() -> Self {
        Self::with_args(&[])
    }

    pub fn with_args(args: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        Self { server: Server::start(&folder.path().join("data"), args), folder }
    }

    /// With an empty collection `docs`.
    pub fn with_docs(dimension: usize, metric: &str) -> Self {
        let fixture = Self::new();
        fixture.ok("PUT docs", json!({"dimension": dimension, "metric": metric}));
        fixture
    }

    /// With `docs` under l2, whose points 0 to 9 lie at `[id, 0]` and have `{"n":id,"even":…}`.
    pub fn with_line() -> Self {
        let fixture = Self::with_docs(2, "l2");
        let point =
            |n: u64| json!({"id": n, "vector": [n, 0], "payload": {"n": n, "even": n.is_multiple_of(2)}});
        fixture.ok("PUT docs/points", json!({"points": (0..10).map(point).collect::<Vec<_>>()}));
        fixture
    }

    pub fn restart(&mut self) {
        assert!(self.server.terminate().success());
        self.server = Server::start(&self.folder.path().join("data"), &[]);
    }

    pub async fn grpc(&self) -> Client {
        grpc::client(
            grpc::connect(&self.server.grpc_url().parse().unwrap(), &Default::default()).await.unwrap(),
        )
    }

    /// `route` is a method and a path, which unless absolute follows `/v1/collections/`.
    pub fn send_bytes(&self, route: &str, body: &[u8]) -> Reply {
        let (method, path) = route.split_once(' ').unwrap();
        let base = if path.starts_with('/') { "" } else { "/v1/collections/" };
        self.server.request(method, &format!("{base}{path}"), body).unwrap()
    }

    pub fn send(&self, route: &str, body: impl Display) -> Reply {
        self.send_bytes(route, body.to_string().as_bytes())
    }

    #[track_caller]
    pub fn ok(&self, route: &str, body: impl Display) -> Value {
        self.send(route, body).ok()
    }

    #[track_caller]
    pub fn count(&self) -> u64 {
        self.ok("POST docs/points/count", "{}")["count"].as_u64().unwrap()
    }
}

impl Reply {
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(
            (self.status, self.header("content-type")),
            (200, Some("application/json")),
            "{}",
            self.text()
        );
        self.json()
    }

    /// Asserts the status, the code, and that the message has each of the `|`-separated `mentions`.
    #[track_caller]
    pub fn refused(&self, status: u16, code: &str, mentions: &str) {
        let reply = self.json();
        let message = reply["error"]["message"].as_str().unwrap_or_default();
        assert_eq!((self.status, &reply), (status, &json!({"error": {"code": code, "message": message}})));
        assert_mentions(message, mentions);
    }
}

#[track_caller]
pub fn assert_refused<T: Debug>(outcome: Result<T, Status>, status: tonic::Code, code: &str, mentions: &str) {
    let refusal = outcome.unwrap_err();
    assert_eq!((refusal.code(), error_code(&refusal).as_deref()), (status, Some(code)), "{refusal}");
    assert_mentions(refusal.message(), mentions);
}

/// Asserts that a command failed with 1, and that its last line says why.
#[track_caller]
pub fn assert_failed(output: Output, mentions: &str) {
    let log = String::from_utf8(output.stderr).unwrap();
    let last = log.lines().last().unwrap_or_default();
    assert!(output.status.code() == Some(1) && last.starts_with("error: "), "{}: {log}", output.status);
    assert_mentions(last, mentions);
}

#[track_caller]
pub fn assert_mentions(message: &str, mentions: &str) {
    for mention in mentions.split('|') {
        assert!(message.contains(mention), "{message:?} does not mention {mention:?}");
    }
}

/// One member of each object of an array.
#[track_caller]
pub fn column(objects: &Value, member: &str) -> Value {
    objects.as_array().unwrap().iter().map(|object| object[member].clone()).collect()
}

/// An `.npy` file whose header takes `header_bytes` in all.
pub fn npy_file(descr: &str, (rows, columns): (usize, usize), header_bytes: usize, data: &[u8]) -> Vec<u8> {
    let dictionary =
        format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({rows}, {columns}), }}");
    let length = header_bytes - 10;
    let padded = format!("{dictionary:length$}");
    [b"\x93NUMPY\x01\x00".as_slice(), &(length as u16).to_le_bytes(), padded.as_bytes(), data].concat()
}

pub fn npy(columns: usize, values: &[f32]) -> Vec<u8> {
    npy_file("<f4", (values.len() / columns, columns), 128, bytemuck::cast_slice(values))
}

/// The numbers of the first array after `"member":` in a reply, parsed straight to f32.
pub fn floats_after(reply: &Reply, member: &str) -> Vec<f32> {
    let (_, rest) = reply.text().split_once(&format!("\"{member}\":[")).unwrap();
    rest.split_once(']').unwrap().0.split(',').map(|number| number.parse().unwrap()).collect()
}
