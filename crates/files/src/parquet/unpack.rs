//! Unpacks the codecs for which the library would take more memory than the size in a page's header.

use std::io::{self, Read};

use bytes::Bytes;
use parquet::basic::CompressionCodec;
use parquet::column::page::Page;
use parquet::errors::{ParquetError, Result};

const LZ4_FRAME_MAGIC: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];
/// The first byte of a Brotli extension, whose window of up to 1 GiB is filled before anything comes out.
const BROTLI_LARGE_WINDOW: u8 = 0x11;

#[derive(Clone, Copy)]
pub enum Codec {
    Gzip,
    Brotli,
    /// The codec that `LZ4_RAW` replaced, because writers framed it in three ways.
    Lz4,
    /// The library would keep a decoder of this one for every column.
    Zstd,
}

impl Codec {
    /// `None` for those that the library keeps within the size.
    pub fn of(codec: CompressionCodec) -> Option<Self> {
        match codec {
            CompressionCodec::GZIP => Some(Self::Gzip),
            CompressionCodec::BROTLI => Some(Self::Brotli),
            CompressionCodec::LZ4 => Some(Self::Lz4),
            CompressionCodec::ZSTD => Some(Self::Zstd),
            _ => None,
        }
    }

    /// Replaces the page's stored bytes with exactly `size` unpacked ones.
    pub fn unpack(self, page: &mut Page, size: usize) -> Result<()> {
        let (buffer, plain) = match page {
            Page::DataPageV2 { is_compressed: false, .. } => return Ok(()),
            Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, .. } => {
                (buf, *def_levels_byte_len as usize + *rep_levels_byte_len as usize)
            }
            Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => (buf, 0),
        };
        let wrong = || ParquetError::General("a page does not unpack to the size in its header".to_owned());
        let (levels, packed) = buffer.split_at_checked(plain).filter(|_| plain <= size).ok_or_else(wrong)?;
        let mut unpacked = vec![0; size];
        let (head, values) = unpacked.split_at_mut(plain);
        head.copy_from_slice(levels);
        if !values.is_empty() && !self.fills(packed, values) {
            return Err(wrong());
        }
        *buffer = Bytes::from(unpacked);
        Ok(())
    }

    fn fills(self, packed: &[u8], out: &mut [u8]) -> bool {
        match self {
            Self::Gzip => stream_fills(flate2::bufread::MultiGzDecoder::new(packed), out),
            Self::Brotli => {
                packed.first() != Some(&BROTLI_LARGE_WINDOW)
                    && stream_fills(brotli::Decompressor::new(packed, 64 << 10), out)
            }
            Self::Lz4 if packed.starts_with(&LZ4_FRAME_MAGIC) => {
                stream_fills(lz4_flex::frame::FrameDecoder::new(packed), out)
            }
            Self::Lz4 => hadoop_fills(packed, out).unwrap_or(false) || block_fills(packed, out),
            Self::Zstd => zstd::bulk::decompress_to_buffer(packed, out).is_ok_and(|size| size == out.len()),
        }
    }
}

fn stream_fills(mut stream: impl Read, out: &mut [u8]) -> bool {
    let rest: io::Result<usize> = stream.read_exact(out).and_then(|()| stream.read(&mut [0]));
    matches!(rest, Ok(0))
}

fn block_fills(packed: &[u8], out: &mut [u8]) -> bool {
    lz4_flex::block::decompress_into(packed, out).is_ok_and(|size| size == out.len())
}

/// Hadoop puts two big-endian sizes before each block: unpacked, and then packed.
fn hadoop_fills(mut packed: &[u8], mut out: &mut [u8]) -> Option<bool> {
    while !packed.is_empty() {
        let mut size = || Some(u32::from_be_bytes(packed.split_off(..4)?.try_into().ok()?) as usize);
        let (unpacked_size, packed_size) = (size()?, size()?);
        if !block_fills(packed.split_off(..packed_size)?, out.split_off_mut(..unpacked_size)?) {
            return None;
        }
    }
    Some(out.is_empty())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn packings(plain: &[u8]) -> [(&'static str, Codec, Vec<u8>); 6] {
        let mut brotli = Vec::new();
        brotli::CompressorWriter::new(&mut brotli, 4096, 1, 22).write_all(plain).unwrap();
        let mut frame = lz4_flex::frame::FrameEncoder::new(Vec::new());
        frame.write_all(plain).unwrap();
        let gzip_member = |part: &[u8]| {
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            gzip.write_all(part).unwrap();
            gzip.finish().unwrap()
        };
        let hadoop_block = |part: &[u8]| {
            let block = lz4_flex::block::compress(part);
            [&(part.len() as u32).to_be_bytes()[..], &(block.len() as u32).to_be_bytes(), &block].concat()
        };
        [
            ("gzip", Codec::Gzip, plain.chunks(700).flat_map(gzip_member).collect()),
            ("zstd", Codec::Zstd, zstd::bulk::compress(plain, 1).unwrap()),
            ("brotli", Codec::Brotli, brotli),
            ("LZ4 frame", Codec::Lz4, frame.finish().unwrap()),
            ("LZ4 block", Codec::Lz4, lz4_flex::block::compress(plain)),
            ("Hadoop's LZ4", Codec::Lz4, plain.chunks(700).flat_map(hadoop_block).collect()),
        ]
    }

    #[test]
    fn a_page_unpacks_to_its_stated_size_and_no_other() {
        let plain: Vec<u8> = (0..2000_u32).map(|at| (at * at % 13) as u8).collect();
        for (name, codec, packed) in packings(&plain) {
            let mut out = vec![0; plain.len()];
            assert!(codec.fills(&packed, &mut out) && out == plain, "{name}");
            for size in [1, 700, 1999, 2001] {
                assert!(!codec.fills(&packed, &mut vec![0; size]), "{name} as {size} bytes");
            }
            assert!(!codec.fills(&packed[..packed.len() / 2], &mut out), "{name}, cut short");
        }
    }

    #[test]
    fn a_large_brotli_window_is_refused() {
        let params = brotli::enc::BrotliEncoderParams { large_window: true, lgwin: 26, ..Default::default() };
        let mut packed = Vec::new();
        brotli::BrotliCompress(&mut &b"text"[..], &mut packed, &params).unwrap();
        assert!(stream_fills(brotli::Decompressor::new(&packed[..], 4096), &mut [0; 4]));
        assert!(!Codec::Brotli.fills(&packed, &mut [0; 4]));
    }
}
