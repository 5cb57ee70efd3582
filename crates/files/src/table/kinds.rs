//! Whether a table's column holds numbers, truth values or text, going by its first rows.

use std::borrow::Cow;

use truenear_core::Quoted;

use super::dialect::Dialect;
use crate::error::excerpt;
use crate::record::EXACT_BELOW;
use crate::vector_text::{is_formula_error, is_missing, plain_minus};

/// What parts thousands, beside the point or comma that is not the decimal mark.
const SPACES: [char; 2] = ['\u{a0}', '\u{202f}'];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Text,
    Truth,
    Number(Style),
    /// Numbers that are to be ids, whose spelling shows whether they lost digits.
    Id(Style),
}

impl Kind {
    /// A cell as a JSON number, truth value or null. `None` if it is text, as any cell is that does not fit
    /// its column.
    pub fn literal(self, cell: &str) -> Option<Cow<'static, str>> {
        match self {
            _ if cell.is_empty() => Some("null".into()),
            Self::Text => None,
            _ if is_missing(cell.trim()) => Some("null".into()),
            Self::Truth => truth(cell).map(Cow::from),
            Self::Number(style) => shortest(style.plain(cell)?).map(Cow::from),
            Self::Id(style) => style.plain(cell).map(Cow::from),
        }
    }
}

fn truth(cell: &str) -> Option<&'static str> {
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

/// Whether `mark` may part thousands in a cell such as `1,234`, rather than decimals.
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
    /// The number with a decimal point and no marks between thousands. A leading zero or plus, and more
    /// digits than 64 bits hold, make it a code rather than a number.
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
        let is_code = !digits.bytes().all(|byte| byte.is_ascii_digit())
            || (digits.len() > 1 && digits.starts_with('0'));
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

/// What a column's cells have shown so far.
#[derive(Debug, Clone, Default)]
pub struct Tally {
    /// Cells that are neither missing nor a spreadsheet's error.
    values: usize,
    /// Words such as `NA`, which in a column of nothing else are text.
    gaps: usize,
    truths: usize,
    /// For each of [`STYLES`], the cells that it reads.
    numbers: [usize; 4],
    /// Numbers with a currency or a percent sign.
    amounts: usize,
    has_fraction: bool,
    /// For the point and the comma: whether a cell has it where it can only part decimals.
    telling: [bool; 2],
    /// Whether a cell has a mark that can only part thousands.
    grouped: bool,
    first_text: Option<String>,
}

impl Tally {
    pub fn add(&mut self, cell: &str) {
        const NUMBER_BYTES_MAX: usize = 64;
        let cell = cell.trim();
        let is_error = is_formula_error(cell) || ["inf", "-inf"].contains(&cell);
        if is_missing(cell) || is_error {
            self.gaps += usize::from(!cell.is_empty());
            return;
        }
        self.values += 1;
        self.truths += usize::from(truth(cell).is_some());
        let read = STYLES.map(|style| (cell.len() <= NUMBER_BYTES_MAX).then(|| style.plain(cell)).flatten());
        for (count, plain) in self.numbers.iter_mut().zip(&read) {
            *count += usize::from(plain.is_some());
        }
        let Some(plain) = read.iter().flatten().next() else {
            let bare = cell.trim_matches(['$', '€', '£', '¥', '%', ' ', '\u{a0}']);
            self.amounts +=
                usize::from(bare != cell && STYLES.iter().any(|style| style.plain(bare).is_some()));
            self.first_text.get_or_insert_with(|| excerpt(cell));
            return;
        };
        self.has_fraction |= plain.parse::<f64>().is_ok_and(|value| value.fract() != 0.0);
        self.grouped |= read[0].is_none() && read[1].is_none();
        for (at, mark) in ['.', ','].into_iter().enumerate().filter(|&(_, mark)| cell.contains(mark)) {
            self.telling[at] |= read[at].is_some() && !could_be_thousands(cell, mark);
        }
    }

    fn reads_all(&self, style: usize) -> bool {
        self.numbers[style] == self.values
    }

    /// `may_use_commas` and `uses_commas` are about the decimals of the whole file.
    fn style(&self, may_use_commas: bool, uses_commas: bool) -> Option<Style> {
        let allowed =
            [!uses_commas || self.telling[0], may_use_commas, self.grouped, self.grouped && may_use_commas];
        let style = (0..STYLES.len()).find(|&style| allowed[style] && self.reads_all(style));
        style.filter(|_| self.values > 0 || self.gaps == 0).map(|style| STYLES[style])
    }
}

/// Sets the kinds of the id and the payload. Gives a note for each column that only just is text.
pub fn decide(dialect: &mut Dialect, tallies: &[Tally]) -> Vec<String> {
    let Dialect { delimiter, layout, decimal_comma, kinds, .. } = dialect;
    let may_use_commas = *decimal_comma || *delimiter == b';';
    let shows_commas = |tally: &Tally| tally.telling[1] && tally.reads_all(1);
    let uses_commas = may_use_commas && (*decimal_comma || tallies.iter().any(shows_commas));
    let mut notes = Vec::new();
    for &column in layout.id.iter().chain(&layout.payload).filter(|&&column| !layout.as_text[column]) {
        let (tally, is_id) = (&tallies[column], layout.id == Some(column));
        kinds[column] = match tally.style(may_use_commas, uses_commas) {
            Some(_) if is_id && tally.has_fraction => Kind::Text,
            Some(style) if is_id => Kind::Id(style),
            Some(style) => Kind::Number(style),
            None if !is_id && tally.values > 0 && tally.truths == tally.values => Kind::Truth,
            None => Kind::Text,
        };
        let numbers = tally.numbers.into_iter().max().unwrap_or(0) + tally.amounts;
        let is_code = |text: &String| text.bytes().all(|byte| byte.is_ascii_digit());
        if kinds[column] == Kind::Text
            && numbers > 0
            && 2 * numbers >= tally.values
            && !tally.first_text.iter().any(is_code)
        {
            let reason = match &tally.first_text {
                Some(text) => format!("{} is not a number", Quoted(text)),
                None if is_id => "its numbers are not all whole".to_owned(),
                None => "its points or commas could part decimals, thousands or items".to_owned(),
            };
            notes.push(format!("column {} is kept as text, since {reason}", Quoted(&layout.names[column])));
        }
    }
    notes
}
