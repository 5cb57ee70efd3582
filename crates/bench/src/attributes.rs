//! The payloads of the points, and filters that pass a known share of them.
//!
//! Each point has a `rank`, its place in a shuffle, and two keywords derived from it. So the rows that a
//! filter passes are scattered, and their number is known.

use std::ops::Range;

use rand::seq::{SliceRandom, index};
use rand::{Rng, RngExt};
use serde_json::json;

use super::generate::random;

pub const TENANT_KEY: &str = "tenant";
const TAGS: u32 = 200;
const KINDS: u32 = 10;
const SHUFFLE_STREAM: u64 = 1 << 61;

pub struct Attributes {
    ranks: Vec<u32>,
    /// How many there are, if the points have any.
    tenants: Option<u32>,
}

#[derive(Debug, Clone)]
enum Keyword {
    Tag(u32),
    AnyKind(Vec<u32>),
    ExceptTag(u32),
    /// It comes with no range.
    Tenant(u32),
}

/// A keyword condition and a range, both of which must hold.
#[derive(Debug, Clone)]
pub struct Condition {
    keyword: Keyword,
    ranks: Range<u32>,
}

impl Attributes {
    pub fn new(rows: usize, seed: u64) -> Self {
        let mut ranks: Vec<_> = (0..rows as u32).collect();
        ranks.shuffle(&mut random(seed, SHUFFLE_STREAM));
        Self { ranks, tenants: None }
    }

    pub fn with_tenants(self, tenants: Option<usize>) -> Self {
        Self { tenants: tenants.map(|count| count as u32), ..self }
    }

    /// Passes the points of a random tenant.
    pub fn tenant(&self, random: &mut impl Rng) -> Option<Condition> {
        Some(Condition {
            keyword: Keyword::Tenant(random.random_range(0..self.tenants?)),
            ranks: 0..u32::MAX,
        })
    }

    pub fn rank(&self, row: usize) -> u32 {
        self.ranks[row]
    }

    pub fn payload(&self, row: usize) -> String {
        let rank = self.ranks[row];
        let tenant =
            self.tenants.map(|count| format!(r#","{TENANT_KEY}":"u{}""#, rank % count)).unwrap_or_default();
        format!(r#"{{"tag":"t{}","kind":"k{}","rank":{rank}{tenant}}}"#, rank % TAGS, rank % KINDS)
    }

    /// A random condition that passes `share` of the rows, and at least one where there are enough.
    pub fn condition(&self, share: f64, random: &mut impl Rng) -> Condition {
        let one_tag = 1.0 / f64::from(TAGS);
        let (keyword, keyword_share, period) = if share <= one_tag / 2.0 {
            (Keyword::Tag(random.random_range(0..TAGS)), one_tag, TAGS)
        } else if share <= 0.8 {
            // The keyword and the range each do about half of the filtering.
            let count = (share.sqrt() * f64::from(KINDS)).round() as usize;
            let kinds = index::sample(random, KINDS as usize, count).iter().map(|kind| kind as u32).collect();
            (Keyword::AnyKind(kinds), count as f64 / f64::from(KINDS), KINDS)
        } else {
            (Keyword::ExceptTag(random.random_range(0..TAGS)), 1.0 - one_tag, 1)
        };
        let rows = self.ranks.len() as u32;
        let width = ((share / keyword_share * f64::from(rows)).round() as u32).max(period).min(rows);
        let start = random.random_range(0..=rows - width);
        Condition { keyword, ranks: start..start + width }
    }

    pub fn passes(&self, row: usize, condition: &Condition) -> bool {
        let rank = self.ranks[row];
        condition.ranks.contains(&rank)
            && match &condition.keyword {
                Keyword::Tag(tag) => rank % TAGS == *tag,
                Keyword::AnyKind(kinds) => kinds.contains(&(rank % KINDS)),
                Keyword::ExceptTag(tag) => rank % TAGS != *tag,
                Keyword::Tenant(tenant) => self.tenants.is_some_and(|count| rank % count == *tenant),
            }
    }
}

impl Condition {
    /// The condition in the filter language.
    pub fn json(&self) -> String {
        let keyword = match &self.keyword {
            Keyword::Tag(tag) => json!({"key": "tag", "match": {"value": format!("t{tag}")}}),
            Keyword::AnyKind(kinds) => {
                let kinds: Vec<_> = kinds.iter().map(|kind| format!("k{kind}")).collect();
                json!({"key": "kind", "match": {"any": kinds}})
            }
            Keyword::ExceptTag(tag) => json!({"key": "tag", "match": {"except": [format!("t{tag}")]}}),
            Keyword::Tenant(tenant) => {
                return json!({"must": [{"key": TENANT_KEY, "match": {"value": format!("u{tenant}")}}]})
                    .to_string();
            }
        };
        let range = json!({"key": "rank", "range": {"gte": self.ranks.start, "lt": self.ranks.end}});
        json!({"must": [keyword, range]}).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conditions_differ_and_pass_the_share_asked_for() {
        const ROWS: usize = 100_000;
        let (attributes, mut random) = (Attributes::new(ROWS, 1), random(1, 0));
        for (share, expected) in [(0.0001, 10), (0.001, 100), (0.01, 1_000), (0.5, 50_000), (0.99, 99_000)] {
            let [one, other] = [(); 2].map(|()| attributes.condition(share, &mut random));
            assert_ne!(one.json(), other.json());
            let passing = (0..ROWS).filter(|&row| attributes.passes(row, &one)).count();
            assert!(passing.abs_diff(expected) <= expected / 5_000, "{passing} rows for {share}");
        }
    }
}
