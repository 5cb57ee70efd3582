//! JSON values that may be written in several ways, read without buffering.

/// Implements `Deserialize` for a type that is written in several ways, by the kind of the JSON value.
/// Each arm names a kind, takes the value as a type of its choice, and gives the calling crate's `Result`.
#[macro_export]
#[allow(clippy::crate_in_macro_def, reason = "each front end has its own errors")]
macro_rules! by_kind {
    ($target:ty, $expecting:literal, $($kind:ident($value:ident: $from:ty) => $made:expr),* $(,)?) => {
        impl<'de> serde::Deserialize<'de> for $target {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct Kinds;

                impl<'de> serde::de::Visitor<'de> for Kinds {
                    type Value = $target;

                    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                        f.write_str($expecting)
                    }

                    $($crate::by_kind!(@$kind $value: $from => $made);)*
                }

                deserializer.deserialize_any(Kinds)
            }
        }
    };
    (@array $value:ident: $from:ty => $made:expr) => {
        fn visit_seq<A: serde::de::SeqAccess<'de>>(self, array: A) -> Result<Self::Value, A::Error> {
            let array = serde::de::value::SeqAccessDeserializer::new(array);
            let $value: $from = serde::Deserialize::deserialize(array)?;
            crate::Result::<_>::map_err($made, serde::de::Error::custom)
        }
    };
    (@object $value:ident: $from:ty => $made:expr) => {
        fn visit_map<A: serde::de::MapAccess<'de>>(self, object: A) -> Result<Self::Value, A::Error> {
            let object = serde::de::value::MapAccessDeserializer::new(object);
            let $value: $from = serde::Deserialize::deserialize(object)?;
            crate::Result::<_>::map_err($made, serde::de::Error::custom)
        }
    };
    (@$visit:ident $value:ident: $from:ty => $made:expr) => {
        fn $visit<E: serde::de::Error>(self, $value: $from) -> Result<Self::Value, E> {
            crate::Result::<_>::map_err($made, E::custom)
        }
    };
}
