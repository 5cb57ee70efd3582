//! Instants written as text.

use jiff::civil::{self, Time};
use jiff::fmt::temporal::Pieces;

/// An instant, in microseconds since 1970 began in UTC.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Datetime(pub i64);

/// The calendar repeats every 400 years, which take this long.
const CYCLE_MICROS: i64 = 146_097 * 86_400 * 1_000_000;

impl Datetime {
    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1e6
    }

    /// Reads an ISO 8601 date, with or without a time. Without an offset it is in UTC.
    pub fn parse(text: &str) -> Option<Self> {
        iso_micros(text).map(Self).or_else(|| {
            let (iso, cycles) = normalise(text)?;
            cycles.checked_mul(CYCLE_MICROS)?.checked_add(iso_micros(&iso)?).map(Self)
        })
    }
}

fn iso_micros(text: &str) -> Option<i64> {
    let pieces = Pieces::parse(text).ok()?;
    let offset = match pieces.to_numeric_offset() {
        Some(offset) => offset.seconds(),
        // A zone's name alone gives no instant without a database of zones.
        None if pieces.time_zone_annotation().is_some() => return None,
        None => 0,
    };
    let time = pieces.time().unwrap_or(Time::MIN);
    let whole = pieces.date().at(time.hour(), time.minute(), time.second(), 0);
    let seconds = whole.duration_since(civil::date(1970, 1, 1).into()).as_secs() - i64::from(offset);
    // A leap second counts as the last moment of the second before it.
    let micros = if text.contains(":60") { 999_999 } else { time.subsec_nanosecond() / 1000 };
    Some(seconds * 1_000_000 + i64::from(micros))
}

/// Rewrites what is nearly ISO 8601, such as `2024-5-1 3:04:05 UTC`, so that it is: pads numbers, drops spaces and
/// cuts a long fraction. The year is moved into the parser's range, by the number of cycles that is also returned.
fn normalise(text: &str) -> Option<(String, i64)> {
    let text = text.trim_start();
    let (year, mut rest) = split_digits(text, usize::from(text.starts_with(['+', '-'])));
    let year = year.parse::<i64>().ok().filter(|_| year.len() <= 4 || year.starts_with(['+', '-']))?;
    let mut iso = (2000 + year.rem_euclid(400)).to_string();
    let mut numbers = 0;
    while !rest.is_empty() {
        let (gap, after) = rest.split_at(rest.find(|c: char| c.is_ascii_digit()).unwrap_or(rest.len()));
        // The hour may follow the day with nothing between them.
        let length = split_digits(after, 0).0.len().min(if numbers == 1 { 2 } else { usize::MAX });
        let (digits, after) = after.split_at(length);
        let gap = gap.replace(char::is_whitespace, "").replace('−', "-").to_uppercase();
        match &*gap {
            // The date needs its hyphens, and the hour its minutes, or any few numbers would pass for a time.
            _ if (numbers < 2 && gap != "-")
                || (numbers == 2 && !digits.is_empty() && !after.contains(':')) =>
            {
                return None;
            }
            "" if numbers == 2 && !digits.is_empty() => iso.push('T'),
            ":" if numbers > 5 && digits.is_empty() => {}
            "UTC" => iso.push('Z'),
            gap => iso.push_str(gap),
        }
        match digits.len() {
            length if gap == "." || gap == "," => iso.push_str(&digits[..length.min(9)]),
            1 => iso.extend(["0", digits]),
            _ => iso.push_str(digits),
        }
        (rest, numbers) = (after, numbers + 1);
    }
    Some((iso, year.div_euclid(400) - 5))
}

/// Splits `text` where the digits from the byte `start` on end.
fn split_digits(text: &str, start: usize) -> (&str, &str) {
    text.split_at(start + text[start..].bytes().take_while(u8::is_ascii_digit).count())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_instant_gives_that_instant() {
        let three = 1_714_532_400_000_000;
        let cases = [
            (three, "2024-05-01T03:00Z|2024-05-01T03Z|2024-05-01t03:00:00z|2024-05-01 03:00|2024-05-01T03"),
            (
                three,
                "2024-05-01T04:00+01|2024-05-01T04:00+0100|2024-05-01 04:00+01:00|2024-04-30T23:30-03:30",
            ),
            (three, "20240501T030000Z|20240501T0400+0100|2024-05-01T05:00+02:00[Europe/Paris]"),
            (
                three,
                "2024-5-1 3:00|2024-05-01 03:00:00 UTC|2024-05-01 04:00:00 +0100| 2024-05-01T02:00:00−01:00",
            ),
            (
                three + 250_000,
                "2024-05-01T03:00:00,25Z|2024-05-01 03:00:00.25|2024-05-01T03:00:00.2500009999999Z",
            ),
            (1_714_521_600_000_000, "2024-05-01|20240501|2024-5-1|+002024-05-01|+2024-05-01"),
            (1_483_228_799_999_999, "2016-12-31T23:59:60Z|2016-12-31 23:59:60.5"),
            (-1, "1969-12-31T23:59:59.9999999Z"),
            (253_402_300_799_000_000, "9999-12-31T23:59:59Z"),
            (253_402_300_800_000_000, "+10000-01-01"),
            (-62_198_755_200_000_000, "-0001-01-01"),
        ];
        for (micros, texts) in cases {
            texts
                .split('|')
                .for_each(|text| assert_eq!(Datetime::parse(text), Some(Datetime(micros)), "{text}"));
        }
    }

    #[test]
    fn other_text_is_no_instant() {
        let texts = "|2024|2024-05|2024-06-31|2023-2-29|2024 05 01|2024-5-1 12|1714532400|03:00|2024-05-01T25:00|\
            2024-05-01T03:00 soon|2024-05-01T03:00[Europe/Paris]|+999999999999-01-01|é";
        texts.split('|').for_each(|text| assert_eq!(Datetime::parse(text), None, "{text}"));
    }
}
