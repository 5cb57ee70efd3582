use half::f16;

use super::*;
use crate::Storage;

fn file(version: u8, dictionary: &str, data: &[u8]) -> Bytes {
    let length = (dictionary.len() as u32).to_le_bytes();
    let length = if version == 1 { &length[..2] } else { &length[..] };
    [MAGIC, &[version, 0], length, dictionary.as_bytes(), data].concat().into()
}

fn dictionary(descr: &str, fortran: bool, shape: &str) -> String {
    let order = if fortran { "True" } else { "False" };
    format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': {shape}, }}  \n")
}

fn encode(descr: &str, value: i8) -> Vec<u8> {
    let mut bytes = match &descr[1..] {
        "f2" => f16::from_f32(value.into()).to_le_bytes().to_vec(),
        "f4" => f32::from(value).to_le_bytes().to_vec(),
        "f8" => f64::from(value).to_le_bytes().to_vec(),
        integer => i64::from(value).to_le_bytes()[..integer[1..].parse().unwrap()].to_vec(),
    };
    if descr.starts_with('>') {
        bytes.reverse();
    }
    bytes
}

#[test]
fn every_dtype_order_and_version_gives_the_same_matrix_whole_or_streamed() {
    let types = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"];
    for descr in types.iter().flat_map(|name| [format!("<{name}"), format!(">{name}")]) {
        let last = if descr.contains('u') { 100 } else { -100 };
        let expected = [1.0, 2.0, 3.0, 4.0, 5.0, f32::from(last)];
        for (fortran, values) in [(false, [1, 2, 3, 4, 5, last]), (true, [1, 3, 5, 2, 4, last])] {
            for version in 1..=3 {
                let data = values.map(|value| encode(&descr, value)).concat();
                let file = file(version, &dictionary(&descr, fortran, "(3, 2)"), &data);
                let matrix = parse(file.clone()).unwrap();
                assert_eq!((matrix.dimension(), matrix.to_f32()), (2, expected.to_vec()), "{descr}");

                let header = Header::parse(&file).unwrap();
                let spans = header.spans(1..3).map(|span| &file[span.start as usize..span.end as usize]);
                let block = spans.collect::<Vec<_>>().concat();
                assert_eq!(header.decode(block.into()).unwrap().to_f32(), expected[2..], "{descr}");
            }
        }
    }
}

#[test]
fn plain_floats_are_not_copied() {
    for (descr, shape, storage) in [("<f4", "(2,)", Storage::F32), ("<f2", "(2L, 2L)", Storage::F16)] {
        let file = file(1, &dictionary(descr, false, shape), &[0; 8]);
        let matrix = parse(file.clone()).unwrap();
        assert_eq!(matrix.storage(), storage);
        assert_eq!(matrix.bytes().as_ptr_range().end, file.as_ptr_range().end);
    }
}

#[test]
fn a_header_that_lies_about_size_is_refused() {
    for shape in ["(3, 2)", "(1, 2)", "(18446744073709551615, 16384)", "(2305843009213693954, 2)"] {
        let error = parse(file(1, &dictionary("<i4", true, shape), &[0; 16])).unwrap_err();
        assert!(matches!(error, NpyError::Size { actual: 16, .. }), "{shape}: {error}");
    }
}

#[test]
fn what_is_not_a_matrix_of_numbers_is_refused_by_name() {
    let refusal = |descr, shape| parse(file(1, &dictionary(descr, false, shape), &[])).unwrap_err();
    for descr in ["|O", "<c8", "|b1", "<U4", "<f16"] {
        assert_eq!(refusal(descr, "(0, 2)"), NpyError::Dtype(descr.into()));
    }
    assert_eq!(refusal("<f4", "()"), NpyError::Axes(0));
    assert_eq!(refusal("<f4", "(0, 2, 2)"), NpyError::Axes(3));
    assert_eq!(refusal("<f4", "(5, 0)"), NpyError::Dimension(0));
    assert_eq!(refusal("<f4", "(0, 4294967298)"), NpyError::Dimension(4_294_967_298));
    assert_eq!(parse(file(4, "", &[])), Err(NpyError::Version(4, 0)));
    assert_eq!(parse(Bytes::from_static(b"{}")), Err(NpyError::NotNpy));
}

#[test]
fn a_double_beyond_f32_is_named_by_row_and_column() {
    let data = [0.0, 0.0, 0.0, 0.0, 1e300_f64, 0.0].map(f64::to_le_bytes).concat();
    let place = |fortran| parse(file(1, &dictionary("<f8", fortran, "(3, 2)"), &data));
    assert_eq!(place(false), Err(NpyError::Overflow { row: 2, column: 0, value: 1e300 }));
    assert_eq!(place(true), Err(NpyError::Overflow { row: 1, column: 1, value: 1e300 }));
}

#[test]
fn a_cut_file_is_refused_and_a_changed_byte_never_panics() {
    let whole = file(2, &dictionary(">f8", true, "(2, 2)"), &[0; 32]);
    for at in 0..whole.len() {
        assert!(parse(whole.slice(..at)).is_err(), "cut at {at}");
        for byte in 0..=u8::MAX {
            let mut changed = whole.to_vec();
            changed[at] = byte;
            if let Ok(matrix) = parse(changed.into()) {
                assert_eq!(matrix.to_f32().len(), 4);
            }
        }
    }
}
