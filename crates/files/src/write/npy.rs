//! One field's vectors as an `.npy` matrix, in the type that they are stored in.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use truenear_core::npy::{WRITTEN_HEADER_BYTES, write_header};
use truenear_core::{DenseField, Points, Storage};

use super::PointWriter;

pub struct NpyPoints {
    file: File,
    name: String,
    field: DenseField,
    rows: usize,
}

impl NpyPoints {
    pub fn new(mut file: File, name: &str, field: DenseField) -> io::Result<Self> {
        file.write_all(&[0; WRITTEN_HEADER_BYTES])?;
        Ok(Self { file, name: name.to_owned(), field, rows: 0 })
    }
}

impl PointWriter for NpyPoints {
    fn write(&mut self, points: &Points) -> io::Result<usize> {
        let Some(vectors) = points.vectors.iter().find(|vectors| vectors.field == self.name) else {
            return Ok(0);
        };
        if (vectors.matrix.dimension(), vectors.matrix.storage())
            != (self.field.dimension, self.field.storage)
        {
            return Err(super::replaced());
        }
        self.file.write_all(vectors.matrix.bytes())?;
        self.rows += vectors.matrix.rows();
        Ok(vectors.matrix.rows())
    }

    fn finish(&mut self) -> io::Result<()> {
        let descr = match self.field.storage {
            Storage::F32 => "'<f4'",
            Storage::F16 => "'<f2'",
        };
        self.file.write_all_at(&write_header(descr, &format!("({}, {})", self.rows, self.field.dimension)), 0)
    }
}
