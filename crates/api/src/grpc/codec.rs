//! Protobuf in and out: checked before it is decoded, and off the async threads when large.

use std::marker::PhantomData;

use bytes::Buf;
use prost::{Message, Name};
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use truenear_guard::grpc::check_message;

use crate::{ApiError, offload};

/// Writes `Reply` and reads `Request`. It is its own encoder and decoder.
pub struct CheckedCodec<Reply, Request>(PhantomData<fn(Reply) -> Request>);

impl<Reply, Request> Default for CheckedCodec<Reply, Request> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Reply: Message + 'static, Request: Name + Default + 'static> Codec for CheckedCodec<Reply, Request> {
    type Encode = Reply;
    type Decode = Request;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<Reply: Message, Request> Encoder for CheckedCodec<Reply, Request> {
    type Item = Reply;
    type Error = Status;

    fn encode(&mut self, reply: Reply, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        let bytes = reply.encoded_len();
        out.reserve(bytes);
        offload(bytes, move || reply.encode(out)).map_err(|_| ApiError::Bug.into())
    }
}

impl<Reply, Request: Name + Default> Decoder for CheckedCodec<Reply, Request> {
    type Item = Request;
    type Error = Status;

    fn decode(&mut self, input: &mut DecodeBuf<'_>) -> Result<Option<Request>, Status> {
        // Neither this nor decoding a `bytes` field copies, so a matrix stays where it arrived.
        let message = input.copy_to_bytes(input.remaining());
        let request = offload(message.len(), || {
            check_message(Some(Request::NAME), &message)?;
            Request::decode(message).map_err(|error| ApiError::malformed(Request::NAME, error))
        })?;
        Ok(Some(request))
    }
}
