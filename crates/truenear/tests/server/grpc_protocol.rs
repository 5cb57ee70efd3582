//! Reflection, health, deadlines, and calls that a generated client would not make.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_types::StatusExt;

use crate::fixture::{Fixture, assert_refused};
use crate::support::Server;

async fn channel(server: &Server) -> Channel {
    Endpoint::from_shared(server.grpc_url()).unwrap().connect().await.unwrap()
}

/// Sends one framed message, or with `None` keeps the call open and sends nothing.
async fn raw_call(app: &Fixture, path: &str, timeout: &str, message: Option<&[u8]>) -> Result<(), Status> {
    let io = TokioIo::new(TcpStream::connect(app.server.grpc_address()).await.unwrap());
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), io).await.unwrap();
    tokio::spawn(connection);
    let frames = match message {
        Some(message) => {
            let framed = Bytes::from([&[0][..], &(message.len() as u32).to_be_bytes(), message].concat());
            stream::iter([Ok::<_, Status>(Frame::data(framed))]).left_stream()
        }
        None => stream::pending().right_stream(),
    };
    let request = hyper::Request::post(app.server.grpc_url() + path)
        .header("content-type", "application/grpc")
        .header("grpc-timeout", timeout);
    let response = sender.send_request(request.body(StreamBody::new(frames)).unwrap()).await.unwrap();
    Status::from_header_map(response.headers()).map_or(Ok(()), Err)
}

const COUNT: &str = "/truenear.v1.Truenear/Count";
/// `collection: "docs"`.
const DOCS: &[u8] = b"\x0A\x04docs";

#[tokio::test]
async fn a_call_past_its_deadline_is_refused_as_retryable() {
    let app = Fixture::with_line();
    raw_call(&app, COUNT, "60S", Some(DOCS)).await.unwrap();
    let expired = raw_call(&app, COUNT, "1n", Some(DOCS)).await;
    assert!(expired.as_ref().unwrap_err().get_details_retry_info().is_some());
    assert_refused(expired, Code::DeadlineExceeded, "deadline_exceeded", "deadline");
    assert_refused(
        raw_call(&app, COUNT, "20m", None).await,
        Code::DeadlineExceeded,
        "deadline_exceeded",
        "deadline",
    );
    assert_refused(
        raw_call(&app, COUNT, "soon", Some(DOCS)).await,
        Code::InvalidArgument,
        "invalid_request",
        "grpc-timeout",
    );
}

#[tokio::test]
async fn a_malformed_message_or_an_unknown_method_is_refused_with_details() {
    let app = Fixture::with_line();
    for (message, mentions) in [
        (&b"\x0A\x04docs\x48\x01"[..], "CountRequest|unknown field number 9"),
        (b"\x0A\x09docs", "cut short"),
        (b"\x0A\x01\xFF", "collection|UTF-8"),
        (b"\x08\x01", "wire type"),
    ] {
        assert_refused(
            raw_call(&app, COUNT, "60S", Some(message)).await,
            Code::InvalidArgument,
            "invalid_request",
            mentions,
        );
    }
    for path in ["/truenear.v1.Truenear/Guess", "/other.Service/Count"] {
        assert_refused(
            raw_call(&app, path, "60S", Some(DOCS)).await,
            Code::Unimplemented,
            "route_not_found",
            path,
        );
    }
}

#[tokio::test]
async fn reflection_describes_the_service_in_both_versions() {
    let app = Fixture::new();
    macro_rules! check {
        ($version:ident) => {{
            use tonic_reflection::pb::$version::server_reflection_client::ServerReflectionClient;
            use tonic_reflection::pb::$version::server_reflection_request::MessageRequest::*;
            use tonic_reflection::pb::$version::server_reflection_response::MessageResponse::*;
            let questions = [
                ListServices(String::new()),
                FileContainingSymbol("truenear.v1.Truenear.Search".into()),
                FileContainingSymbol("google.rpc.ErrorInfo".into()),
            ];
            let questions =
                questions.map(|question| tonic_reflection::pb::$version::ServerReflectionRequest {
                    host: String::new(),
                    message_request: Some(question),
                });
            let mut client = ServerReflectionClient::new(channel(&app.server).await);
            let answers = client.server_reflection_info(stream::iter(questions)).await.unwrap().into_inner();
            let answers: Vec<_> =
                answers.map(|answer| answer.unwrap().message_response.unwrap()).collect().await;
            let [ListServicesResponse(list), FileDescriptorResponse(_), FileDescriptorResponse(_)] =
                &answers[..]
            else {
                panic!("{answers:?}");
            };
            assert!(list.service.iter().any(|service| service.name == "truenear.v1.Truenear"));
        }};
    }
    check!(v1);
    check!(v1alpha);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_health_watch_sees_the_drain_and_does_not_hold_it_up() {
    let mut app = Fixture::with_args(&["--drain-seconds", "600"]);
    let mut health = HealthClient::new(channel(&app.server).await);
    let ask = |service: &str| HealthCheckRequest { service: service.into() };
    assert_eq!(
        health.check(ask("truenear.v1.Truenear")).await.unwrap().get_ref().status(),
        ServingStatus::Serving
    );
    assert_eq!(health.check(ask("other")).await.unwrap_err().code(), Code::NotFound);

    let mut watch = health.watch(ask("")).await.unwrap().into_inner();
    assert_eq!(watch.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
    app.server.signal("TERM");
    assert_eq!(watch.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
    assert_eq!(watch.message().await.unwrap(), None);
    assert!(app.server.wait().success());
}
