//! Finds where each row of a JSON file ends, so that a bad row does not affect the next.

use crate::window::{Window, is_line_end};
use crate::{FileFault, RowFault};

/// Whether text of no known format is JSON rather than a table whose cells are in brackets.
pub fn begins_json(start: &[u8]) -> bool {
    let mut tokens = start.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!(
        (tokens.next(), tokens.next()),
        (Some(b'{'), Some(b'"')) | (Some(b'['), Some(b'{' | b'[' | b']'))
    )
}

/// Takes values one after another, on a line each or not, and the items of arrays that hold rows.
pub struct Scanner {
    window: Window,
    in_array: bool,
    /// The length of the last row, which is consumed before the next is read.
    taken: Taken,
}

enum Taken {
    Bytes(usize),
    Line,
}

enum Extent {
    Whole(usize),
    /// The row is invalid after this many bytes.
    Broken(usize),
    Open,
}

type Found<'a> = (u64, Result<&'a [u8], RowFault>);

impl Scanner {
    pub fn new(window: Window) -> Self {
        Self { window, in_array: false, taken: Taken::Bytes(0) }
    }

    /// The next row's line and text.
    pub fn next(&mut self) -> Result<Option<Found<'_>>, FileFault> {
        match std::mem::replace(&mut self.taken, Taken::Bytes(0)) {
            Taken::Bytes(bytes) => self.window.consume(bytes),
            Taken::Line => self.window.skip_line()?,
        }
        if !self.reach_row()? {
            return Ok(None);
        }
        let line = self.window.line();
        let extent = loop {
            match extent(self.window.bytes(), self.in_array) {
                Extent::Open if self.window.widen()? => {}
                extent => break extent,
            }
        };
        let lost = |problem| Err(FileFault::Text { line, problem });
        let (taken, fault) = match extent {
            Extent::Whole(bytes) => {
                self.taken = Taken::Bytes(bytes);
                return Ok(Some((line, Ok(&self.window.bytes()[..bytes]))));
            }
            Extent::Broken(_) if self.in_array => {
                return lost("begins a row with a string that is not closed");
            }
            Extent::Open if self.in_array && self.window.is_last() => {
                return lost("begins a row that is cut short");
            }
            Extent::Open if self.in_array => {
                return lost("begins a row that is longer than the limit of 16 MiB");
            }
            Extent::Broken(bytes) => (Taken::Bytes(bytes), RowFault::CutShort),
            Extent::Open if !matches!(self.window.bytes()[0], b'{' | b'[') => {
                (Taken::Line, RowFault::NotARow)
            }
            Extent::Open if self.window.is_last() => (Taken::Line, RowFault::CutShort),
            Extent::Open => (Taken::Line, RowFault::TooLong),
        };
        self.taken = taken;
        Ok(Some((line, Err(fault))))
    }

    /// Passes over commas, comments and the brackets of arrays of rows. `false` at the end of the file.
    fn reach_row(&mut self) -> Result<bool, FileFault> {
        const MARK: &[u8] = "\u{feff}".as_bytes();
        loop {
            match self.window.skip_while(|byte| byte.is_ascii_whitespace() || byte == b',')? {
                None if self.in_array => return Err(FileFault::CutShort("its JSON array")),
                None => return Ok(false),
                Some(b'/') if self.window.starts_with(b"//")? => self.window.skip_line()?,
                Some(b'`') if self.window.starts_with(b"```")? => self.window.skip_line()?,
                Some(b'#') => self.window.skip_line()?,
                // Files that were joined keep their byte-order marks.
                Some(0xef) if self.window.starts_with(MARK)? => self.window.consume(MARK.len()),
                Some(b']') if self.in_array => self.cross_bracket(),
                Some(b'[') if !self.in_array && self.opens_rows()? => self.cross_bracket(),
                Some(_) => return Ok(true),
            }
        }
    }

    fn cross_bracket(&mut self) {
        self.window.consume(1);
        self.in_array = !self.in_array;
    }

    /// Whether the bracket ahead opens an array of rows, and not a vector.
    fn opens_rows(&mut self) -> Result<bool, FileFault> {
        loop {
            match self.window.bytes()[1..].iter().find(|byte| !byte.is_ascii_whitespace()).copied() {
                None if self.window.widen()? => {}
                // After the first line, it is an empty vector among others.
                Some(b']') => return Ok(self.window.line() == 1),
                next => return Ok(matches!(next, Some(b'{' | b'['))),
            }
        }
    }
}

fn extent(bytes: &[u8], in_array: bool) -> Extent {
    let opener = bytes[0];
    if !in_array && !matches!(opener, b'{' | b'[') {
        return bytes.iter().position(|&byte| is_line_end(byte)).map_or(Extent::Open, Extent::Whole);
    }
    let (mut depth, mut in_string, mut escaped) = (0usize, false, false);
    for (at, &byte) in bytes.iter().enumerate() {
        match byte {
            // A line that starts as this row did begins the next row, so this one is cut short.
            b'\n' | b'\r' if in_string || (!in_array && bytes.get(at + 1) == Some(&opener)) => {
                return Extent::Broken(at);
            }
            _ if escaped => escaped = false,
            b'\\' if in_string => escaped = true,
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b'{' | b'[' => depth += 1,
            b',' | b'}' | b']' if depth == 0 => return Extent::Whole(at.max(1)),
            b'}' | b']' if depth == 1 => return Extent::Whole(at + 1),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    Extent::Open
}

/// With `null` for the `NaN` and `Infinity` that Python writes, and whether there was an infinity.
pub fn without_non_finite(json: &str) -> (String, bool) {
    let (mut out, mut rest) = (String::with_capacity(json.len()), json);
    let (mut in_string, mut escaped, mut had_infinity) = (false, false, false);
    while let Some(next) = rest.chars().next() {
        let word =
            ["NaN", "Infinity", "-Infinity"].into_iter().find(|word| !in_string && rest.starts_with(word));
        had_infinity |= word.is_some_and(|word| word != "NaN");
        let taken = word.map_or(next.len_utf8(), str::len);
        out.push_str(word.map_or(&rest[..taken], |_| "null"));
        rest = &rest[taken..];
        in_string ^= next == '"' && !escaped;
        escaped = in_string && next == '\\' && !escaped;
    }
    (out, had_infinity)
}
