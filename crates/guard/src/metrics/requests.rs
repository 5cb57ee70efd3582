//! What the guard has seen.

use std::sync::atomic::Ordering::Relaxed;

use super::Facts;
use super::text::Page;
use crate::layer::Traffic;
use crate::{Guard, Refusal};

fn labels(traffic: &Traffic) -> [(&str, &str); 2] {
    [("protocol", traffic.protocol.as_str()), ("route", &traffic.label)]
}

pub fn write(page: &mut Page, guard: &Guard, facts: &Facts) {
    let routes = guard.traffic();
    let mut family = page.counter("truenear_requests_total", "Requests that have ended, however they did.");
    for route in &routes {
        family.sample(&labels(route), route.times.count() + route.failures.lock().values().sum::<u64>());
    }
    let mut family = page.counter("truenear_request_errors_total", "Requests that failed, by their status.");
    for route in &routes {
        let failures = route.failures.lock().clone();
        for (status, count) in failures {
            family.sample(&[&labels(route)[..], &[("status", &status.to_string())]].concat(), count);
        }
    }
    let help = "Time from the head of a request that succeeded until its reply was ready.";
    let mut family = page.histogram("truenear_request_duration_seconds", help);
    for route in routes.iter().filter(|route| route.times.count() > 0) {
        family.spread(&labels(route), &route.times);
    }

    let (load, config) = (guard.load(), guard.config());
    let mut family = page.counter("truenear_refusals_total", "Clients turned away at the door, by reason.");
    for (reason, count) in Refusal::KINDS.iter().zip(&load.refusals) {
        family.sample(&[("reason", reason)], count.load(Relaxed));
    }
    page.gauge("truenear_connections", "Open connections.").only(load.connections.load(Relaxed));
    page.gauge("truenear_connections_max", "The limit on connections.").only(facts.connections_max);
    page.gauge("truenear_requests_in_flight", "Requests in progress.").only(load.requests.load(Relaxed));
    page.gauge("truenear_requests_in_flight_max", "The limit on requests in progress.")
        .only(config.requests_max);
    let mut family = page.gauge("truenear_body_bytes", "Large bodies that are held in memory.");
    family.sample(&[("direction", "request")], load.request_bytes.load(Relaxed));
    family.sample(&[("direction", "reply")], load.reply_bytes.load(Relaxed));
    page.gauge("truenear_body_budget_bytes", "The limit on bodies, in each direction.")
        .only(config.bytes_max);
}
