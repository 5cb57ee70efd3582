//! Devices, the disk and collections.

use std::cmp::Reverse;

use truenear_core::Histogram;
use truenear_engine::table::Device;
use truenear_engine::{CollectionInfo, Engine};

use super::Facts;
use super::text::Page;

/// Only the largest collections get series of their own, since clients choose how many there are.
const COLLECTIONS_LABELLED_MAX: usize = 1000;

/// A metric's name, its help, and how to read it.
type Figure<T, V> = (&'static str, &'static str, fn(&T) -> V);

#[rustfmt::skip]
const DEVICE_GAUGES: [Figure<Device, u64>; 5] = [
    ("truenear_device_up", "1 until the device is lost.", |it| it.health().is_ok().into()),
    ("truenear_device_memory_used_bytes", "Rows, scratch space, filter columns and the row cache.", |it| it.memory().used_bytes),
    ("truenear_device_memory_row_bytes", "The part of the memory that holds rows.", |it| it.memory().row_bytes),
    ("truenear_device_memory_budget_bytes", "The most memory to use.", |it| it.memory().budget_bytes),
    ("truenear_device_queued_queries", "Queries and bags waiting or running.", |it| it.queued() as u64),
];

#[rustfmt::skip]
const DEVICE_COUNTERS: [Figure<Device, u64>; 5] = [
    ("truenear_queries_total", "Queries searched.", |it| it.stats().searches.queries),
    ("truenear_rows_rescored_total", "Rows scored in full precision.", |it| it.stats().searches.rows_rescored),
    ("truenear_direct_queries_total", "Queries with too few rows to need a scan.", |it| it.stats().searches.direct),
    ("truenear_fallback_queries_total", "Queries that took the full-precision scan.", |it| it.stats().searches.fallbacks),
    ("truenear_probed_queries_total", "Queries that read lists of an index, and not every row.", |it| it.stats().searches.probed),
];

type Spread = (&'static str, &'static str, fn(&Device) -> &Histogram);

#[rustfmt::skip]
const DEVICE_HISTOGRAMS: [Spread; 3] = [
    ("truenear_queue_wait_seconds", "Time until a request's first batch started.", |it| &it.histograms().queue_wait),
    ("truenear_batch_queries", "Queries or bags in a batch.", |it| &it.histograms().size),
    ("truenear_device_time_seconds", "A batch's time on the device.", |it| &it.histograms().device_time),
];

#[rustfmt::skip]
const COLLECTION_GAUGES: [Figure<CollectionInfo, u64>; 5] = [
    ("truenear_collection_points", "Points in a collection.", |it| it.count),
    ("truenear_collection_disk_bytes", "A collection's files.", |it| it.disk_bytes),
    ("truenear_collection_host_bytes", "A collection's tables of ids and rows.", |it| it.host_bytes),
    ("truenear_collection_ivf_bytes", "Device memory of a collection's indexes.", |it| it.indexes.iter().map(|it| it.device_bytes).sum()),
    ("truenear_collection_ivf_pending_rows", "Rows that wait to be filed in an index.", |it| it.indexes.iter().map(|it| it.pending_rows).sum()),
];

/// An engine that is starting or stopping has only its readiness to report.
pub fn write(page: &mut Page, engine: &Engine, facts: &Facts) {
    page.gauge("truenear_ready", "1 while requests can be served.").only(u8::from(engine.ready().is_ok()));
    write_devices(page, &engine.devices());
    super::tiers::write(page, &engine.devices());
    if let Ok(stats) = engine.stats() {
        page.gauge("truenear_write_queue_bytes", "Writes waiting or running.").only(stats.write_queue_bytes);
        page.gauge("truenear_filter_memory_used_bytes", "Filter columns on the host.")
            .only(stats.index_bytes);
        page.gauge("truenear_filter_memory_budget_bytes", "The limit on filter columns.")
            .only(facts.index_bytes_max);
        page.counter("truenear_filter_builds_total", "Builds of filter columns.").only(stats.index_builds);
        page.gauge("truenear_sparse_memory_used_bytes", "Sparse vectors and their indexes.")
            .only(stats.sparse_bytes);
        page.counter("truenear_ivf_queries_total", "Queries that gave `probes`.").only(stats.probing_queries);
        page.counter("truenear_ivf_repeated_queries_total", "Queries searched exactly after their lists.")
            .only(stats.repeated_queries);
    }
    if let Ok(times) = engine.commit_times() {
        let help = "Time for a group of writes to become durable and searchable.";
        page.histogram("truenear_commit_duration_seconds", help).spread(&[], times);
    }
    if let Ok(disk) = engine.disk_usage() {
        page.gauge("truenear_disk_used_bytes", "The size of the data directory.").only(disk.used_bytes);
        page.gauge("truenear_disk_full", "1 while writes are refused for lack of space.")
            .only(u8::from(disk.short));
        let free = super::host::free_bytes(&facts.data_dir).map(|free| disk.used_bytes + free);
        if let Some(budget) = disk.budget_bytes.into_iter().chain(free).min() {
            let help = "The size that the data directory may reach, by its budget or the free space.";
            page.gauge("truenear_disk_budget_bytes", help).only(budget);
        }
    }
    if let Ok(collections) = engine.collections() {
        write_collections(page, collections);
    }
}

fn write_devices(page: &mut Page, devices: &[Device]) {
    let devices: Vec<_> = devices.iter().map(|device| (device.info().id.to_string(), device)).collect();
    for (name, help, read) in DEVICE_GAUGES {
        let mut family = page.gauge(name, help);
        devices.iter().for_each(|(id, device)| family.sample(&[("device", id)], read(device)));
    }
    for (name, help, read) in DEVICE_COUNTERS {
        let mut family = page.counter(name, help);
        devices.iter().for_each(|(id, device)| family.sample(&[("device", id)], read(device)));
    }
    for (name, help, read) in DEVICE_HISTOGRAMS {
        let mut family = page.histogram(name, help);
        devices.iter().for_each(|(id, device)| family.spread(&[("device", id)], read(device)));
    }
}

fn write_collections(page: &mut Page, mut collections: Vec<CollectionInfo>) {
    let failed = collections.iter().filter(|collection| collection.error.is_some()).count();
    page.gauge("truenear_collections", "Collections.").only(collections.len());
    page.gauge("truenear_collections_failed", "Collections that cannot be served.").only(failed);
    page.gauge("truenear_points", "Points in all collections.")
        .only(collections.iter().map(|it| it.count).sum::<u64>());
    collections.sort_by_key(|collection| Reverse(collection.count));
    collections.truncate(COLLECTIONS_LABELLED_MAX);
    for (name, help, read) in COLLECTION_GAUGES {
        let mut family = page.gauge(name, help);
        collections.iter().for_each(|it| family.sample(&[("collection", &it.name)], read(it)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_largest_collections_are_labelled_and_all_are_counted() {
        let collection = |count: u64| CollectionInfo {
            name: format!("c\"{count}\\"),
            schema: Default::default(),
            count,
            sequence: 0,
            disk_bytes: 0,
            host_bytes: 0,
            placement: Vec::new(),
            indexes: Vec::new(),
            error: None,
        };
        let mut page = Page::default();
        write_collections(&mut page, (1..=1002).map(collection).collect());
        let points: Vec<_> =
            page.0.lines().filter(|line| line.starts_with("truenear_collection_points")).collect();
        assert_eq!(
            (points.len(), points[999]),
            (1000, r#"truenear_collection_points{collection="c\"3\\"} 3"#)
        );
        assert!(
            page.0.contains("\ntruenear_collections 1002\n") && page.0.contains("\ntruenear_points 502503\n")
        );
    }
}
