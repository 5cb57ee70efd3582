//! The load generator's connections: HTTP/2 for gRPC, and HTTP/1.1 for REST.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;
use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, Method, Request, StatusCode, Uri};
use tonic::Status;
use truenear_core::Code;
use truenear_proto::{STREAM_WINDOW_BYTES, error_code};

use crate::bench::args::Protocol;
use crate::bench::target::{Refusal, Script};
use crate::dial::{Credentials, ServerUrl};
use crate::tls;

const FRAME_BYTES_MAX: u32 = 1 << 20;

/// The most calls that one thread has open. Later arrivals wait, and the wait counts against them.
pub fn open_calls_max(protocol: Protocol) -> usize {
    match protocol {
        Protocol::Grpc => 512,
        Protocol::Rest => 64,
    }
}

/// The ways into a server.
#[derive(Clone)]
pub struct Doors {
    pub grpc: ServerUrl,
    pub http: Option<ServerUrl>,
    pub credentials: Credentials,
    /// If the benchmark started it.
    pub process: Option<u32>,
}

/// Carries one call at a time.
pub struct Link {
    pub script: Arc<Script>,
    uri: Uri,
    headers: HeaderMap,
    sender: Sender,
}

enum Sender {
    Grpc(h2::client::SendRequest<Bytes>),
    Rest(http1::SendRequest<Full<Bytes>>),
}

impl Doors {
    /// The links of one thread: for gRPC they share `connections`, and for REST each has its own.
    pub(super) async fn open(
        &self,
        script: &Arc<Script>,
        count: usize,
        connections: usize,
    ) -> Result<Vec<Link>> {
        let (mut headers, mut senders) = (HeaderMap::new(), Vec::new());
        headers.extend(self.credentials.authorization()?.map(|key| (header::AUTHORIZATION, key)));
        let uri: Uri = match script.protocol {
            Protocol::Grpc => {
                headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
                headers.insert(header::TE, HeaderValue::from_static("trailers"));
                let (dialer, mut shared) = (self.credentials.dialer(&self.grpc, tls::HTTP_2)?, Vec::new());
                for _ in 0..connections.min(count) {
                    let (sender, connection) = h2::client::Builder::new()
                        .initial_window_size(STREAM_WINDOW_BYTES)
                        .initial_connection_window_size(4 * STREAM_WINDOW_BYTES)
                        .max_frame_size(FRAME_BYTES_MAX)
                        .handshake(dialer.dial().await?.into_inner())
                        .await?;
                    tokio::spawn(connection);
                    shared.push(sender);
                }
                senders.extend(shared.iter().cycle().take(count).cloned().map(Sender::Grpc));
                format!("{}{}", self.grpc, script.path).parse()?
            }
            Protocol::Rest => {
                let url = self.http.as_ref().context("REST needs the server's HTTP address, in --url")?;
                headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
                headers.insert(header::HOST, url.authority().parse()?);
                let dialer = self.credentials.dialer(url, tls::HTTP_1)?;
                for _ in 0..count {
                    let (sender, connection) = http1::handshake(dialer.dial().await?).await?;
                    tokio::spawn(connection);
                    senders.push(Sender::Rest(sender));
                }
                script.path.parse()?
            }
        };
        let link =
            |sender| Link { script: script.clone(), uri: uri.clone(), headers: headers.clone(), sender };
        Ok(senders.into_iter().map(link).collect())
    }
}

impl Link {
    /// Sends one of the script's requests, and reads the whole reply. `false` if the server was too busy for it.
    pub async fn call(&mut self, request: usize, reply: &mut Vec<u8>) -> Result<bool> {
        let (body, mut head) = (self.script.bodies[request].clone(), Request::new(()));
        (*head.method_mut(), *head.uri_mut()) = (Method::POST, self.uri.clone());
        *head.headers_mut() = self.headers.clone();
        reply.clear();
        match &mut self.sender {
            Sender::Grpc(sender) => {
                std::future::poll_fn(|context| sender.poll_ready(context)).await?;
                let (response, mut outgoing) = sender.send_request(head, false)?;
                // A server that has refused the call may have closed the stream, and its reply says why.
                let _ = outgoing.send_data(body, true);
                let (head, mut incoming) = response.await?.into_parts();
                if let Some(status) = Status::from_header_map(&head.headers) {
                    return is_answer(status);
                }
                while let Some(piece) = incoming.data().await.transpose()? {
                    incoming.flow_control().release_capacity(piece.len())?;
                    reply.extend_from_slice(&piece);
                }
                let trailers = incoming.trailers().await?.unwrap_or_default();
                is_answer(Status::from_header_map(&trailers).context("a reply has no gRPC status")?)
            }
            Sender::Rest(sender) => {
                sender.ready().await?;
                let (head, mut incoming) =
                    sender.send_request(head.map(|()| Full::new(body))).await?.into_parts();
                while let Some(frame) = incoming.frame().await.transpose()? {
                    reply.extend_from_slice(&frame.into_data().unwrap_or_default());
                }
                match head.status {
                    StatusCode::OK => Ok(true),
                    StatusCode::TOO_MANY_REQUESTS => Ok(false),
                    status => bail!("{status}: {}", String::from_utf8_lossy(reply).trim()),
                }
            }
        }
    }
}

fn is_answer(status: Status) -> Result<bool> {
    match status.code() {
        tonic::Code::Ok => Ok(true),
        _ if error_code(&status).as_deref() == Some(Code::QueueFull.as_str()) => Ok(false),
        _ => Err(Refusal(status).into()),
    }
}
