//! Tables, JSON, paths into columns, and vectors that are spelt as text.

#![no_main]

mod reading;

use truenear_files::ReadOptions;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    // The length chooses the options, so that ordinary files can be the seeds.
    let mut options = ReadOptions::default();
    match file.len() % 12 {
        0 => options.id_column = Some("column_1".into()),
        1 => {
            (options.id_column, options.vector_column) =
                (Some("_id".into()), Some("_source.embedding[0]".into()))
        }
        2 => options.vector_bytes = "f16".parse().ok(),
        3 => options.backslash_escapes = true,
        4 => (options.json_columns, options.skip_columns) = (vec!["meta".into()], vec!["meta.lang".into()]),
        5 => options.no_header = true,
        _ => {}
    }
    for format in ["json", "csv"] {
        reading::read(file, ReadOptions { format: format.parse().ok(), ..options.clone() });
    }
});
