//! The front ends over an engine in this process, where a test can hold it in each of its states.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::response::IntoResponse;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use serde_json::Value;
use tempfile::TempDir;
use tonic::Code;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use truenear_api::{Api, grpc, rest};
use truenear_engine::{Engine, EngineConfig};
use truenear_guard::{Access, ApiError, Guard, GuardConfig, Routes};
use truenear_proto::v1 as pb;
use truenear_proto::v1::truenear_client::TruenearClient;
use truenear_table::{Device, DeviceChoice, DeviceConfig};

use crate::fixture::assert_refused;
use crate::support::wait_for;

/// The status, whether there is a `Retry-After`, and the error's code.
async fn fetch(router: &Router, path: &str) -> (u16, bool, Value) {
    let request = hyper::Request::get(path).body(Body::empty()).unwrap();
    let (head, body) = TowerToHyperService::new(router.clone()).call(request).await.unwrap().into_parts();
    let reply: Value = serde_json::from_slice(&to_bytes(body, usize::MAX).await.unwrap()).unwrap_or_default();
    (head.status.as_u16(), head.headers.contains_key("retry-after"), reply["error"]["code"].clone())
}

#[tokio::test]
async fn readiness_and_health_follow_the_load_and_the_device() {
    let api = Api::new(Engine::starting(), None);
    let guard = Guard::new(GuardConfig::default());
    let rest = rest::finish(rest::routes(api.clone()), &guard);
    let grpc = grpc::finish(grpc::routes(api.clone()), &guard);
    let mut watch =
        HealthClient::new(grpc.clone()).watch(HealthCheckRequest::default()).await.unwrap().into_inner();
    let mut next_health = async || watch.message().await.unwrap().unwrap().status();
    let fine = (200, false, Value::Null);

    assert_eq!(fetch(&rest, "/healthz").await, fine);
    for path in ["/readyz", "/v1/devices", "/v1/collections", "/v1/collections/docs"] {
        assert_eq!(fetch(&rest, path).await, (503, true, "starting".into()), "{path}");
    }
    let refusal = TruenearClient::new(grpc).list_aliases(pb::ListAliasesRequest {}).await;
    assert_refused(refusal, Code::Unavailable, "starting", "loading");
    assert_eq!(next_health().await, ServingStatus::NotServing);

    let (folder, device) =
        (TempDir::new().unwrap(), Device::open(DeviceChoice::Cpu, &DeviceConfig::default()).unwrap());
    api.unrestricted_engine().load(EngineConfig::new(folder.path(), device.clone())).unwrap();
    assert_eq!(fetch(&rest, "/readyz").await, fine);
    assert_eq!(next_health().await, ServingStatus::Serving);

    device.inject_fault();
    wait_for("the loss", || device.health().err());
    assert_eq!(fetch(&rest, "/healthz").await, fine);
    assert_eq!(fetch(&rest, "/readyz").await, (503, true, "device_lost".into()));
    assert_eq!(next_health().await, ServingStatus::NotServing);
}

#[tokio::test]
async fn a_handler_that_panics_gives_an_internal_error() {
    async fn faulty() {
        panic!("on purpose");
    }
    let guard = Guard::new(GuardConfig::default());
    let rest =
        rest::finish(Routes::new(ApiError::into_response).get("/faulty", Access::Read, faulty), &guard);
    assert_eq!(fetch(&rest, "/faulty").await, (500, false, "internal".into()));

    let grpc = grpc::finish(
        Routes::new(truenear_guard::grpc::refusal).post(
            "/truenear.v1.Truenear/ListAliases",
            Access::Read,
            faulty,
        ),
        &guard,
    );
    let refusal = TruenearClient::new(grpc).list_aliases(pb::ListAliasesRequest {}).await;
    assert_refused(refusal, Code::Internal, "internal", "log");
}
