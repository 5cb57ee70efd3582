//! `.npz` and safetensors, whose arrays are packed little-endian values after a header.

use std::io::{BufReader, Read};

use safetensors::tensor::{Metadata, TensorInfo};
use zip::ZipArchive;

use super::{Arrays, Cells};
use crate::FileFault;
use crate::json_text::to_json;
use crate::matrix::{self, Blocks};
use crate::source::{Seekable, Source, Stream, read_up_to};

pub struct Npz(ZipArchive<Seekable>);

impl Npz {
    pub fn open(source: Source) -> Result<Self, FileFault> {
        let archive = ZipArchive::new(source.into_seekable()?).map_err(FileFault::damaged)?;
        if !archive.file_names_raw().all(|name| name.ends_with(b".npy")) {
            let kind = "a zip archive other than .npz, as .xlsx and .pt files are";
            return Err(FileFault::Unsupported {
                kind,
                advice: "unpack it, or save it as .npy, Parquet or CSV",
            });
        }
        Ok(Self(archive))
    }

    fn member(&mut self, name: &str) -> Result<impl Read, FileFault> {
        self.0.by_name(&format!("{name}.npy")).map_err(FileFault::damaged)
    }
}

/// Reads an `.npy` header of any type and shape, and gives those two.
fn read_header(member: &mut impl Read) -> Result<(String, Vec<u64>), FileFault> {
    let length_bytes = if read_up_to(member, 8)?.get(6) == Some(&1) { 2 } else { 4 };
    let length = little_endian(&read_up_to(member, length_bytes)?).min(1 << 16);
    let text = String::from_utf8_lossy(&read_up_to(member, length as usize)?).into_owned();
    let between = |open, close| Some(text.split_once(open)?.1.split_once(close)?.0);
    let sizes = between("'shape': (", ')').ok_or(FileFault::CutShort("an array's header"))?;
    let shape = sizes.split(',').filter_map(|size| size.trim().parse().ok()).collect();
    Ok((between("'descr': '", '\'').unwrap_or("structured").to_owned(), shape))
}

impl Arrays for Npz {
    fn shapes(&mut self) -> Result<Vec<(String, Vec<u64>)>, FileFault> {
        let names =
            self.0.file_names().flatten().filter_map(|name| Some(name.strip_suffix(".npy")?.to_owned()));
        let names: Vec<_> = names.collect();
        names.iter().map(|name| Ok((name.clone(), read_header(&mut self.member(name)?)?.1))).collect()
    }

    fn blocks(&mut self, name: &str, _: u64, _: u64) -> Result<Blocks, FileFault> {
        matrix::npy(Seekable::copy_of(&mut self.member(name)?)?.into_source()?)
    }

    fn cells(&mut self, name: &str, rows: u64) -> Result<Cells, FileFault> {
        let mut member = self.member(name)?;
        let (descr, _) = read_header(&mut member)?;
        cells(name, &descr, rows, Box::new(Seekable::copy_of(&mut member)?))
    }
}

pub struct Tensors {
    file: Seekable,
    metadata: Metadata,
    data_offset: u64,
}

impl Tensors {
    pub fn open(source: Source) -> Result<Self, FileFault> {
        const HEADER_BYTES_MAX: u64 = 16 << 20;
        let mut file = source.into_seekable()?;
        let length = little_endian(&read_up_to(&mut file, 8)?).min(HEADER_BYTES_MAX);
        let metadata: Metadata =
            serde_json::from_slice(&read_up_to(&mut file, length as usize)?).map_err(FileFault::damaged)?;
        let is_whole = file.bytes.checked_sub(8 + length) >= Some(metadata.data_len() as u64);
        is_whole
            .then_some(Self { file, metadata, data_offset: 8 + length })
            .ok_or(FileFault::CutShort("its tensors"))
    }

    /// A tensor's type, such as `f32`, and its bytes.
    fn tensor(&self, name: &str) -> (String, Stream) {
        let &TensorInfo { dtype, data_offsets: (start, end), .. } =
            self.metadata.info(name).expect("it was listed");
        let bytes = self.file.at(self.data_offset + start as u64).take((end - start) as u64);
        (dtype.to_string().to_lowercase(), Box::new(bytes))
    }
}

impl Arrays for Tensors {
    fn shapes(&mut self) -> Result<Vec<(String, Vec<u64>)>, FileFault> {
        let shape = |name: &str| {
            self.metadata.info(name).iter().flat_map(|it| &it.shape).map(|&size| size as u64).collect()
        };
        Ok(self.metadata.offset_keys().iter().map(|name| (name.clone(), shape(name))).collect())
    }

    fn blocks(&mut self, name: &str, rows: u64, dimension: u64) -> Result<Blocks, FileFault> {
        let (dtype, bytes) = self.tensor(name);
        matrix::by_rows(bytes, dtype.parse().map_err(FileFault::damaged)?, rows, dimension as i64)
    }

    fn cells(&mut self, name: &str, rows: u64) -> Result<Cells, FileFault> {
        let (dtype, bytes) = self.tensor(name);
        let descr = dtype[1..].parse::<u8>().map(|bits| format!("<{}{}", &dtype[..1], bits / 8));
        cells(name, &descr.unwrap_or(dtype.replace("bool", "|b1")), rows, bytes)
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// `descr` is NumPy's name for the type, such as `<i8` or `<U36`.
fn cells(name: &str, descr: &str, rows: u64, stream: Stream) -> Result<Cells, FileFault> {
    let size = descr.get(2..).and_then(|size| size.parse::<u16>().ok()).map(usize::from);
    let (bytes, json): (_, fn(&[u8]) -> String) = match (descr.as_bytes(), size) {
        ([b'<' | b'|', b'u', ..], Some(size @ 1..=8)) => (size, |bytes| little_endian(bytes).to_string()),
        ([b'<' | b'|', b'i', ..], Some(size @ 1..=8)) => (size, |bytes| {
            let unused = 64 - 8 * bytes.len();
            ((little_endian(bytes) << unused).cast_signed() >> unused).to_string()
        }),
        (b"<f4", _) => (4, |bytes| to_json(f32::from_bits(little_endian(bytes) as u32))),
        (b"<f8", _) => (8, |bytes| to_json(f64::from_bits(little_endian(bytes)))),
        (b"|b1", _) => (1, |bytes| (bytes != [0]).to_string()),
        ([_, b'S', ..], Some(size)) => {
            (size, |bytes| to_json(String::from_utf8_lossy(bytes).trim_end_matches('\0')))
        }
        ([b'<', b'U', ..], Some(size)) => (4 * size, |bytes| {
            let text: String =
                bytes.chunks(4).filter_map(|code| char::from_u32(little_endian(code) as u32)).collect();
            to_json(text.trim_end_matches('\0'))
        }),
        _ => return Err(FileFault::ColumnType(name.to_owned(), descr.replace("|O", "pickled objects"))),
    };
    let (mut stream, mut cell) = (BufReader::new(stream), vec![0; bytes]);
    Ok(Box::new((0..rows).map(move |_| Ok(stream.read_exact(&mut cell).map(|()| json(&cell))?))))
}
