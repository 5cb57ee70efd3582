//! Follows the tenants of a table's points, so that a row is found even after its point has changed tenant.

use std::ops::Range;
use std::sync::Arc;

use truenear_core::{Label, PAGE_LEN, Paged, Words};
use truenear_device::Row;

use super::{Table, TableView, new_layout};
use crate::queue::{RowKey, SHARED, Tenants};

/// With more strays than this, and than one in this many rows, all the rows count as unsealed again.
const STRAYS_MAX: usize = 1 << 16;
const STRAY_PARTS: usize = 32;

impl Table {
    /// Has its rows sealed by tenant in place of cells, or with `None` no longer. Layer `i` has the code of each label's
    /// `i`-th tenant, and `keys` has each label's row. Call it before each view: only a filter that tests these very
    /// versions of the layers reads one tenant's rows alone.
    pub fn follow_tenants(&mut self, layers: Option<&Arc<[Words]>>, keys: &Paged<RowKey>) {
        let Some(layers) = layers.filter(|_| self.device.queue.backend.groups_tenants(&self.shared.field))
        else {
            if self.tenants.take().is_some() {
                self.unseal_tenants();
            }
            return;
        };
        let old = self.tenants.take().unwrap_or_default();
        let mut new = Tenants { layers: layers.clone(), keys: keys.clone(), strays: old.strays };
        let old = Tenants { layers: old.layers, ..Tenants::default() };
        let changed = match self.segments.iter().any(|segment| segment.is_by_tenant()) {
            true => changed_labels(&old.layers, layers),
            false => Vec::new(),
        };
        for stray in changed.iter().map(|&label| (old.group(label), label)) {
            if new.strays.contains(&stray) {
                Arc::make_mut(&mut new.strays).remove(&stray);
            }
        }
        self.note_strays(new, changed);
    }

    /// Call it once a run that was sorted by these layers is in place.
    pub(super) fn review_strays(&mut self, sorted_by: &[Words]) {
        let Some(mut tenants) = self.tenants.take() else { return };
        let mut labels = changed_labels(sorted_by, &tenants.layers);
        labels.extend(std::mem::take(&mut tenants.strays).iter().map(|&(_, label)| label));
        self.note_strays(tenants, labels);
    }

    /// Call it before rows come from the other table of its device.
    pub(super) fn share_strays(&mut self, other: &Self) {
        if let Some((own, other)) = self.tenants.as_mut().zip(other.tenants.as_ref()) {
            Arc::make_mut(&mut own.strays).extend(other.strays.iter());
        }
    }

    /// Takes these tenants, with the strays among `labels` added.
    fn note_strays(&mut self, mut tenants: Tenants, labels: Vec<Label>) {
        let stray = |label| {
            let (sealed_in, own) = (self.group_of(tenants.key(label)?)?, tenants.group(label));
            (sealed_in != own && sealed_in != SHARED).then_some((own, label))
        };
        let room =
            STRAYS_MAX.max(self.live_count as usize / STRAY_PARTS).saturating_sub(tenants.strays.len());
        let strays: Vec<_> = labels.into_iter().filter_map(stray).take(room + 1).collect();
        if strays.len() > room {
            tenants.strays = Arc::default();
            self.unseal_tenants();
        } else if !strays.is_empty() {
            Arc::make_mut(&mut tenants.strays).extend(strays);
        }
        self.tenants = Some(tenants);
    }

    /// The group of a live row that is sealed by tenant.
    fn group_of(&self, key: RowKey) -> Option<u32> {
        let (row, shift) = (self.live_row(self.positions.of(key)?)?, self.shared.shift);
        let segment =
            Some(&self.segments[(row >> shift) as usize]).filter(|segment| segment.is_by_tenant())?;
        Some(segment.sealed.as_ref()?.cell_of(row & ((1 << shift) - 1)))
    }

    fn unseal_tenants(&mut self) {
        self.segments.iter_mut().filter(|it| it.is_by_tenant()).for_each(|segment| segment.sealed = None);
        self.rebuild_directory();
        self.version += 1;
        self.layout = new_layout();
    }
}

/// The labels with another code in some layer. It reads only the pages that the versions do not share.
fn changed_labels(old: &[Words], new: &[Words]) -> Vec<Label> {
    let (none, blank, mut labels) = (Words::default(), [0; PAGE_LEN], Vec::new());
    for layer in 0..old.len().max(new.len()) {
        let [one, other] = [old, new].map(|layers| layers.get(layer).unwrap_or(&none));
        let (longer, shorter) =
            if one.page_count() < other.page_count() { (other, one) } else { (one, other) };
        for page in longer.pages_changed_from(shorter) {
            let [one, other] = [longer, shorter].map(|words| words.page(page).unwrap_or(&blank));
            let differing = (0..PAGE_LEN).filter(|&at| one[at] != other[at]);
            labels.extend(differing.map(|at| (page * PAGE_LEN + at) as Label));
        }
    }
    labels
}

impl TableView {
    /// The group that each of these rows of a window belongs in.
    pub(crate) fn tenant_groups(&self, tenants: &Tenants, window: Range<usize>, rows: &[Row]) -> Vec<u32> {
        let (shift, segments) = (self.table.shift, &self.segments[window.clone()]);
        let positions = *segments[0].positions().start()..=*segments[segments.len() - 1].positions().end();
        let keys = self.positions.keys_at(positions);
        let (start, mut groups) = (window.start << shift, vec![SHARED; window.len() << shift]);
        for (label, &key) in (0..).zip(tenants.keys.iter()).filter(|(_, key)| keys.contains(&key.0)) {
            let place = self.row(key).and_then(|row| (row.0 as usize).checked_sub(start));
            if let Some(group) = place.and_then(|place| groups.get_mut(place)) {
                *group = tenants.group(label);
            }
        }
        rows.iter().map(|row| groups[row.0 as usize - start]).collect()
    }

    /// From the first segment that has a stray to the last, once there are this many strays.
    pub(crate) fn straying_segments(&self, strays_min: usize) -> Option<Range<usize>> {
        let tenants = self.sealing_tenants().filter(|tenants| tenants.strays.len() >= strays_min)?;
        let rows = tenants.strays.iter().filter_map(|&(_, label)| self.row(tenants.key(label)?));
        let segments = rows.map(|row| (row.0 >> self.table.shift) as usize);
        segments.map(|at| at..at + 1).reduce(|all, one| all.start.min(one.start)..all.end.max(one.end))
    }
}
