//! JSON payloads.

use bytes::Bytes;

/// A point's payload: the text of a JSON object, so that numbers keep every digit.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Payload(Bytes);

impl Payload {
    /// Wraps bytes that [`Payload::stored`] once gave.
    pub fn from_stored(bytes: Bytes) -> Self {
        Self(bytes)
    }

    /// The bytes to store: none for an empty payload.
    pub fn stored(&self) -> &[u8] {
        &self.0
    }

    /// The text of the object.
    pub fn json(&self) -> &[u8] {
        if self.0.is_empty() { b"{}" } else { &self.0 }
    }
}
