//! Names columns, and says which one serves which condition.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use truenear_core::filter::{FieldCondition, Key, Test};
use truenear_text::{Analyzer, Pattern};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Spec {
    /// One kind of the values under a key, other than `Texts`. It serves any constant.
    Values(Kind, Key),
    Texts(Key, Analyzer),
    /// The answers to one condition. It is not kept current by writes, but catches up when a request needs it.
    Bitmap(Arc<FieldCondition>),
}

/// Its names are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Terms,
    /// Terms, with each UUID in its usual spelling.
    Uuids,
    Numbers,
    Datetimes,
    Counts,
    Texts,
    Places,
    Objects,
    Order,
    IsEmpty,
    IsNull,
    IsNotNull,
}

impl Kind {
    /// The test whose answers it holds, if it is one that has no constant.
    pub(super) fn test(self) -> Option<Test> {
        match self {
            Self::IsEmpty => Some(Test::IsEmpty),
            Self::IsNull => Some(Test::IsNull),
            Self::IsNotNull => Some(Test::IsNotNull),
            _ => None,
        }
    }
}

impl Spec {
    pub fn new(kind: Kind, key: Key, analyzer: impl FnOnce(&Key) -> Analyzer) -> Self {
        if kind == Kind::Texts { Self::Texts(key.clone(), analyzer(&key)) } else { Self::Values(kind, key) }
    }

    /// The values that `condition` tests.
    pub fn values(condition: &FieldCondition) -> Self {
        let kind = match &condition.test {
            Test::AnyOf(terms) | Test::Except(terms) if terms.reads_uuids() => Kind::Uuids,
            Test::AnyOf(_) | Test::Except(_) | Test::Prefix(_) | Test::Substring(_) => Kind::Terms,
            Test::Range(_) => Kind::Numbers,
            Test::DatetimeRange(_) => Kind::Datetimes,
            Test::ValuesCount(_) => Kind::Counts,
            Test::Text(query) => {
                let analyzer = query.pattern::<Pattern>().map(|pattern| pattern.analyzer.clone());
                return Self::Texts(condition.key.clone(), analyzer.unwrap_or_default());
            }
            Test::Geo(_) => Kind::Places,
            Test::Nested(_) => Kind::Objects,
            Test::IsEmpty => Kind::IsEmpty,
            Test::IsNull => Kind::IsNull,
            Test::IsNotNull => Kind::IsNotNull,
        };
        Self::Values(kind, condition.key.clone())
    }

    pub fn bitmap(condition: &FieldCondition) -> Self {
        Self::Bitmap(Arc::new(condition.clone()))
    }

    pub fn is_bitmap(&self) -> bool {
        self.kind().is_none()
    }

    pub fn kind(&self) -> Option<Kind> {
        match self {
            Self::Values(kind, _) => Some(*kind),
            Self::Texts(..) => Some(Kind::Texts),
            Self::Bitmap(_) => None,
        }
    }

    pub fn key(&self) -> &Key {
        match self {
            Self::Values(_, key) | Self::Texts(key, _) => key,
            Self::Bitmap(condition) => &condition.key,
        }
    }
}
