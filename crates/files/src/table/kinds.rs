//! Whether a table's column holds numbers, booleans or text.

use std::borrow::Cow;

use truenear_core::Quoted;

use crate::error::excerpt;
use crate::json_text::to_json;
use crate::numbers::{is_formula_error, is_missing, plain_minus};
use crate::record::EXACT_BELOW;

/// The decimal marks, which arrays here are indexed by. Under each, the other one separates thousands.
const MARKS: [char; 2] = ['.', ','];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Text,
    Boolean,
    /// With their decimal mark. Ids keep their spelling, which shows whether they lost digits.
    Number {
        mark: usize,
        is_id: bool,
    },
}

impl Kind {
    /// A cell as a JSON number, boolean or null. `None` if it is text.
    pub fn literal(self, cell: &str) -> Option<Cow<'static, str>> {
        match self {
            _ if cell.is_empty() => Some("null".into()),
            Self::Text => None,
            _ if is_missing(cell.trim()) => Some("null".into()),
            Self::Boolean => boolean(cell).map(|truth| truth.to_string().into()),
            Self::Number { mark, is_id } => {
                plain(cell, mark).map(|it| if is_id { it } else { shortest(&it) }.into())
            }
        }
    }
}

fn boolean(cell: &str) -> Option<bool> {
    match cell.trim() {
        // PostgreSQL's.
        letter @ ("t" | "f") => Some(letter == "t"),
        word => ["false", "true"].iter().position(|known| known.eq_ignore_ascii_case(word)).map(|at| at == 1),
    }
}

/// One spelling for each value, so that `12.0` and `1.2E+01` match what `12` does.
fn shortest(plain: &str) -> String {
    match plain.parse::<f64>().ok().filter(|_| plain.contains(['.', 'e', 'E'])) {
        Some(value) if value.fract() == 0.0 && value.abs() < EXACT_BELOW => (value as i64).to_string(),
        value => value.map_or_else(|| plain.to_owned(), to_json),
    }
}

/// Whether `mark` may separate thousands in a cell such as `1,234`, rather than decimals.
pub fn could_be_thousands(cell: &str, mark: char) -> bool {
    cell.contains(mark)
        && MARKS.iter().all(|&other| other == mark || !cell.contains(other))
        && plain(cell, usize::from(mark == '.')).is_some()
}

/// The number with a decimal point and no marks between thousands. A leading zero or plus, more digits than 64 bits
/// hold, or an exponent as in `12e3`, which no program writes, make it a code and not a number.
fn plain(cell: &str, mark: usize) -> Option<String> {
    let (cell, thousands) = (plain_minus(cell.trim()), MARKS[1 - mark]);
    let (sign, unsigned) = cell.split_at(usize::from(cell.starts_with('-')));
    let (whole, rest) = unsigned.split_at(unsigned.find([MARKS[mark], 'e', 'E']).unwrap_or(unsigned.len()));
    let groups: Vec<&str> = whole.split([thousands, '\u{a0}', '\u{202f}']).collect();
    let are_thousands = (1..=3).contains(&groups[0].len()) && groups[1..].iter().all(|it| it.len() == 3);
    let is_grouped_well = groups.len() == 1 || (are_thousands && !rest.contains(['e', 'E']));
    let digits = groups.concat();
    let has_bare_exponent = rest.strip_prefix(['e', 'E']).is_some_and(|power| !power.starts_with(['+', '-']));
    let is_code = !digits.bytes().all(|byte| byte.is_ascii_digit())
        || (digits.len() > 1 && (digits.starts_with('0') || has_bare_exponent));
    let plain = format!("{sign}{digits}{}", rest.replace(',', "."));
    let is_number = match rest {
        "" => plain.parse::<u64>().is_ok() || plain.parse::<i64>().is_ok(),
        _ => plain.parse::<f64>().is_ok_and(f64::is_finite),
    };
    (is_number && is_grouped_well && !is_code && !rest.contains(thousands)).then_some(plain)
}

/// What a column's cells have shown so far.
#[derive(Clone, Default)]
pub struct Tally {
    /// Cells that are not empty, and those of them that are neither a word such as `NA` nor a spreadsheet's error.
    pub filled: usize,
    values: usize,
    booleans: usize,
    pub has_letter_booleans: bool,
    /// The cells that are numbers under each mark.
    numbers: [usize; 2],
    /// Those that are numbers under either, codes such as `007`, or amounts with a currency or a percent sign.
    near_numbers: usize,
    has_mark: [bool; 2],
    has_fraction: [bool; 2],
    first_text: Option<String>,
}

impl Tally {
    /// Whether no later cell can make the column anything but text.
    pub fn is_text(&self) -> bool {
        self.first_text.is_some() && self.booleans < self.values
    }

    /// Whether `cell` is like those before it, and so cannot change the column's type.
    pub fn is_usual(&self, cell: &str) -> bool {
        let is_number = || {
            plain(cell, 0)
                .is_some_and(|plain| self.has_fraction[0] || plain == cell && !cell.contains(['.', 'e', 'E']))
        };
        cell.is_empty()
            || self.is_text()
            || if self.booleans > 0 { boolean(cell).is_some() } else { self.values > 0 && is_number() }
    }

    /// Gives the cell as a plain number under each mark, while the column may still be one of numbers.
    pub fn add(&mut self, cell: &str) -> [Option<String>; 2] {
        const NUMBER_BYTES_MAX: usize = 64;
        self.filled += usize::from(!cell.is_empty());
        let cell = cell.trim();
        if is_missing(cell) || is_formula_error(cell) || ["inf", "-inf"].contains(&cell) {
            return [None, None];
        }
        self.values += 1;
        self.booleans += usize::from(boolean(cell).is_some());
        self.has_letter_booleans |= ["t", "f"].contains(&cell);
        let read =
            |cell: &str| [0, 1].map(|mark| (cell.len() <= NUMBER_BYTES_MAX).then(|| plain(cell, mark))?);
        let readings = read(cell);
        for (mark, plain) in readings.iter().enumerate() {
            self.numbers[mark] += usize::from(plain.is_some());
            self.has_mark[mark] |= cell.contains(MARKS[mark]);
            self.has_fraction[mark] |= plain.as_ref().is_some_and(|plain| shortest(plain).contains('.'));
        }
        let is_number = readings != [None, None];
        let is_amount = || read(cell.trim_matches(['$', '€', '£', '¥', '%', ' ', '\u{a0}'])) != [None, None];
        self.near_numbers += usize::from(is_number || is_code(cell) || is_amount());
        if !is_number {
            self.first_text.get_or_insert_with(|| excerpt(cell));
        }
        if self.first_text.is_none() { readings } else { [None, None] }
    }

    /// Whether this is a column of numbers whose decimal mark is certainly this one.
    pub fn shows(&self, mark: usize) -> bool {
        self.has_mark[mark] && self.numbers[mark] == self.values && self.numbers[1 - mark] < self.values
    }

    /// Its kind, with the reason if that is text although it looks like numbers. Where its own cells leave the
    /// decimal mark open, as `1.200` does, the marks that the whole file `shows` decide. Unless `may_use_commas`,
    /// `1,2` is as likely to be a list.
    pub fn kind(&self, is_id: bool, shows: [bool; 2], may_use_commas: bool) -> (Kind, Option<String>) {
        let mark = match (self.numbers.map(|count| count == self.values), shows) {
            _ if self.values == 0 && self.filled > 0 => None,
            ([false, false], _) => None,
            ([true, false], _) => Some(0),
            ([false, true], _) => may_use_commas.then_some(1),
            _ if self.has_mark == [false; 2] => Some(0),
            (_, [points, commas]) if !may_use_commas => {
                (!self.has_mark[1] && (points || !commas)).then_some(0)
            }
            (_, [true, true]) => None,
            (_, [false, false]) => (self.has_mark != [true; 2]).then_some(usize::from(self.has_mark[1])),
            (_, [_, commas]) => Some(usize::from(commas)),
        };
        let reason = match (mark, &self.first_text) {
            (Some(mark), _) if is_id && self.has_fraction[mark] => "its numbers are not all whole".to_owned(),
            (Some(mark), _) => return (Kind::Number { mark, is_id }, None),
            _ if !is_id && self.values > 0 && self.booleans == self.values => return (Kind::Boolean, None),
            (_, Some(text)) if is_code(text) => {
                format!("{} would not stay as written if it were a number", Quoted(text))
            }
            (_, Some(text)) => format!("{} is not a number", Quoted(text)),
            (_, None) => "its points or commas could separate decimals, thousands or items".to_owned(),
        };
        (Kind::Text, (self.near_numbers > 0 && 2 * self.near_numbers >= self.values).then_some(reason))
    }
}

/// Whether a cell would lose something if it were read as a number.
fn is_code(cell: &str) -> bool {
    cell.contains(|c: char| c.is_ascii_digit()) && cell.parse::<f64>().is_ok()
}
