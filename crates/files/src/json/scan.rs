//! Finds the rows of a JSON file: values one after another, the items of an array, or those of an array in an object.

use std::borrow::Cow;

use serde::de::IgnoredAny;

use super::{Parser, columns};
use crate::json_text::{first, first_lenient, items};
use crate::record::Entry;
use crate::window::{Window, line_length};
use crate::{FileFault, RowFault};

/// Whether text of no known format is JSON rather than a table whose cells are in brackets.
pub fn begins_json(start: &[u8]) -> bool {
    match start.trim_ascii_start() {
        [b'{', rest @ ..] => begins(rest, b"\""),
        text => text.strip_prefix(b"[").is_some_and(|rest| begins(rest, b"{[]")),
    }
}

/// Whether one of these bytes comes first after white space.
fn begins(text: &[u8], bytes: &[u8]) -> bool {
    text.trim_ascii_start().first().is_some_and(|first| bytes.contains(first))
}

pub struct Scanner {
    window: Window,
    parser: Parser,
    /// While in an array of rows, the number of objects around it.
    array_depth: Option<usize>,
    /// Whether no value has been read yet, and whether the first wrapped its rows, as later ones then may.
    is_first: bool,
    is_wrapped: bool,
}

impl Scanner {
    pub fn new(window: Window, parser: Parser) -> Self {
        Self { window, parser, array_depth: None, is_first: true, is_wrapped: false }
    }

    pub fn next(&mut self) -> Result<Option<Entry>, FileFault> {
        while self.reach_value()? {
            let (line, in_array) = (self.window.line, self.array_depth.is_some());
            let is_first = std::mem::take(&mut self.is_first);
            let may_hold_rows = !in_array && (is_first || self.is_wrapped) && self.window.bytes()[0] == b'{';
            if may_hold_rows && self.enter_object(is_first)? {
                continue;
            }
            let Some((json, bytes)) = self.parser.value(self.window.bytes(), in_array) else {
                if in_array {
                    return Err(FileFault::Text(
                        line,
                        "begins a row that is cut short or longer than 16 MiB",
                    ));
                }
                let fault = if self.window.is_last() { RowFault::CutShort } else { RowFault::TooLong };
                self.window.skip_line()?;
                return Ok(Some((Some(line), Err(fault))));
            };
            let row = json.and_then(|json| self.parser.row(&json));
            self.window.consume(bytes)?;
            return Ok(Some((Some(line), row)));
        }
        Ok(None)
    }

    /// Moves on to the rows of the object ahead, if it wraps an array of them or holds parallel columns.
    fn enter_object(&mut self, is_first: bool) -> Result<bool, FileFault> {
        let Self { window, parser, .. } = self;
        if let Some((at, depth @ 1..)) = parser.walk(window.bytes(), 0) {
            // An object with an id is a row, whatever is wrong with it.
            let json =
                parser.value(window.bytes(), false).and_then(|(json, _)| json.ok()).unwrap_or_default();
            if items(&json).any(|(key, _)| key == Some("\"id\"")) || parser.row(&json).is_ok() {
                return Ok(false);
            }
            parser.context.note("the rows are those of the array within its object; the rest is left out");
            (self.array_depth, self.is_wrapped) = (Some(depth), true);
            window.consume(at + 1)?;
            return Ok(true);
        }
        let lines = if is_first { columns::as_lines(window, &parser.context)? } else { None };
        Ok(lines.map(|lines| *window = lines).is_some())
    }

    /// Passes over commas, comments and the brackets of arrays of rows. `false` at the end of the file.
    fn reach_value(&mut self) -> Result<bool, FileFault> {
        loop {
            self.window.skip_while(|byte| byte.is_ascii_whitespace() || byte == b',')?;
            let (text, line) = (self.window.bytes(), self.window.line);
            let bytes = match (text, self.array_depth) {
                ([], Some(_)) => return Err(FileFault::CutShort("its JSON array")),
                ([], None) => return Ok(false),
                ([b'/', b'/', ..] | [b'`', b'`', b'`', ..] | [b'#', ..], _) => line_length(text),
                // Files that were joined keep their byte-order marks.
                ([0xef, 0xbb, 0xbf, ..], _) => 3,
                ([b']', ..], Some(depth)) => {
                    self.array_depth = None;
                    match if depth == 0 { Some((1, 0)) } else { self.parser.walk(text, depth) } {
                        Some((bytes, 0)) => bytes,
                        Some(_) => return Err(FileFault::Text(line, "ends one of two arrays of rows")),
                        None => return Err(FileFault::CutShort("the object around its rows")),
                    }
                }
                // After the first line, `[]` is an empty vector among others.
                ([b'[', rest @ ..], None) if begins(rest, b"{[") || (line == 1 && begins(rest, b"]")) => {
                    self.array_depth = Some(0);
                    1
                }
                _ => return Ok(true),
            };
            self.window.consume(bytes)?;
        }
    }
}

impl Parser {
    /// Goes through objects from `depth` levels within them. Gives the offset and the depth of the first array of
    /// rows, or else the offset of their end and 0.
    fn walk(&mut self, text: &[u8], mut depth: usize) -> Option<(usize, usize)> {
        let mut at = 0;
        loop {
            let rest = text.get(at + 1..)?;
            let mut is_row = || {
                let row = self.value(rest.trim_ascii_start(), true)?.0.and_then(|json| self.row(&json));
                Some(!matches!(row, Err(RowFault::Layout(_) | RowFault::NoPath(_) | RowFault::Json(_))))
            };
            match text[at] {
                b'{' => depth += 1,
                b'}' if depth == 1 => return Some((at + 1, 0)),
                b'}' => depth -= 1,
                b'[' if begins(rest, b"{") && is_row()? => return Some((at, depth)),
                b'[' | b'"' => at += first::<IgnoredAny>(&text[at..])?.1 - 1,
                _ => {}
            }
            at += 1;
        }
    }

    /// The value with which `text` begins, and its length. `None` if it does not end there.
    fn value<'a>(&self, text: &'a [u8], in_array: bool) -> Option<(Result<Cow<'a, str>, RowFault>, usize)> {
        if !in_array && !matches!(text[0], b'{' | b'[') {
            return Some((Err(RowFault::NotARow), line_length(text)));
        }
        first_lenient(text, in_array, &self.context)
    }
}
