//! Instants written as text.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};

/// An instant, in microseconds since 1970 began in UTC.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Datetime(pub i64);

const WITH_ZONE: [&str; 2] = ["%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%d %H:%M:%S%.f%#z"];
const WITHOUT_ZONE: [&str; 4] =
    ["%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M"];

impl Datetime {
    /// Reads RFC 3339, or a shorter form without the zone (UTC), the seconds or the time.
    pub fn parse(text: &str) -> Option<Self> {
        let in_utc = DateTime::parse_from_rfc3339(text)
            .or_else(|_| text.parse())
            .ok()
            .or_else(|| WITH_ZONE.iter().find_map(|form| DateTime::parse_from_str(text, form).ok()))
            .map(|instant| instant.naive_utc())
            .or_else(|| WITHOUT_ZONE.iter().find_map(|form| NaiveDateTime::parse_from_str(text, form).ok()))
            .or_else(|| Some(NaiveDate::parse_from_str(text, "%Y-%m-%d").ok()?.and_time(NaiveTime::MIN)))?;
        // A leap second counts as the last moment of the second before it.
        let instant = in_utc.and_utc();
        Some(Self(
            instant.timestamp() * 1_000_000 + i64::from(instant.timestamp_subsec_micros().min(999_999)),
        ))
    }
}
