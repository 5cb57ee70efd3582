//! The samples of one scrape. Values are read where they are kept, so there is no registry to go stale.

use std::collections::BTreeMap;

use prometheus::TextEncoder;
use prometheus::proto::{self, Metric, MetricFamily, MetricType};
use truenear_core::Histogram;

#[derive(Default)]
pub struct Scrape(BTreeMap<&'static str, MetricFamily>);

/// Adds samples that have the same labels.
pub struct Samples<'a> {
    scrape: &'a mut Scrape,
    labels: Vec<proto::LabelPair>,
}

impl Scrape {
    pub fn labelled(&mut self, labels: &[(&str, &str)]) -> Samples<'_> {
        let pair = |&(name, value): &(&str, &str)| {
            let mut pair = proto::LabelPair::default();
            pair.set_name(name.to_owned());
            pair.set_value(value.to_owned());
            pair
        };
        Samples { scrape: self, labels: labels.iter().map(pair).collect() }
    }

    pub fn into_text(self) -> prometheus::Result<String> {
        TextEncoder.encode_to_string(&Vec::from_iter(self.0.into_values()))
    }
}

impl Samples<'_> {
    pub fn gauge(&mut self, name: &'static str, help: &str, value: f64) {
        let mut gauge = proto::Gauge::default();
        gauge.set_value(value);
        self.add(name, help, MetricType::GAUGE).set_gauge(gauge);
    }

    pub fn counter(&mut self, name: &'static str, help: &str, value: f64) {
        let mut counter = proto::Counter::default();
        counter.set_value(value);
        self.add(name, help, MetricType::COUNTER).set_counter(counter);
    }

    pub fn histogram(&mut self, name: &'static str, help: &str, values: &Histogram) {
        let bucket = |(bound, count)| {
            let mut bucket = proto::Bucket::default();
            bucket.set_upper_bound(bound);
            bucket.set_cumulative_count(count);
            bucket
        };
        let mut buckets: Vec<_> = values.buckets().map(bucket).collect();
        let mut histogram = proto::Histogram::default();
        // The encoder writes the last, infinite bucket from the count.
        histogram.set_sample_count(buckets.pop().map_or(0, |all| all.cumulative_count()));
        histogram.set_sample_sum(values.sum());
        histogram.set_bucket(buckets);
        self.add(name, help, MetricType::HISTOGRAM).set_histogram(histogram);
    }

    fn add(&mut self, name: &'static str, help: &str, kind: MetricType) -> &mut Metric {
        let family = self.scrape.0.entry(name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(name.to_owned());
            family.set_help(help.to_owned());
            family.set_field_type(kind);
            family
        });
        family.mut_metric().push_mut(Metric::from_label(self.labels.clone()))
    }
}
