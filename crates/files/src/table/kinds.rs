//! Whether a table's column holds numbers, booleans or text.

use std::borrow::Cow;
use std::collections::HashMap;

use truenear_core::Quoted;

use super::dialect::Dialect;
use crate::error::excerpt;
use crate::record::EXACT_BELOW;
use crate::vector_text::{is_formula_error, is_missing, plain_minus};

/// What separates thousands, beside the point or comma that is not the decimal mark.
const SPACES: [char; 2] = ['\u{a0}', '\u{202f}'];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Text,
    Boolean,
    Number(Style),
    /// Numbers that are to be ids, whose spelling shows whether they lost digits.
    Id(Style),
}

impl Kind {
    /// The index of the style of its numbers, if it has any.
    pub fn style(self) -> Option<usize> {
        let (Self::Number(style) | Self::Id(style)) = self else { return None };
        STYLES.iter().position(|&known| known == style)
    }

    /// A cell as a JSON number, boolean or null. `None` if it is text, as any cell is that does not fit
    /// its column.
    pub fn literal(self, cell: &str) -> Option<Cow<'static, str>> {
        match self {
            _ if cell.is_empty() => Some("null".into()),
            Self::Text => None,
            _ if is_missing(cell.trim()) => Some("null".into()),
            Self::Boolean => boolean(cell).map(Cow::from),
            Self::Number(style) => shortest(style.plain(cell)?).map(Cow::from),
            Self::Id(style) => style.plain(cell).map(Cow::from),
        }
    }
}

fn boolean(cell: &str) -> Option<&'static str> {
    ["true", "false"].into_iter().find(|word| word.eq_ignore_ascii_case(cell.trim()))
}

/// One spelling for each value, so that `12.0` and `1.2E+01` match what `12` does.
fn shortest(plain: String) -> Option<String> {
    if !plain.contains(['.', 'e', 'E']) {
        return Some(plain);
    }
    let value = plain.parse::<f64>().ok().filter(|value| value.is_finite())?;
    let is_whole = value.fract() == 0.0 && value.abs() < EXACT_BELOW;
    if is_whole { Some((value as i64).to_string()) } else { serde_json::to_string(&value).ok() }
}

/// Whether `mark` may separate thousands in a cell such as `1,234`, rather than decimals.
pub fn could_be_thousands(cell: &str, mark: char) -> bool {
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    cell.trim_start_matches('-').split_once(mark).is_some_and(|(whole, rest)| {
        (1..=3).contains(&whole.len())
            && !whole.starts_with('0')
            && rest.len() == 3
            && is_digits(whole)
            && is_digits(rest)
    })
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Style {
    decimal: char,
    thousands: Option<char>,
}

const POINT: Style = Style { decimal: '.', thousands: None };
const COMMA: Style = Style { decimal: ',', thousands: None };
const STYLES: [Style; 4] =
    [POINT, COMMA, Style { thousands: Some(','), ..POINT }, Style { thousands: Some('.'), ..COMMA }];

impl Style {
    /// The number with a decimal point and no marks between thousands. A leading zero or plus, more digits
    /// than 64 bits hold, or an exponent as in `12e3`, which no program writes, make it a code and not a number.
    fn plain(self, cell: &str) -> Option<String> {
        let cell = plain_minus(cell.trim());
        let (sign, unsigned) = cell.split_at(usize::from(cell.starts_with('-')));
        let (whole, rest) =
            unsigned.split_at(unsigned.find([self.decimal, 'e', 'E']).unwrap_or(unsigned.len()));
        let is_mark = |c: char| self.thousands.is_some_and(|mark| c == mark || SPACES.contains(&c));
        let groups: Vec<&str> = whole.split(is_mark).collect();
        let is_grouped_well = groups.len() == 1
            || ((1..=3).contains(&groups[0].len()) && groups[1..].iter().all(|group| group.len() == 3));
        let digits = groups.concat();
        let has_bare_exponent =
            rest.strip_prefix(['e', 'E']).is_some_and(|power| !power.starts_with(['+', '-']));
        let is_code = !digits.bytes().all(|byte| byte.is_ascii_digit())
            || (digits.len() > 1 && (digits.starts_with('0') || has_bare_exponent));
        if is_code || !is_grouped_well || rest.contains(if self.decimal == '.' { ',' } else { '.' }) {
            return None;
        }
        let plain = format!("{sign}{digits}{}", rest.replace(',', "."));
        let is_number = match rest {
            "" => plain.parse::<u64>().is_ok() || plain.parse::<i64>().is_ok(),
            _ => plain.parse::<f64>().is_ok_and(f64::is_finite),
        };
        is_number.then_some(plain)
    }
}

/// A cell as a plain number, under each of [`STYLES`].
type Readings = [Option<String>; 4];

/// What a column's cells have shown so far.
#[derive(Debug, Clone, Default)]
pub struct Tally {
    pub is_filled: bool,
    /// Cells that are neither missing nor a spreadsheet's error.
    values: usize,
    /// Words such as `NA`, which in a column of nothing else are text.
    gaps: usize,
    booleans: usize,
    /// For each of [`STYLES`], the cells that it reads.
    numbers: [usize; 4],
    /// Codes such as `007`, and numbers with a currency or a percent sign.
    near_numbers: usize,
    has_fraction: bool,
    has_point: bool,
    /// For the point and the comma: whether a cell has it where it can only be the decimal mark.
    decimal_marks: [bool; 2],
    /// Whether a cell has a mark that can only separate thousands.
    grouped: bool,
    first_text: Option<String>,
}

/// Whether a cell would lose something if it were read as a number.
fn is_code(cell: &str) -> bool {
    cell.contains(|c: char| c.is_ascii_digit()) && cell.parse::<f64>().is_ok()
}

impl Tally {
    /// Whether no later cell can make the column anything but text.
    pub fn is_text(&self) -> bool {
        self.first_text.is_some() && self.booleans < self.values
    }

    /// Whether `cell` is like those before it, and so cannot change the column's type.
    pub fn is_usual(&self, cell: &str) -> bool {
        let is_number =
            || POINT.plain(cell).is_some_and(|plain| self.has_fraction || !plain.contains(['.', 'e', 'E']));
        cell.is_empty()
            || self.is_text()
            || if self.booleans > 0 { boolean(cell).is_some() } else { self.values > 0 && is_number() }
    }

    /// Gives the cell's readings, if it is a number in a column that may still be one of numbers.
    pub fn add(&mut self, cell: &str) -> Option<Readings> {
        const NUMBER_BYTES_MAX: usize = 64;
        self.is_filled |= !cell.is_empty();
        let cell = cell.trim();
        if is_missing(cell) || is_formula_error(cell) || ["inf", "-inf"].contains(&cell) {
            self.gaps += usize::from(!cell.is_empty());
            return None;
        }
        self.values += 1;
        self.booleans += usize::from(boolean(cell).is_some());
        let may_be_number = cell.len() <= NUMBER_BYTES_MAX && cell.contains(|c: char| c.is_ascii_digit());
        let read = STYLES.map(|style| may_be_number.then(|| style.plain(cell)).flatten());
        for (count, plain) in self.numbers.iter_mut().zip(&read) {
            *count += usize::from(plain.is_some());
        }
        let Some(plain) = read.iter().flatten().next() else {
            let bare = cell.trim_matches(['$', '€', '£', '¥', '%', ' ', '\u{a0}']);
            let is_amount = bare != cell && STYLES.iter().any(|style| style.plain(bare).is_some());
            self.near_numbers += usize::from(is_amount || is_code(cell));
            self.first_text.get_or_insert_with(|| excerpt(cell));
            return None;
        };
        self.has_fraction |= plain.parse::<f64>().is_ok_and(|value| value.fract() != 0.0);
        self.has_point |= cell.contains('.');
        self.grouped |= read[0].is_none() && read[1].is_none();
        for (at, mark) in ['.', ','].into_iter().enumerate().filter(|&(_, mark)| cell.contains(mark)) {
            self.decimal_marks[at] |=
                (read[at].is_some() || read[at + 2].is_some()) && !could_be_thousands(cell, mark);
        }
        self.first_text.is_none().then_some(read)
    }

    fn reads_all(&self, style: usize) -> bool {
        self.numbers[style] == self.values
    }

    /// Whether this is a column of numbers whose decimal mark is certainly the point (0) or the comma (1).
    fn shows_decimal_mark(&self, mark: usize) -> bool {
        self.decimal_marks[mark] && (self.reads_all(mark) || self.reads_all(mark + 2))
    }

    /// The style of its numbers. Where its own cells leave that open, as `1.200` does, the rest of
    /// the file decides. `None` if they are not all numbers, or if the file is unclear too.
    fn style(&self, Marks { points, commas, may_use_commas }: Marks) -> Option<Style> {
        let [own_points, own_commas] = self.decimal_marks;
        let only_commas = may_use_commas && commas && !points;
        let allowed = [
            own_points || !self.has_point || !commas || (points && !may_use_commas),
            may_use_commas && (own_commas || !points),
            (self.grouped && !only_commas) || (may_use_commas && points && !commas),
            (self.grouped && may_use_commas) || only_commas,
        ];
        let style = (0..STYLES.len()).find(|&style| allowed[style] && self.reads_all(style));
        style.filter(|_| self.values > 0 || self.gaps == 0).map(|style| STYLES[style])
    }
}

/// The decimal marks that a whole file shows.
#[derive(Clone, Copy)]
struct Marks {
    points: bool,
    commas: bool,
    /// Otherwise `1,2` is as likely to be a list.
    may_use_commas: bool,
}

/// The kind of the id and of each column of the payload, with the reason if it is text though it looks like numbers.
pub fn decide(dialect: &Dialect, tallies: &[Tally]) -> HashMap<usize, (Kind, Option<String>)> {
    let &Dialect { delimiter, ref layout, decimal_comma, .. } = dialect;
    let [points, commas] = [0, 1].map(|mark| tallies.iter().any(|tally| tally.shows_decimal_mark(mark)));
    let marks =
        Marks { points, commas: commas || decimal_comma, may_use_commas: decimal_comma || delimiter == b';' };
    let kind_of = |column: usize| {
        let (tally, is_id) = (&tallies[column], layout.id == Some(column));
        let numbers = tally.numbers.into_iter().max().unwrap_or(0) + tally.near_numbers;
        let reason = match (tally.style(marks), &tally.first_text) {
            _ if layout.as_text[column] => return (Kind::Text, None),
            (Some(_), _) if is_id && tally.has_fraction => "its numbers are not all whole".to_owned(),
            (Some(style), _) => return (if is_id { Kind::Id(style) } else { Kind::Number(style) }, None),
            _ if !is_id && tally.values > 0 && tally.booleans == tally.values => {
                return (Kind::Boolean, None);
            }
            (_, Some(text)) if is_code(text) => {
                format!("{} would not stay as written if it were a number", Quoted(text))
            }
            (_, Some(text)) => format!("{} is not a number", Quoted(text)),
            (_, None) => "its points or commas could separate decimals, thousands or items".to_owned(),
        };
        (Kind::Text, (numbers > 0 && 2 * numbers >= tally.values).then_some(reason))
    };
    layout.id.iter().chain(&layout.payload).map(|&column| (column, kind_of(column))).collect()
}
