//! Writes, filters, the disk and collections.

use std::cmp::Reverse;

use truenear_engine::{CollectionInfo, Engine, ShardInfo};

use super::Facts;
use super::scrape::Scrape;

/// Only the largest collections get series of their own, since clients choose how many there are.
const COLLECTIONS_LABELLED_MAX: usize = 1000;

/// An engine that is starting or stopping has only its readiness to report.
#[rustfmt::skip]
pub fn write(scrape: &mut Scrape, engine: &Engine, facts: &Facts) {
    let mut it = scrape.labelled(&[]);
    it.gauge("truenear_ready", "1 while requests can be served.", engine.ready().is_ok().into());
    if let Ok(stats) = engine.stats() {
        it.gauge("truenear_write_queue_bytes", "Writes waiting or running.", stats.write_queue_bytes as f64);
        it.gauge("truenear_filter_memory_used_bytes", "Filter columns on the host.", stats.filter_bytes as f64);
        it.gauge("truenear_filter_memory_budget_bytes", "The limit on filter columns.", facts.filter_bytes_max as f64);
        it.counter("truenear_filter_builds_total", "Builds of filter columns.", stats.filter_builds as f64);
        it.gauge("truenear_sparse_memory_used_bytes", "Sparse vectors and their indexes.", stats.sparse_bytes as f64);
        it.gauge("truenear_garbage_age_seconds", "Age of the oldest deleted data that may still be on disk.", stats.garbage_age.as_secs_f64());
        it.gauge("truenear_erase_after_seconds", "The age by which deleted data should be erased.", stats.erase_after.as_secs_f64());
        it.counter("truenear_ivf_queries_total", "Queries that gave `probes`.", stats.probing_queries as f64);
        it.counter("truenear_ivf_repeated_queries_total", "Queries searched exactly after their cells.", stats.repeated_queries as f64);
        it.counter("truenear_recall_queries_total", "Queries whose `recall` permitted an approximate answer.", stats.recall_queries as f64);
    }
    if let Ok(times) = engine.commit_times() {
        it.histogram("truenear_commit_duration_seconds", "Time for a group of writes to become durable and searchable.", times);
    }
    if let Ok(disk) = engine.disk_usage() {
        it.gauge("truenear_disk_used_bytes", "The size of the data directory.", disk.used_bytes as f64);
        it.gauge("truenear_disk_full", "1 while writes are refused for lack of space.", disk.short.into());
        let free = super::host::free_bytes(&facts.data_dir).map(|free| disk.used_bytes + free);
        if let Some(budget) = disk.budget_bytes.into_iter().chain(free).min() {
            let help = "The size that the data directory may reach, by its budget or the free space.";
            it.gauge("truenear_disk_budget_bytes", help, budget as f64);
        }
    }
    if let Ok(collections) = engine.collections() {
        write_collections(scrape, collections, engine.address().unwrap_or_default());
    }
}

/// Those that get series of their own.
pub(super) fn largest(mut collections: Vec<CollectionInfo>) -> impl Iterator<Item = CollectionInfo> {
    collections.sort_by_key(|collection| Reverse(collection.count));
    collections.into_iter().take(COLLECTIONS_LABELLED_MAX)
}

#[rustfmt::skip]
fn write_collections(scrape: &mut Scrape, collections: Vec<CollectionInfo>, address: Option<&str>) {
    let failed = collections.iter().filter(|collection| collection.error.is_some()).count();
    let mut it = scrape.labelled(&[]);
    it.gauge("truenear_collections", "Collections.", collections.len() as f64);
    it.gauge("truenear_collections_failed", "Collections that cannot be served.", failed as f64);
    it.gauge("truenear_points", "Points in all collections.", collections.iter().map(|info| info.count).sum::<u64>() as f64);
    for info in largest(collections) {
        let mut it = scrape.labelled(&[("collection", &info.name)]);
        it.gauge("truenear_collection_points", "Points in a collection.", info.count as f64);
        it.gauge("truenear_collection_disk_bytes", "A collection's files.", info.disk_bytes as f64);
        it.gauge("truenear_collection_host_bytes", "A collection's tables of ids and rows.", info.host_bytes as f64);
        let bytes: u64 = info.indexes.iter().map(|index| index.device_bytes).sum();
        it.gauge("truenear_collection_ivf_bytes", "Device memory of a collection's indexes.", bytes as f64);
        let rows: u64 = info.indexes.iter().map(|index| index.pending_rows).sum();
        it.gauge("truenear_collection_ivf_pending_rows", "Rows that are in no list of an index yet.", rows as f64);
        if !info.shards.is_empty() {
            let count = |counted: &dyn Fn(&ShardInfo) -> usize| info.shards.iter().map(counted).sum::<usize>() as f64;
            let is_here = |node: &&String| Some(node.as_str()) == address;
            it.gauge("truenear_collection_shards", "A collection's shards.", count(&|_| 1));
            it.gauge("truenear_collection_shards_held", "Those that this node holds.", count(&|shard| shard.loaded.iter().filter(is_here).count()));
            it.gauge("truenear_collection_shards_unavailable", "Those that no node in touch holds.", count(&|shard| shard.loaded.is_empty().into()));
            let missing = |shard: &ShardInfo| shard.nodes.iter().filter(|node| !shard.loaded.contains(node)).count();
            it.gauge("truenear_collection_shard_copies_missing", "Copies whose nodes have yet to load them, or do not answer.", count(&missing));
        }
        for cells in &info.cells {
            let mut it = scrape.labelled(&[("collection", &info.name), ("field", &cells.field)]);
            it.gauge("truenear_field_cells", "The cells that a field's rows are sealed in.", cells.cells.into());
            it.gauge("truenear_field_pending_rows", "Rows that are in no cell yet.", cells.pending_rows as f64);
            it.counter("truenear_field_recall_checks_total", "Queries with a `recall` that were checked against the exact search.", cells.measured.checked as f64);
            if let Some(recall) = cells.measured.recall {
                it.gauge("truenear_field_measured_recall", "The mean recall of the latest checked queries.", recall.into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_largest_collections_are_labelled_and_all_are_counted() {
        let collection =
            |count: u64| CollectionInfo { name: format!("c\"{count}\\"), count, ..CollectionInfo::default() };
        let mut scrape = Scrape::default();
        write_collections(&mut scrape, (1..=1002).map(collection).collect(), None);
        let text = scrape.into_text().unwrap();
        let points: Vec<_> =
            text.lines().filter(|line| line.starts_with("truenear_collection_points")).collect();
        assert_eq!(
            (points.len(), points[999]),
            (1000, r#"truenear_collection_points{collection="c\"3\\"} 3"#)
        );
        assert!(
            text.contains("\ntruenear_collections 1002\n") && text.contains("\ntruenear_points 502503\n")
        );
    }
}
