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
    for (direction, bytes) in [("request", &load.request_bytes), ("reply", &load.reply_bytes)] {
        let mut it = scrape.labelled(&[("direction", direction)]);
        it.gauge("truenear_body_bytes", "Large bodies that are held in memory.", bytes.load(Relaxed) as f64);
    }
    let mut it = scrape.labelled(&[]);
    it.gauge("truenear_body_budget_bytes", "The limit on bodies, in each direction.", config.bytes_max as f64);
    it.gauge("truenear_connections", "Open connections.", load.connections.load(Relaxed) as f64);
    it.gauge("truenear_connections_max", "The limit on connections.", facts.connections_max as f64);
    it.gauge("truenear_requests_in_flight", "Requests in progress.", load.requests.load(Relaxed) as f64);
    it.gauge("truenear_requests_in_flight_max", "The limit on requests in progress.", config.requests_max as f64);
}
