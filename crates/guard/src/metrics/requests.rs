//! What the guard has seen.

use std::sync::atomic::Ordering::Relaxed;

use super::Facts;
use super::scrape::Scrape;
use crate::{Guard, Refusal};

#[rustfmt::skip]
pub fn write(scrape: &mut Scrape, guard: &Guard, facts: &Facts) {
    for route in guard.stats() {
        let labels = [("protocol", route.protocol.as_str()), ("route", &route.label)];
        let (ended, failures) = (route.requests.load(Relaxed), route.failures.lock().clone());
        let mut it = scrape.labelled(&labels);
        it.counter("truenear_requests_total", "Requests that have ended, however they did.", ended as f64);
        if route.times.count() > 0 {
            let help = "Time from the head of a request that succeeded until its reply was ready.";
            it.histogram("truenear_request_duration_seconds", help, &route.times);
        }
        for (status, count) in failures {
            let mut it = scrape.labelled(&[labels[0], labels[1], ("status", &status.to_string())]);
            it.counter("truenear_request_errors_total", "Requests that failed, by their status.", count as f64);
        }
    }

    let (load, config) = (guard.load(), guard.config());
    for (reason, count) in Refusal::KINDS.iter().zip(&load.refusals) {
        let mut it = scrape.labelled(&[("reason", reason)]);
        it.counter("truenear_refusals_total", "Requests that the guard refused, by reason.", count.load(Relaxed) as f64);
    }
    for (direction, bytes) in [("request", &load.bodies), ("reply", &load.budgets.replies)] {
        let mut it = scrape.labelled(&[("direction", direction)]);
        it.gauge("truenear_body_bytes", "Large bodies that are held in memory.", bytes.used_bytes() as f64);
    }
    let mut it = scrape.labelled(&[]);
    it.gauge("truenear_body_budget_bytes", "The limit on bodies, in each direction.", config.bytes_max as f64);
    it.gauge("truenear_connections", "Open connections.", load.connections.load(Relaxed) as f64);
    it.gauge("truenear_connections_max", "The limit on connections.", facts.connections_max as f64);
    it.gauge("truenear_requests_in_flight", "Requests in progress.", load.requests.used_bytes() as f64);
    it.gauge("truenear_requests_in_flight_max", "The limit on requests in progress.", config.requests_max as f64);

    let (memory, turns) = (&load.budgets.work, truenear_core::work::load());
    it.gauge("truenear_work_memory_bytes", "Memory that running requests have reserved.", memory.used_bytes() as f64);
    it.gauge("truenear_work_memory_budget_bytes", "The limit on that memory.", memory.bytes_max as f64);
    it.gauge("truenear_work_running", "Long computations that have a core.", turns.running as f64);
    it.gauge("truenear_work_waiting", "Long computations that wait for a core.", turns.waiting as f64);
    it.counter("truenear_work_refused_total", "Long computations refused because too many waited.", turns.refused as f64);
}
