//! Figures, as tables or as JSON.

use std::fmt;

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::reference::Verdict;
use super::timing::Run;

/// Named figures, in the order of their columns. A figure that could not be measured is null.
#[derive(Debug, Default, Clone)]
pub struct Row(Vec<(&'static str, Value)>);

impl Row {
    pub fn with(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.0.push((name, value.into()));
        self
    }

    /// Adds the number of calls, their median and their 99th percentile.
    pub fn with_calls<T>(self, run: &Run<T>) -> Self {
        self.with("calls", run.calls())
            .with("p50_ms", run.percentile_ms(50))
            .with("p99_ms", run.percentile_ms(99))
    }
}

pub fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

/// One workload's cases, and what went wrong in them.
#[derive(Debug, Default, Serialize)]
#[serde(transparent)]
pub struct Table {
    rows: Vec<Row>,
    #[serde(skip)]
    pub failures: Vec<String>,
}

impl Table {
    /// Adds a case. It takes a verdict so that no figure is reported without a check of its answers.
    pub fn push(&mut self, row: Row, verdict: Verdict) {
        if let Some(first) = verdict.wrong.first() {
            let (case, count) = (self.rows.len() + 1, verdict.wrong.len());
            self.failures.push(format!("case {case} has {count} wrong answers, the first being: {first}"));
        }
        self.rows.push(row.with("checked", verdict.checked).with("wrong", verdict.wrong.len()));
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub setup: Row,
    #[serde(serialize_with = "as_map")]
    pub results: Vec<(String, Table)>,
    pub failures: Vec<String>,
}

fn as_map<S: Serializer>(pairs: &[(impl Serialize, impl Serialize)], out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(pairs.iter().map(|(name, value)| (name, value)))
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        as_map(&self.0, out)
    }
}

/// Fractions keep four significant digits, and at most six decimals.
fn cell(value: &Value) -> String {
    match (value, value.as_f64()) {
        (Value::Null, _) => "-".to_owned(),
        (Value::String(text), _) => text.clone(),
        (_, Some(number)) if value.is_f64() && number != 0.0 => {
            let decimals = (3.0 - number.abs().log10().floor()).clamp(0.0, 6.0) as usize;
            format!("{number:.decimals$}")
        }
        _ => value.to_string(),
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut known = self.0.iter().filter(|(_, value)| !value.is_null());
        known.try_for_each(|(name, value)| writeln!(f, "{name}: {}", cell(value)))
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(first) = self.rows.first() else { return Ok(()) };
        let mut lines = vec![String::new(); self.rows.len() + 1];
        for (at, (name, _)) in first.0.iter().enumerate() {
            let values = || self.rows.iter().map(|row| &row.0[at].1);
            if values().all(Value::is_null) {
                continue;
            }
            let cells: Vec<_> = [(*name).to_owned()].into_iter().chain(values().map(cell)).collect();
            let width = cells.iter().map(String::len).max().unwrap_or(0);
            for (line, cell) in lines.iter_mut().zip(cells) {
                line.push_str(&format!("  {cell:>width$}"));
            }
        }
        lines.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}
