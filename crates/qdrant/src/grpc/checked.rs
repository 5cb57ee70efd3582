//! Wraps the generated servers, whose decoder cannot be replaced, to check each message before it is decoded
//! and to keep a large call off the async threads.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io::Read;
use std::pin::pin;
use std::task::{Context, Poll};

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use flate2::read::GzDecoder;
use futures_util::future::BoxFuture;
use tonic::Status;
use tonic::codegen::Service;
use tonic::server::NamedService;
use truenear_core::limits::BODY_BYTES_MAX;
use truenear_core::offload;
use truenear_guard::ApiError;
use truenear_guard::grpc::check_message;
use truenear_guard::rest::read_body;

use crate::error::{Error, Result};

/// A message's compression flag and its length.
const PREFIX_BYTES: usize = 5;
/// What deflate makes of one byte, at the most.
const INFLATION_MAX: usize = 1032;

#[derive(Clone)]
pub struct Checked<S>(pub S);

impl<S: NamedService> NamedService for Checked<S> {
    const NAME: &str = S::NAME;
}

impl<S> Service<Request> for Checked<S>
where
    S: Service<Request, Error = Infallible, Response: IntoResponse, Future: Send> + Clone + Send + 'static,
{
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        // A generated server is always ready.
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let mut server = self.0.clone();
        Box::pin(async move {
            let (parts, body) = request.into_parts();
            let frame = match read_body(body).await.map_err(Error::from).and_then(checked_frame) {
                Ok(frame) => frame,
                Err(error) => return Ok(Status::from(error).into_http()),
            };
            let bytes = frame.len();
            let mut call = pin!(server.call(Request::from_parts(parts, Body::from(frame))));
            poll_fn(|context| offload(bytes, || call.as_mut().poll(context)))
                .await
                .map(S::Response::into_response)
        })
    }
}

/// Checks that a body is one message, and returns it uncompressed.
fn checked_frame(body: Bytes) -> Result<Bytes> {
    let frame = match body.split_first_chunk::<PREFIX_BYTES>() {
        Some((&[flag, length @ ..], message)) if u32::from_be_bytes(length) as usize == message.len() => {
            if flag == 1 {
                offload(INFLATION_MAX * message.len(), || inflate(message))?
            } else {
                body
            }
        }
        _ => return Err(Error::malformed("the request", "expected exactly one gRPC message")),
    };
    offload(frame.len(), || check_message(None, &frame[PREFIX_BYTES..]))?;
    Ok(frame)
}

fn inflate(message: &[u8]) -> Result<Bytes> {
    let mut frame = vec![0; PREFIX_BYTES];
    let inflated = GzDecoder::new(message).take(BODY_BYTES_MAX as u64 + 1).read_to_end(&mut frame);
    let length = inflated.map_err(|error| Error::malformed("the compressed message, read as gzip", error))?;
    if length > BODY_BYTES_MAX {
        return Err(ApiError::BodyTooLarge.into());
    }
    frame[1..PREFIX_BYTES].copy_from_slice(&(length as u32).to_be_bytes());
    Ok(frame.into())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    fn framed(message: &[u8], compress: bool) -> Bytes {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        let message = if compress {
            encoder.write_all(message).unwrap();
            &encoder.finish().unwrap()
        } else {
            message
        };
        [&[u8::from(compress)][..], &(message.len() as u32).to_be_bytes(), message].concat().into()
    }

    #[test]
    fn a_compressed_message_comes_out_plain() {
        assert_eq!(checked_frame(framed(b"\x0a\x01c", true)).unwrap(), framed(b"\x0a\x01c", false));
    }

    #[test]
    fn a_flood_of_empty_entries_is_refused_undecoded_even_if_it_ends_in_rubbish() {
        let flood = [[0x12, 0].repeat(2_097_152 + 1), vec![0xFF]].concat();
        let mut nested = vec![0x2A];
        prost::encoding::encode_varint(flood.len() as u64, &mut nested);
        nested.extend(flood);
        let error = checked_frame(framed(&nested, false)).unwrap_err();
        assert!(error.to_string().ends_with("the limit is 2097152"), "{error}");
    }

    #[test]
    fn a_second_message_is_refused() {
        assert!(checked_frame(framed(b"", false)).is_ok());
        assert!(checked_frame(framed(b"", false).repeat(2).into()).is_err());
    }
}
