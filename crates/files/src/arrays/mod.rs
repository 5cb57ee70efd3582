//! Files of named arrays. One matrix holds the vectors, and each list that is as long is a column.

mod hdf5;
mod packed;

use std::borrow::Cow;
use std::sync::Arc;

use truenear_core::{DenseField, Matrix, Metric, Schema, Storage};

pub use self::hdf5::Hdf5;
pub use self::packed::{Npz, Tensors};
use crate::context::Context;
use crate::error::list;
use crate::layout::{Layout, VECTOR_FLAG, VECTOR_NAMES, same_name, singular};
use crate::matrix::Blocks;
use crate::record::{Record, Rows};
use crate::threads::ahead;
use crate::vector::Spelling;
use crate::{FileFault, LayoutFault};

/// The JSON of each value of a list.
type Cells = Box<dyn Iterator<Item = Result<String, FileFault>> + Send>;

pub trait Arrays {
    /// Each array's name and shape.
    fn shapes(&mut self) -> Result<Vec<(String, Vec<u64>)>, FileFault>;
    fn blocks(&mut self, name: &str, rows: u64, dimension: u64) -> Result<Blocks, FileFault>;
    fn cells(&mut self, name: &str, rows: u64) -> Result<Cells, FileFault>;

    fn metric(&self) -> Option<Metric> {
        None
    }
}

pub fn rows(mut arrays: impl Arrays, context: &Arc<Context>) -> Result<(Rows, Option<Schema>), FileFault> {
    let shapes = arrays.shapes()?;
    let (vector, shape) = choose_matrix(&shapes, context)?;
    let others = shapes.iter().filter(|(name, _)| name != vector);
    let (lists, unused): (Vec<_>, Vec<_>) = others.partition(|(_, other)| other[..] == shape[..1]);
    if !unused.is_empty() {
        let unused: Vec<_> = unused.into_iter().map(|(name, _)| name.clone()).collect();
        context.note(format!(
            "the vectors are {}, and these arrays are left out: {}",
            list(std::slice::from_ref(vector)),
            list(&unused)
        ));
    }
    let names = [vector].into_iter().chain(lists.iter().map(|(name, _)| name)).cloned().collect();
    let context = context.with(|options| options.vector_column = Some(vector.clone()));
    let layout = Layout::find(singular(names, &context), &context, false)?.checked()?;
    let used = layout.used().into_iter().skip(1);
    let mut columns = used
        .map(|at| Ok((at, arrays.cells(&lists[at - 1].0, shape[0])?)))
        .collect::<Result<Vec<_>, FileFault>>()?;
    let entries = arrays.blocks(vector, shape[0], shape[1])?.map(move |block| {
        let block = block?;
        let entry = |row| {
            let mut cells = vec![String::new(); layout.stored()];
            for (at, column) in &mut columns {
                cells[*at] = column.next().ok_or(FileFault::CutShort("an array"))??;
            }
            Ok((None, layout.row(&ArrayRecord(block.slice(row..row + 1), cells))))
        };
        (0..block.rows()).map(entry).collect()
    });
    let field = arrays.metric().map(|metric| DenseField::new(shape[1] as u32, metric, Storage::F32));
    let schema = field.map(|field| Schema { dense: [(String::new(), field)].into(), ..Schema::default() });
    Ok((Box::new(ahead(entries, 1)), schema))
}

/// The one that the option names, the only one, or the one with a usual name.
fn choose_matrix<'a>(
    shapes: &'a [(String, Vec<u64>)],
    context: &Context,
) -> Result<&'a (String, Vec<u64>), LayoutFault> {
    let (given, split) =
        (&context.options.vector_column, if context.options.are_queries { "test" } else { "train" });
    let matrices: Vec<_> = shapes.iter().filter(|(_, shape)| shape.len() == 2).collect();
    let is_usual =
        |name: &str| name == split || VECTOR_NAMES.as_flattened().iter().any(|usual| same_name(usual, name));
    let is_meant = |name: &str| {
        given.as_ref().map_or(matrices.len() == 1 || is_usual(name), |given| same_name(given, name))
    };
    let names: Vec<_> = matrices.iter().map(|(name, _)| name.clone()).collect();
    match (&matrices.iter().filter(|(name, _)| is_meant(name)).collect::<Vec<_>>()[..], given) {
        ([only], _) => Ok(only),
        (_, Some(given)) => Err(LayoutFault::missing(given, VECTOR_FLAG, &names)),
        (_, None) => Err(LayoutFault::NoMatrix(list(&names))),
    }
}

/// The vector, and the JSON of each column.
struct ArrayRecord(Matrix, Vec<String>);

impl Record for ArrayRecord {
    fn json(&self, column: usize) -> Cow<'_, str> {
        Cow::from(&self.1[column])
    }

    fn vector(&self, _: usize) -> Option<Spelling<'_>> {
        Some(Spelling::Values(self.0.to_f32()))
    }
}
