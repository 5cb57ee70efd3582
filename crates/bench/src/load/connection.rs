//! How the load generator sends its prepared requests.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::{Buf, BufMut, Bytes};
use futures_util::future::try_join_all;
use tonic::client::Grpc;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::codegen::http::uri::PathAndQuery;
use tonic::{Request, Status};
use truenear_client::grpc::{self, Connection};
use truenear_client::{Error, Method, Rest};
use truenear_core::Code;

use super::requests::{Requests, Route};
use crate::target::Endpoints;

/// Makes one call at a time.
pub enum Caller {
    Grpc(Grpc<Connection>, &'static str),
    Rest(Arc<Rest>, String, &'static [&'static str]),
}

/// Opens the callers of one thread. For gRPC they share `connections`, and for REST there is one for each.
pub async fn open(
    server: &Endpoints,
    requests: &Requests,
    count: usize,
    connections: usize,
) -> Result<Vec<Caller>> {
    match &requests.route {
        Route::Grpc(path) => {
            let connect = |_| grpc::connect(&server.grpc, &server.credentials);
            let shared = try_join_all((0..connections.min(count)).map(connect)).await?;
            let client = |connection| Grpc::new(connection).max_decoding_message_size(usize::MAX);
            Ok(shared.into_iter().cycle().take(count).map(|it| Caller::Grpc(client(it), path)).collect())
        }
        Route::Rest(collection, route) => {
            let url = server.http.as_ref().context("REST needs the server's HTTP address, in --url")?;
            let rest = Arc::new(Rest::new(url, &server.credentials)?);
            // This fills the pool, so that no timed call has to connect.
            try_join_all((0..count).map(|_| rest.ready())).await?;
            Ok((0..count).map(|_| Caller::Rest(rest.clone(), collection.clone(), route)).collect())
        }
    }
}

impl Caller {
    /// Gives the whole reply undecoded, or `None` if the server was too busy for the request.
    pub async fn call(&mut self, body: Bytes) -> Result<Option<Bytes>> {
        let reply = match self {
            Self::Grpc(client, path) => {
                client.ready().await?;
                let reply = client.unary(Request::new(body), PathAndQuery::from_static(path), Encoded).await;
                reply.map(tonic::Response::into_inner).map_err(Error::from)
            }
            // Boxed, so that the many gRPC callers do not each hold room for this future.
            Self::Rest(rest, collection, route) => {
                match Box::pin(rest.send(Method::POST, collection, route, body)).await {
                    Ok(response) => Ok(response.bytes().await?),
                    Err(error) => Err(error),
                }
            }
        };
        match reply {
            Err(error) if error.code() == Some(Code::QueueFull) => Ok(None),
            reply => Ok(Some(reply?)),
        }
    }
}

/// A codec for messages that are encoded before a run, and decoded after it.
struct Encoded;

impl Codec for Encoded {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, input: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(input.copy_to_bytes(input.remaining())))
    }
}
