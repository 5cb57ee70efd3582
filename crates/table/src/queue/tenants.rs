//! Finds the rows that a filter on the tenant key may pass, in a table whose rows are sealed by tenant.
//!
//! A row's **group** is its tenant's code when it was sealed. Nothing here is trusted to decide an answer: a search still
//! tests its filter on every row that it reads, so the ranges need only hold all the rows that pass.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use truenear_core::{Label, Paged, Predicate, Words};
use truenear_device::Span;

use super::{RowKey, RowSet, Segment};

/// The group of the rows that have several tenants. Every tenant's search reads it.
pub(crate) const SHARED: u32 = u32::MAX;
/// A filter that lists more tenants or labels than this is not worth following.
const LISTED_MAX: usize = 4096;

/// What a table knows of its points' tenants.
#[derive(Debug, Clone, Default)]
pub(crate) struct Tenants {
    /// Layer `i` has the code of each label's `i`-th tenant, or zero.
    pub layers: Arc<[Words]>,
    /// Each label's row. Rows that were appended since are either not sealed or in the shared group.
    pub keys: Paged<RowKey>,
    /// The labels whose rows are sealed in another group than their own, each after its own group.
    pub strays: Arc<BTreeSet<(u32, Label)>>,
}

impl Tenants {
    pub fn group(&self, label: Label) -> u32 {
        let mut codes = self.layers.iter().map(|layer| layer.word(label as usize));
        let first = codes.next().unwrap_or(0);
        if codes.any(|code| code != 0) { SHARED } else { first }
    }

    pub fn key(&self, label: Label) -> Option<RowKey> {
        self.keys.get(label as usize).copied().filter(|&key| key != RowKey::default())
    }
}

/// Collects ranges of a view's rows, in any order. They may overlap.
struct Finder<'a> {
    view: &'a RowSet,
    tenants: &'a Tenants,
}

impl Finder<'_> {
    /// With the rows that every search reads, these hold all the rows that pass.
    fn passing(&self, test: &Predicate) -> Option<Vec<Range<u32>>> {
        let mut found = Vec::new();
        match test {
            Predicate::Const(false) => {}
            Predicate::Range { column, min, max } => self.add_codes(column, *min..=*max, &mut found)?,
            Predicate::OneOf { column, values } if values.len() <= LISTED_MAX => {
                values.iter().try_for_each(|&code| self.add_codes(column, code..=code, &mut found))?;
            }
            Predicate::Shared(inner) => return self.passing(inner),
            Predicate::All(parts) => {
                let each = parts.iter().filter_map(|part| self.passing(part));
                return each.min_by_key(|ranges| ranges.iter().map(Range::len).sum::<usize>());
            }
            // A column names the points that have more tenants than it has layers by their labels.
            Predicate::Any(parts) => {
                for part in parts {
                    match part {
                        Predicate::Labels(labels) if labels.len() <= LISTED_MAX => {
                            found.extend(labels.iter().filter_map(|&label| self.row_of(label)));
                        }
                        _ => found.extend(self.passing(part)?),
                    }
                }
            }
            _ => return None,
        }
        Some(found)
    }

    /// `None` unless the column is the very version of a layer that the view knows.
    fn add_codes(
        &self,
        column: &Words,
        codes: RangeInclusive<u32>,
        found: &mut Vec<Range<u32>>,
    ) -> Option<()> {
        match self.tenants.layers.iter().position(|layer| layer.same_version(column))? {
            0 => self.add_groups(codes, found),
            // Only shared points have a code in a later layer.
            _ if *codes.start() > 0 => {}
            _ => return None,
        }
        Some(())
    }

    fn add_groups(&self, groups: RangeInclusive<u32>, found: &mut Vec<Range<u32>>) {
        let (&low, &high, view) = (groups.start(), groups.end(), self.view);
        let ends_before = |segment: &Segment| spans_of(segment).last().is_some_and(|span| span.cell < low);
        for run in view.runs() {
            for at in run.start + view.segments[run.clone()].partition_point(ends_before)..run.end {
                let spans = spans_of(&view.segments[at]);
                let own = &spans[spans.partition_point(|span| span.cell < low)..];
                let own = &own[..own.partition_point(|span| span.cell <= high)];
                let Some((first, last)) = own.first().zip(own.last()) else { break };
                let start = (at as u32) << view.table.shift;
                found.push(start + first.first..start + last.end);
            }
        }
        if low <= high {
            let strays = self.tenants.strays.range((low, 0)..=(high, Label::MAX));
            found.extend(strays.filter_map(|&(_, label)| self.row_of(label)));
        }
    }

    fn row_of(&self, label: Label) -> Option<Range<u32>> {
        self.view.row(self.tenants.key(label)?).map(|row| row.0..row.0 + 1)
    }
}

fn spans_of(segment: &Segment) -> &[Span] {
    segment.sealed.as_ref().map_or(&[], |sealed| &sealed.spans)
}

impl RowSet {
    /// The tenants that its rows are to be sealed by. Any cells must go first.
    pub(crate) fn sealing_tenants(&self) -> Option<&Tenants> {
        self.tenants.as_ref().filter(|_| self.partition.is_none())
    }

    /// Its segments, with those of each run that is sealed by tenant together, and every other one alone.
    fn runs(&self) -> &[Range<usize>] {
        self.runs.get_or_init(|| {
            let (mut end, runs) = (0, self.segments.chunk_by(|a, b| a.is_by_tenant() && a.run() == b.run()));
            runs.map(|run| {
                end += run.len();
                end - run.len()..end
            })
            .collect()
        })
    }

    /// Ranges that hold every row which passes the filter, if that keeps to some tenants. They may overlap.
    pub(crate) fn tenant_ranges(&self, filter: &Predicate) -> Option<Vec<Range<u32>>> {
        let finder = Finder { view: self, tenants: self.sealing_tenants()? };
        let mut found = finder.passing(filter)?;
        finder.add_groups(SHARED..=SHARED, &mut found);
        let unsealed = self.runs().iter().filter(|run| !self.segments[run.start].is_by_tenant());
        found.extend(unsealed.map(|run| self.rows_of(run.start)));
        Some(found)
    }

    pub(crate) fn rows_of(&self, segment: usize) -> Range<u32> {
        let start = (segment as u32) << self.table.shift;
        start..start + self.segments[segment].rows
    }
}
