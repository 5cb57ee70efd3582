//! Why a filter was refused.

use crate::Code;
use crate::limits::{FILTER_BYTES_MAX, NESTING_MAX};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FilterError {
    #[error("filter is not valid JSON: {0}")]
    Syntax(String),
    /// `at` is the way to the item from the top of the filter, such as `.must[0].range`.
    #[error("filter{at}: {problem}")]
    Invalid { at: String, problem: String },
    #[error("filter has {bytes} bytes; the limit is {FILTER_BYTES_MAX}")]
    TooLarge { bytes: usize },
    #[error("filter nesting is too deep; the limit is {NESTING_MAX} levels")]
    TooDeep,
    #[error("filter has too many {what}; the limit is {max}")]
    TooMany { what: &'static str, max: usize },
}

impl FilterError {
    pub fn code(&self) -> Code {
        match self {
            Self::Syntax(_) | Self::Invalid { .. } => Code::InvalidFilter,
            Self::TooDeep | Self::TooMany { .. } => Code::LimitExceeded,
            Self::TooLarge { .. } => Code::TooLarge,
        }
    }

    pub(crate) fn invalid(problem: impl Into<String>) -> Self {
        Self::Invalid { at: String::new(), problem: problem.into() }
    }

    /// Places the error inside `step`, a field or an index.
    pub(crate) fn within(mut self, step: std::fmt::Arguments) -> Self {
        if let Self::Invalid { at, .. } = &mut self {
            *at = format!("{step}{at}");
        }
        self
    }
}
