//! Qdrant's gRPC services.

mod checked;
mod collections;
mod explore;
mod filter;
mod points;
mod queries;
mod replies;
mod snapshots;
mod updates;
mod values;

use qdrant_client::qdrant as pb;
use qdrant_client::qdrant::collections_server::CollectionsServer;
use qdrant_client::qdrant::points_server::PointsServer;
use qdrant_client::qdrant::qdrant_server::{Qdrant, QdrantServer};
use qdrant_client::qdrant::snapshots_server::SnapshotsServer;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::{Request, Response, Status};
use truenear_core::limits::BODY_BYTES_MAX;
use truenear_engine::Engine;
use truenear_guard::{Access, Placement, Routes};

use self::checked::Checked;
use crate::error::Error;
use crate::{TITLE, VERSION};

struct Service(Engine);

pub fn routes(engine: &Engine) -> Routes {
    macro_rules! serve {
        ($server:ident) => {
            Checked(
                $server::new(Service(engine.for_requests()))
                    .accept_compressed(Gzip)
                    .max_decoding_message_size(BODY_BYTES_MAX),
            )
        };
    }
    Routes::new(|error| Status::from(Error::from(error)).into_http())
        .service(serve!(SnapshotsServer), snapshots::METHODS)
        // A cluster's snapshots are its leader's files.
        .placed(Placement::Leader, &["/List", "/ListFull"])
        .service(serve!(QdrantServer), &[("HealthCheck", Access::Open)])
        .service(serve!(CollectionsServer), collections::METHODS)
        .service(serve!(PointsServer), points::METHODS)
}

#[tonic::async_trait]
impl Qdrant for Service {
    async fn health_check(
        &self,
        _: Request<pb::HealthCheckRequest>,
    ) -> Result<Response<pb::HealthCheckReply>, Status> {
        Ok(Response::new(pb::HealthCheckReply {
            title: TITLE.to_owned(),
            version: VERSION.to_owned(),
            commit: None,
        }))
    }
}

/// Implements a service, and lists its methods with their access in `METHODS`.
///
/// `$address!` takes a request's collection and timeout. A served method gives its reply's members, after any
/// `[binding]` that they share. A refused method gives the reason.
macro_rules! service {
    (
        $service:ident, $address:ident;
        $(
            $access:ident $path:ident $method:ident($call:ident, $message:ident: $request:ident) -> $reply:ident
            $([$binding:pat = $bound:expr])? { $($member:ident: $value:expr),* }
        )*
        @refused
        $($refused_access:ident $refused_path:ident $refused:ident($refused_request:ident) -> $refused_reply:ident = $why:ident;)*
    ) => {
        pub const METHODS: &[(&str, truenear_guard::Access)] = &[
            $((stringify!($path), truenear_guard::Access::$access),)*
            $((stringify!($refused_path), truenear_guard::Access::$refused_access),)*
        ];

        #[tonic::async_trait]
        impl $service for super::Service {
            $(async fn $method(
                &self,
                mut request: tonic::Request<pb::$request>,
            ) -> std::result::Result<tonic::Response<pb::$reply>, tonic::Status> {
                let (started, deadline) = (std::time::Instant::now(), truenear_guard::grpc::deadline_of(&request));
                let addressed = request.get_mut();
                let (name, timeout) = $address!(addressed);
                // Nothing is left to offload: `Checked` does that for the whole of a large call.
                let $call = &crate::ops::Call::new(&self.0, name, deadline, 0).with_timeout(timeout)?;
                let $message = request.into_inner();
                let mut reply = $call.in_time(async {
                    $(let $binding = $bound;)?
                    Ok(pb::$reply { $($member: $value,)* ..Default::default() })
                }).await?;
                reply.time = started.elapsed().as_secs_f64();
                Ok(tonic::Response::new(reply))
            })*

            $(async fn $refused(
                &self,
                _: tonic::Request<pb::$refused_request>,
            ) -> std::result::Result<tonic::Response<pb::$refused_reply>, tonic::Status> {
                Err(crate::error::Error::UnsupportedCall($why).into())
            })*
        }
    };
}

use service;
