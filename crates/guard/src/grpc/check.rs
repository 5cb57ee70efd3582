//! A walk over an encoded request, for what prost lets through: fields that it would silently drop, and
//! floods of tiny entries that would decode to gigabytes.

use std::collections::HashMap;
use std::sync::LazyLock;

use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost_types::field_descriptor_proto::Type;
use prost_types::{DescriptorProto, FileDescriptorSet};
use truenear_core::RequestError;
use truenear_core::limits::{GRPC_MESSAGES_MAX, GRPC_STRINGS_MAX};

use crate::{ApiError, Result};

/// A message's field numbers, each with the name of its type if that is a message too.
type Fields = Vec<(u32, Option<String>)>;

/// By name within the package.
static MESSAGES: LazyLock<HashMap<String, Fields>> = LazyLock::new(|| {
    let set = FileDescriptorSet::decode(truenear_proto::DESCRIPTORS).expect("the build generated it");
    let mut messages = HashMap::new();
    for message in set.file.iter().flat_map(|file| &file.message_type) {
        describe(message.name().to_owned(), message, &mut messages);
    }
    messages
});

fn describe(name: String, message: &DescriptorProto, messages: &mut HashMap<String, Fields>) {
    for nested in &message.nested_type {
        describe(format!("{name}.{}", nested.name()), nested, messages);
    }
    let fields = message.field.iter().map(|field| {
        let inner =
            field.type_name().strip_prefix(".truenear.v1.").filter(|_| field.r#type() == Type::Message);
        (field.number() as u32, inner.map(str::to_owned))
    });
    messages.insert(name, fields.collect());
}

/// Checks an encoded message of the type `name`.
pub fn check(name: &str, bytes: &[u8]) -> Result<()> {
    Walk::default().message(name, bytes)
}

#[derive(Default)]
struct Walk {
    messages: usize,
    strings: usize,
}

impl Walk {
    /// No message of the package contains itself, so the package bounds the depth.
    fn message(&mut self, name: &str, mut bytes: &[u8]) -> Result<()> {
        let fields = MESSAGES.get(name).ok_or(ApiError::Bug)?;
        let malformed = |error: prost::DecodeError| ApiError::malformed(name, error);
        while !bytes.is_empty() {
            let (number, wire_type) = decode_key(&mut bytes).map_err(malformed)?;
            let Some((_, inner)) = fields.iter().find(|(known, _)| *known == number) else {
                return Err(ApiError::malformed(name, format_args!("unknown field number {number}")));
            };
            if wire_type != WireType::LengthDelimited {
                skip_field(wire_type, number, &mut bytes, DecodeContext::default()).map_err(malformed)?;
                continue;
            }
            let length = usize::try_from(decode_varint(&mut bytes).map_err(malformed)?).unwrap_or(usize::MAX);
            let value =
                bytes.split_off(..length).ok_or_else(|| ApiError::malformed(name, "it is cut short"))?;
            self.entry(inner.as_deref(), value)?;
        }
        Ok(())
    }

    fn entry(&mut self, message: Option<&str>, value: &[u8]) -> Result<()> {
        let Some(name) = message else {
            self.strings += 1;
            return Ok(RequestError::check_limit(
                "the number of strings so far",
                self.strings,
                GRPC_STRINGS_MAX,
            )?);
        };
        self.messages += 1;
        RequestError::check_limit("the number of nested messages so far", self.messages, GRPC_MESSAGES_MAX)?;
        self.message(name, value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_message_contains_itself() {
        fn depth(name: &str, above: usize) -> usize {
            assert!(above < 10, "{name} is recursive");
            let inner = MESSAGES[name].iter().filter_map(|(_, inner)| inner.as_deref());
            inner.map(|inner| depth(inner, above + 1)).max().unwrap_or(above)
        }
        assert_eq!(MESSAGES.keys().map(|name| depth(name, 1)).max(), Some(4));
    }

    #[test]
    fn an_unknown_field_is_refused_at_any_depth() {
        // `options { k: 1 }`, then with a field 15 beside `k`.
        assert!(check("SearchBatchRequest", &[0x1A, 2, 0x08, 1]).is_ok());
        let error = check("SearchBatchRequest", &[0x1A, 4, 0x08, 1, 0x78, 1]).unwrap_err();
        assert_eq!(error.to_string(), "SearchOptions: unknown field number 15");
    }

    #[test]
    fn a_length_past_the_end_is_refused() {
        let error = check("SearchBatchRequest", &[0x1A, 0xFF, 0xFF, 0xFF, 0x7F, 0x08]).unwrap_err();
        assert_eq!(error.to_string(), "SearchBatchRequest: it is cut short");
    }

    #[test]
    fn a_flood_of_empty_messages_is_refused_undecoded() {
        let error = check("SearchBatchRequest", &[0x22, 0].repeat(GRPC_MESSAGES_MAX + 1)).unwrap_err();
        assert!(error.to_string().ends_with("the limit is 1048576"), "{error}");
    }
}
