//! gRPC's packed messages, over HTTP/1.1 to the HTTP port, so that one `--url` serves every command.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use axum::body::Body;
use bytes::{BufMut, Bytes};
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper::{Request, header};
use prost::Message;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tonic::Status;
use truenear_core::Code;
use truenear_core::limits::REPLY_BYTES_MAX;

use crate::client::{Refusal, Server};

/// A flag for compression, and the message's length.
const PREFIX_BYTES: usize = 5;
/// A server that takes longer over one call is taken to have hung.
const CALL_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a server may stay busy before a command gives up.
const PATIENCE: Duration = Duration::from_secs(120);
/// Larger replies are asked for again in parts, as long as they can be parted.
const REPLY_BYTES_WANTED: usize = 64 << 20;

/// A request, encoded once however often it is sent.
#[derive(Clone)]
pub struct Call {
    method: &'static str,
    frame: Bytes,
    reply_bytes_max: usize,
}

impl Call {
    pub fn new(method: &'static str, request: &impl Message) -> Self {
        let length = request.encoded_len();
        let mut frame = Vec::with_capacity(PREFIX_BYTES + length);
        frame.put_u8(0);
        frame.put_u32(length as u32);
        request.encode(&mut frame).expect("a vector grows as needed");
        Self { method, frame: frame.into(), reply_bytes_max: 2 * REPLY_BYTES_MAX }
    }

    /// Has a large reply refused as `too_large`, if the caller could ask for less.
    pub fn divisible(self, is_divisible: bool) -> Self {
        if is_divisible { Self { reply_bytes_max: REPLY_BYTES_WANTED, ..self } } else { self }
    }

    /// For a call that changes nothing.
    pub async fn ask<R: Message + Default>(&self, server: &Server) -> Result<R> {
        let reply = patiently(|| self.stage(server).release()).await?;
        R::decode(reply).context("the reply is not one that Truenear gives")
    }

    /// Sends all of the request but its last byte, without which the server does nothing. So a write can
    /// travel while the one before it commits, and still follow it, or be dropped if that one fails.
    pub fn stage(&self, server: &Server) -> Staged {
        let (gate, opened) = oneshot::channel();
        let (call, server) = (self.clone(), server.clone());
        Staged { gate: Some(gate), reply: tokio::spawn(async move { call.send(&server, opened).await }) }
    }

    async fn send(self, server: &Server, opened: oneshot::Receiver<()>) -> Result<Bytes> {
        let mut most = self.frame;
        let (length, last) = (most.len(), most.split_off(most.len() - 1));
        let body =
            stream::once(async { Ok(most) }).chain(stream::once(async { opened.await.map(|()| last) }));
        let request = Request::post(format!("/truenear.v1.Truenear/{}", self.method))
            .header(header::CONTENT_TYPE, "application/grpc")
            .header(header::CONTENT_LENGTH, length);
        let response = server.send(request.body(Body::from_stream(body))?).await?;
        // A failure has no message, so its status comes in the headers.
        if let Some(status) =
            Status::from_header_map(response.headers()).filter(|it| it.code() != tonic::Code::Ok)
        {
            let code = truenear_proto::error_code(&status).unwrap_or_else(|| status.code().to_string());
            return Err(Refusal { code, message: status.message().to_owned() }.into());
        }
        read_message(response.into_body(), self.reply_bytes_max).await
    }
}

async fn read_message(body: hyper::body::Incoming, bytes_max: usize) -> Result<Bytes> {
    let (mut chunks, mut frame) = (body.into_data_stream(), Vec::new());
    loop {
        let chunk = chunks.next().await.context("the server's reply broke off")?;
        frame.extend_from_slice(&chunk.context("the server's reply broke off")?);
        let length = match frame[..] {
            [0, a, b, c, d, ..] => u32::from_be_bytes([a, b, c, d]) as usize,
            [] | [0, ..] => continue,
            _ => return Err(anyhow!("the reply is not one that Truenear gives")),
        };
        if length > bytes_max {
            let message = format!("the reply would take {length} bytes; the limit is {bytes_max}");
            return Err(Refusal { code: Code::TooLarge.as_str().to_owned(), message }.into());
        }
        match (PREFIX_BYTES + length).checked_sub(frame.len()) {
            Some(missing @ 1..) => frame.reserve_exact(missing),
            _ => return Ok(Bytes::from(frame).slice(PREFIX_BYTES..PREFIX_BYTES + length)),
        }
    }
}

/// Dropped before its release, it has done nothing.
pub struct Staged {
    gate: Option<oneshot::Sender<()>>,
    reply: JoinHandle<Result<Bytes>>,
}

impl Staged {
    /// Whether it has failed already, so certainly without effect.
    pub fn has_lapsed(&self) -> bool {
        self.reply.is_finished()
    }

    /// Lets the last byte go at once, and gives the reply to wait for.
    pub fn release(mut self) -> impl Future<Output = Result<Bytes>> + use<> {
        // If nothing listens, the reply says why.
        let _ = self.gate.take().map(|gate| gate.send(()));
        async move {
            let reply = tokio::time::timeout(CALL_TIMEOUT, &mut self.reply).await;
            reply.context("the server did not answer")??
        }
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        self.reply.abort();
    }
}

/// Whether the server did nothing, and may soon take the same request.
pub fn is_busy(error: &anyhow::Error) -> bool {
    [Code::QueueFull, Code::Starting].into_iter().any(|code| Refusal::has_code(error, code))
}

/// Tries again for as long as the server is busy, within reason.
pub async fn patiently<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    let (started, mut pause) = (Instant::now(), Duration::from_millis(20));
    loop {
        match attempt().await {
            Err(error) if is_busy(&error) && started.elapsed() < PATIENCE => tokio::time::sleep(pause).await,
            outcome => return outcome,
        }
        pause = (2 * pause).min(Duration::from_secs(2));
    }
}
