//! How many rows each of some new points takes.

use std::borrow::Cow;
use std::ops::Range;

use truenear_core::{DenseField, Label};
use truenear_device::{Result, require};

#[derive(Debug, Clone)]
pub(crate) enum Lengths<'a> {
    /// This many points of one row.
    Ones(usize),
    Each(Cow<'a, [u32]>),
}

impl<'a> Lengths<'a> {
    pub fn new(field: &DenseField, lengths: impl Into<Cow<'a, [u32]>>) -> Result<Self> {
        let (lengths, allowed) = (lengths.into(), 1..=field.vectors_max() as u32);
        require(
            lengths.iter().all(|length| allowed.contains(length)),
            "a point has too many vectors, or none",
        )?;
        Ok(if field.multi { Self::Each(lengths) } else { Self::Ones(lengths.len()) })
    }

    /// Takes a label for each row. In a field of multivectors, adjacent rows with one label are one point.
    pub fn of_runs(field: &DenseField, labels: &[Label]) -> Result<Self> {
        if !field.multi {
            return Ok(Self::Ones(labels.len()));
        }
        Self::new(field, labels.chunk_by(Label::eq).map(|run| run.len() as u32).collect::<Vec<_>>())
    }

    pub fn points(&self) -> usize {
        match self {
            Self::Ones(points) => *points,
            Self::Each(lengths) => lengths.len(),
        }
    }

    pub fn rows(&self) -> usize {
        match self {
            Self::Ones(points) => *points,
            Self::Each(lengths) => lengths.iter().map(|&length| length as usize).sum(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        (0..self.points()).map(move |at| if let Self::Each(lengths) = self { lengths[at] } else { 1 })
    }

    pub fn slice(&self, points: Range<usize>) -> Lengths<'_> {
        match self {
            Self::Ones(_) => Lengths::Ones(points.len()),
            Self::Each(lengths) => Lengths::Each(lengths[points].into()),
        }
    }

    /// As many points from number `first` on as have room in `rows`.
    pub fn fitting(&self, first: usize, mut rows: usize) -> Lengths<'_> {
        let count = match self {
            Self::Ones(points) => rows.min(points - first),
            Self::Each(lengths) => {
                let fits =
                    |&&length: &&u32| rows.checked_sub(length as usize).map(|left| rows = left).is_some();
                lengths[first..].iter().take_while(fits).count()
            }
        };
        self.slice(first..first + count)
    }

    /// These points, and then the others.
    pub fn joined(&self, others: &Lengths) -> Lengths<'static> {
        match (self, others) {
            (Self::Ones(own), Lengths::Ones(more)) => Lengths::Ones(own + more),
            _ => Lengths::Each(self.iter().chain(others.iter()).collect()),
        }
    }
}
