//! Each device's memory, searches, tiers and row cache.

use truenear_engine::table::{Device, Tier};

use super::scrape::Scrape;

#[rustfmt::skip]
pub fn write(scrape: &mut Scrape, devices: &[Device]) {
    for device in devices {
        let id = device.info().id.to_string();
        let (memory, searches, tiers) = (device.memory(), device.stats().searches, device.tiers());
        let mut it = scrape.labelled(&[("device", &id)]);
        it.gauge("truenear_device_up", "1 until the device is lost.", device.health().is_ok().into());
        it.gauge("truenear_device_memory_used_bytes", "Rows, scratch space, filter columns and the row cache.", memory.used_bytes as f64);
        it.gauge("truenear_device_memory_row_bytes", "The part of the memory that holds rows.", memory.row_bytes as f64);
        it.gauge("truenear_device_memory_budget_bytes", "The most memory to use.", memory.budget_bytes as f64);
        it.gauge("truenear_device_queued_queries", "Queries and bags waiting or running.", device.queued() as f64);

        it.counter("truenear_queries_total", "Queries searched.", searches.queries as f64);
        it.counter("truenear_rows_rescored_total", "Rows scored in full precision.", searches.rows_rescored as f64);
        it.counter("truenear_direct_queries_total", "Queries with too few rows to need a scan.", searches.direct as f64);
        it.counter("truenear_fallback_queries_total", "Queries that took the full-precision scan.", searches.fallbacks as f64);
        it.counter("truenear_probed_queries_total", "Queries that read lists of an index, and not every row.", searches.probed as f64);

        let batches = device.histograms();
        it.histogram("truenear_queue_wait_seconds", "Time until a request's first batch started.", &batches.queue_wait);
        it.histogram("truenear_batch_queries", "Queries or bags in a batch.", &batches.size);
        it.histogram("truenear_device_time_seconds", "A batch's time on the device.", &batches.device_time);

        let cache = &tiers.cache;
        it.gauge("truenear_row_cache_bytes", "Device memory of the row cache.", cache.bytes as f64);
        it.gauge("truenear_row_cache_rows", "Rows in the row cache.", cache.rows as f64);
        it.counter("truenear_row_cache_hits_total", "Sampled reads of split rows that were cached.", cache.hits as f64);
        it.counter("truenear_row_cache_misses_total", "Sampled reads of split rows that were not.", cache.misses as f64);
        it.counter("truenear_row_cache_admissions_total", "Rows copied into the row cache.", cache.admissions as f64);

        for (at, tier) in Tier::ALL.into_iter().enumerate() {
            let mut it = scrape.labelled(&[("device", &id), ("tier", tier.name())]);
            it.gauge("truenear_tier_device_bytes", "Device memory of the rows in a tier.", tiers.device_bytes[at] as f64);
            it.gauge("truenear_tier_host_bytes", "Host memory of the rows in a tier.", tiers.host_bytes[at] as f64);
            it.counter("truenear_tier_moves_total", "Segments moved into a tier.", tiers.moves[at] as f64);
        }
    }
    // A server's cards share one budget.
    let host = devices.iter().find_map(Device::host_memory);
    let (used, budget) = host.map_or((0, 0), |host| (host.used_bytes, host.budget_bytes));
    let mut it = scrape.labelled(&[]);
    it.gauge("truenear_host_memory_used_bytes", "Rows that cards have no room for.", used as f64);
    it.gauge("truenear_host_memory_budget_bytes", "The limit on rows that cards have no room for.", budget as f64);
}
