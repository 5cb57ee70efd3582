//! Memory tiers and the row cache.

use truenear_engine::table::{CacheStats, Device, Tier, TierStats};

use super::text::{Family, Page};

/// A metric's name, its help, and how to read it. A name that ends in `_total` is a counter's.
type Figure<T, V> = (&'static str, &'static str, fn(&T) -> V);

#[rustfmt::skip]
const BY_TIER: [Figure<TierStats, [u64; 3]>; 3] = [
    ("truenear_tier_device_bytes", "Device memory of the rows in a tier.", |it| it.device_bytes),
    ("truenear_tier_host_bytes", "Host memory of the rows in a tier.", |it| it.host_bytes),
    ("truenear_tier_moves_total", "Segments moved into a tier.", |it| it.moves),
];

#[rustfmt::skip]
const CACHE: [Figure<CacheStats, u64>; 5] = [
    ("truenear_row_cache_bytes", "Device memory of the row cache.", |it| it.bytes),
    ("truenear_row_cache_rows", "Rows in the row cache.", |it| it.rows),
    ("truenear_row_cache_hits_total", "Sampled reads of split rows that were cached.", |it| it.hits),
    ("truenear_row_cache_misses_total", "Sampled reads of split rows that were not.", |it| it.misses),
    ("truenear_row_cache_admissions_total", "Rows copied into the row cache.", |it| it.admissions),
];

fn family<'a>(page: &'a mut Page, name: &'a str, help: &str) -> Family<'a> {
    if name.ends_with("_total") { page.counter(name, help) } else { page.gauge(name, help) }
}

pub fn write(page: &mut Page, devices: &[Device]) {
    let stats: Vec<_> = devices.iter().map(|device| (device.info().id.to_string(), device.tiers())).collect();
    for (name, help, read) in BY_TIER {
        let mut family = family(page, name, help);
        for (id, stats) in &stats {
            for (tier, value) in Tier::ALL.into_iter().zip(read(stats)) {
                family.sample(&[("device", id), ("tier", tier.name())], value);
            }
        }
    }
    for (name, help, read) in CACHE {
        let mut family = family(page, name, help);
        stats.iter().for_each(|(id, stats)| family.sample(&[("device", id)], read(&stats.cache)));
    }
    // A server's cards share one budget.
    let host = devices.iter().find_map(Device::host_memory);
    page.gauge("truenear_host_memory_used_bytes", "Rows that cards have no room for.")
        .only(host.map_or(0, |host| host.used_bytes));
    page.gauge("truenear_host_memory_budget_bytes", "The limit on rows that cards have no room for.")
        .only(host.map_or(0, |host| host.budget_bytes));
}
