//! CSV, TSV, word2vec and other delimited text.

mod dialect;
mod inference;
mod kinds;
mod sniff;
mod split;

use std::sync::Arc;
use std::{io, iter};

use self::dialect::Dialect;
pub use self::inference::Inference;
use self::split::Splitter;
use crate::context::Context;
use crate::record::Rows;
use crate::window::Window;
use crate::{FileFault, RowFault};

type Cells = Result<Vec<String>, RowFault>;

pub struct Table {
    window: Window,
    splitter: Splitter,
    dialect: Dialect,
}

impl Table {
    /// `None` if the file is empty.
    pub fn open(mut window: Window, is_tsv: bool, context: &Arc<Context>) -> Result<Option<Self>, FileFault> {
        let Some((mut dialect, offset)) = sniff::sniff(&window, is_tsv, context)? else { return Ok(None) };
        dialect.layout = dialect.layout.checked()?;
        window.consume(offset)?;
        Ok(Some(Self::new(window, dialect)))
    }

    fn new(window: Window, dialect: Dialect) -> Self {
        let splitter = Splitter::new(dialect.delimiter, dialect.has_escapes, dialect.has_quotes);
        Self { window, splitter, dialect }
    }

    /// A second reader of a table that cannot be opened twice. `None` if it has no column that needs a type.
    pub fn fork(&mut self) -> io::Result<Option<Self>> {
        let window = (!self.dialect.typed_columns().is_empty()).then(|| self.window.fork()).transpose()?;
        Ok(window.map(|window| Self::new(window, self.dialect.clone())))
    }

    /// The next row's line, and a cell for each of the columns.
    fn next(&mut self) -> io::Result<Option<(u64, Cells)>> {
        let Self { window, splitter, dialect } = self;
        while !window.bytes().is_empty() {
            let (line, split) = (window.line, splitter.split(window.bytes(), window.is_last()));
            match split {
                Ok((_, bytes)) => window.consume(bytes)?,
                Err(_) => window.skip_line()?,
            }
            let text = |cell| String::from_utf8(cell).map_err(|_| RowFault::InvalidText);
            let is_empty = |byte: &u8| byte.is_ascii_whitespace() || *byte == dialect.delimiter;
            let cells = match split.and_then(|(cells, _)| cells.into_iter().map(text).collect::<Cells>()) {
                Ok(cells) if cells.is_empty() || dialect.is_no_row(&cells) => continue,
                Ok(cells) if dialect.is_totals(&cells) && window.bytes().iter().all(is_empty) => {
                    Err(RowFault::Totals(dialect.layout.names[0].clone()))
                }
                cells => cells.and_then(|cells| dialect.fit(cells)),
            };
            return Ok(Some((line, cells)));
        }
        Ok(None)
    }

    fn into_rows(mut self) -> Rows {
        let mut rows = 0;
        Box::new(iter::from_fn(move || {
            let Some(next) = self.next().transpose() else {
                if let Some(promised) = self.dialect.promised.filter(|&promised| promised != rows) {
                    self.dialect
                        .layout
                        .context
                        .note(format!("its first line promises {promised} rows, and it has {rows}"));
                }
                return None;
            };
            rows += 1;
            let entry = next.map(|(line, cells)| {
                (Some(line), cells.and_then(|cells| self.dialect.layout.row(&self.dialect.record(&cells))))
            });
            Some(entry.map(|entry| vec![entry]).map_err(FileFault::from))
        }))
    }
}
