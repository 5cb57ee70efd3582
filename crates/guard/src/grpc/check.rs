//! A walk over an encoded request, for what prost lets through: fields that it would silently drop, and
//! floods of tiny entries that would decode to gigabytes.

use std::collections::HashMap;
use std::sync::LazyLock;

use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost_types::field_descriptor_proto::Type;
use prost_types::{DescriptorProto, FileDescriptorSet};
use truenear_core::RequestError;
use truenear_core::limits::{GRPC_MESSAGES_MAX, GRPC_STRINGS_MAX, QUERIES_MAX};

use crate::{ApiError, Result, decoding};

/// Strings, packed arrays and nested messages in a request whose type is not known here.
const UNTYPED_ENTRIES_MAX: usize = 2_097_152;
/// Past the depth at which prost gives up.
const DEPTH_MAX: usize = 128;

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

/// Checks an encoded message, and reserves memory to decode it. `name` is its type, if that is one of Truenear's own.
///
/// Without a type, any entry may be a message, so each is walked for as long as it reads like one. That may count a
/// little too much, and never too little.
pub fn check_message(name: Option<&str>, bytes: &[u8]) -> Result<()> {
    let mut counts = Counts::default();
    counts.walk(name, bytes, 0)?;
    decoding::reserve(bytes.len(), counts.messages, counts.strings)
}

#[derive(Default)]
struct Counts {
    messages: usize,
    searches: usize,
    strings: usize,
}

impl Counts {
    fn walk(&mut self, name: Option<&str>, mut bytes: &[u8], depth: usize) -> Result<()> {
        let known = name.map(|name| MESSAGES.get(name).ok_or(ApiError::Bug)).transpose()?;
        let malformed = |problem: String| name.map_or(Ok(()), |name| Err(ApiError::malformed(name, problem)));
        while depth < DEPTH_MAX && !bytes.is_empty() {
            let (number, value) = match next_field(&mut bytes) {
                Ok(field) => field,
                Err(problem) => return malformed(problem.to_string()),
            };
            let field = known.map(|fields| fields.iter().find(|(known, _)| *known == number));
            match (field, value) {
                (Some(None), _) => return malformed(format!("unknown field number {number}")),
                (_, None) => {}
                (Some(Some((_, None))), Some(_)) => {
                    count(&mut self.strings, "the number of strings so far", GRPC_STRINGS_MAX)?;
                }
                (Some(Some((_, inner))), Some(value)) => {
                    count(&mut self.messages, "the number of nested messages so far", GRPC_MESSAGES_MAX)?;
                    // It is the one message that holds itself, and the largest in memory.
                    if inner.as_deref() == Some("SearchRequest") {
                        count(&mut self.searches, "the number of stages in the request", 4 * QUERIES_MAX)?;
                    }
                    self.walk(inner.as_deref(), value, depth + 1)?;
                }
                (None, Some(value)) => {
                    let what = "the number of strings and nested messages so far";
                    count(&mut self.messages, what, UNTYPED_ENTRIES_MAX)?;
                    self.walk(None, value, depth + 1)?;
                }
            }
        }
        Ok(())
    }
}

fn count(counter: &mut usize, what: &'static str, limit: usize) -> Result<()> {
    *counter += 1;
    Ok(RequestError::check_limit(what, *counter, limit)?)
}

/// A field's number, and its bytes if it is a string, a packed array or a message.
type Field<'a> = (u32, Option<&'a [u8]>);

fn next_field<'a>(bytes: &mut &'a [u8]) -> Result<Field<'a>, Box<dyn std::error::Error>> {
    let (number, wire_type) = decode_key(bytes)?;
    if wire_type != WireType::LengthDelimited {
        skip_field(wire_type, number, bytes, DecodeContext::default())?;
        return Ok((number, None));
    }
    let length = usize::try_from(decode_varint(bytes)?)?;
    Ok((number, Some(bytes.split_off(..length).ok_or("it is cut short")?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_search_contains_itself() {
        fn depth(name: &str, above: usize) -> usize {
            assert!(above < 10, "{name} is recursive");
            let inner = MESSAGES[name].iter().filter_map(|(_, inner)| inner.as_deref());
            let inner = inner.filter(|&inner| (name, inner) != ("SearchRequest", "SearchRequest"));
            inner.map(|inner| depth(inner, above + 1)).max().unwrap_or(above)
        }
        assert_eq!(MESSAGES.keys().map(|name| depth(name, 1)).max(), Some(5));
    }

    #[test]
    fn an_unknown_field_is_refused_at_any_depth() {
        // `options { k: 1 }`, then with a field 15 beside `k`.
        assert!(check_message(Some("SearchBatchRequest"), &[0x1A, 2, 0x08, 1]).is_ok());
        let error = check_message(Some("SearchBatchRequest"), &[0x1A, 4, 0x08, 1, 0x78, 1]).unwrap_err();
        assert_eq!(error.to_string(), "SearchOptions: unknown field number 15");
    }

    #[test]
    fn a_length_past_the_end_is_refused() {
        let error =
            check_message(Some("SearchBatchRequest"), &[0x1A, 0xFF, 0xFF, 0xFF, 0x7F, 0x08]).unwrap_err();
        assert_eq!(error.to_string(), "SearchBatchRequest: it is cut short");
    }

    #[test]
    fn a_flood_of_empty_messages_is_refused_undecoded() {
        let error =
            check_message(Some("SearchBatchRequest"), &[0x22, 0].repeat(GRPC_MESSAGES_MAX + 1)).unwrap_err();
        assert!(error.to_string().ends_with("the limit is 1048576"), "{error}");
    }
}
