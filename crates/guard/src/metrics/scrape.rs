//! Prometheus's text format. Values are read where they are kept, so there is no registry to go stale.

use std::fmt::{self, Display, Write};

use truenear_core::Histogram;

#[derive(Default)]
pub struct Page(pub String);

/// The samples of one metric, which the format wants together.
pub struct Family<'a> {
    name: &'a str,
    out: &'a mut String,
}

pub type Labels<'a> = [(&'a str, &'a str)];

impl Page {
    pub fn counter<'a>(&'a mut self, name: &'a str, help: &str) -> Family<'a> {
        self.family(name, "counter", help)
    }

    pub fn gauge<'a>(&'a mut self, name: &'a str, help: &str) -> Family<'a> {
        self.family(name, "gauge", help)
    }

    pub fn histogram<'a>(&'a mut self, name: &'a str, help: &str) -> Family<'a> {
        self.family(name, "histogram", help)
    }

    fn family<'a>(&'a mut self, name: &'a str, kind: &str, help: &str) -> Family<'a> {
        self.0 += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        Family { name, out: &mut self.0 }
    }
}

impl Family<'_> {
    /// The only sample of a metric without labels.
    pub fn only(mut self, value: impl Display) {
        self.sample(&[], value);
    }

    pub fn sample(&mut self, labels: &Labels, value: impl Display) {
        self.line("", labels, value);
    }

    pub fn spread(&mut self, labels: &Labels, histogram: &Histogram) {
        let mut count = 0;
        for (bound, within) in histogram.buckets() {
            let bound = if bound.is_finite() { bound.to_string() } else { "+Inf".to_owned() };
            self.line("_bucket", &[labels, &[("le", &bound)]].concat(), within);
            count = within;
        }
        self.line("_sum", labels, histogram.sum());
        self.line("_count", labels, count);
    }

    fn line(&mut self, suffix: &str, labels: &Labels, value: impl Display) {
        writeln!(self.out, "{}{suffix}{} {value}", self.name, Braced(labels))
            .expect("a string takes any text");
    }
}

struct Braced<'a>(&'a Labels<'a>);

impl Display for Braced<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, (name, value)) in self.0.iter().enumerate() {
            let value = value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
            write!(f, "{}{name}=\"{value}\"", if at == 0 { '{' } else { ',' })?;
        }
        f.write_str(if self.0.is_empty() { "" } else { "}" })
    }
}
