//! Small files in the shapes that other tools write. They are in `tests/cases`.

use serde_json::{Value, json};
use truenear_core::Metric;
use truenear_files::{Plan, ReadOptions};

use crate::fixture::{Outcome, floats, options, read, read_all, read_paths, read_with};

const A: [f32; 4] = [0.5, 1.5, 2.5, -1.0];
const B: [f32; 4] = [3.0, 2.0, 1.0, 0.25];
const C: [f32; 4] = [1.0, 0.0, 0.0, 7.0];

fn case_with(name: &str, options: ReadOptions) -> Outcome {
    read_paths(
        &[format!("{}/tests/cases/{name}", env!("CARGO_MANIFEST_DIR")).into()],
        options,
        Plan::default(),
    )
}

fn case(name: &str, flags: &str) -> Outcome {
    case_with(name, options(flags))
}

#[test]
fn each_dump_gives_its_points() {
    let openai = "id=custom_id vector=response.body.data[0].embedding skip=id skip=error skip=response";
    let (en, drama) = (json!({"lang": "en"}), json!({"metadata": {"genre": "drama"}}));
    let points = json!([[0, A, {"k": 0}], [1, B, {"k": 1}], [2, C, {"k": 2}]]);
    let milvus = json!([[1, A, {"$meta": en}], [2, B, {"$meta": en}]]);
    let columns = json!([["a", A, {"n": 7}], ["b", B, {"n": 8}], ["c", C, {"n": 9}]]);
    let words = |ids: Value| {
        json!([
            [ids[0], [0.1f32, 0.2f32, 0.3f32], {}],
            [ids[1], [0.4f32, 0.5f32, 0.6f32], {}],
            [ids[2], [0.7f32, 0.8f32, 0.9f32], {}]
        ])
    };
    let cases = [
        (
            "pandas-id-index.parquet",
            "",
            json!([[1, [1.0, 0.0], {}], [2, [0.0, 1.0], {}], [3, [1.0, 1.0], {}]]),
        ),
        ("qdrant-record-dump.jsonl", "", json!([[0, A, en], [1, B, en]])),
        ("milvus-float16.parquet", "bytes=f16", milvus.clone()),
        ("milvus-rows.json", "", milvus),
        ("pinecone.parquet", "vector=values", json!([["a", A, drama], ["b", B, drama], ["c", C, drama]])),
        ("word2vec.vec", "", words(json!(["the", "of", "and"]))),
        ("word2vec.vec", "id=column_1", words(json!(["the", "of", "and"]))),
        ("node2vec.emb", "", words(json!([17, 4, 33]))),
        ("openai-batch.jsonl", openai, json!([["doc-0", A, {}], ["doc-1", B, {}], ["doc-2", C, {}]])),
        (
            "es-hits.jsonl",
            "id=_id vector=_source.embedding",
            json!([["d0", A, {"_source": {"t": "x"}}], ["d1", B, {"_source": {"t": "x"}}]]),
        ),
        ("openai-base64.jsonl", "bytes=f32", json!([[0, A, {}], [1, B, {}], [2, C, {}]])),
        ("float32-blob.parquet", "bytes=f32", json!([[1, A, {}], [2, B, {}]])),
        ("spark-vectorudt.parquet", "", json!([[1, [0.5, 1.5, 2.5], {}], [2, [0.0, 2.0, 0.0], {}]])),
        ("own-upsert-body.json", "", points.clone()),
        ("qdrant-scroll.json", "", points),
        (
            "pandas-default.json",
            "",
            json!([[7, A, {"text": "a"}], [8, B, {"text": "b"}], [9, C, {"text": "c"}]]),
        ),
        (
            "spark-backslash-quote.csv",
            "escapes",
            json!([[1, [0.5, 1.5], {"t": "a 27\" screen"}], [2, [1.0, 2.0], {"t": "plain"}]]),
        ),
        ("mongo.jsonl", "id=_id text=_id", json!([["0".repeat(24), A, {}], [format!("{:024}", 1), B, {}]])),
        ("f16.safetensors", "", json!([[7, A, {}], [8, B, {}], [9, C, {}]])),
        ("columns.npz", "", columns.clone()),
        ("columns.h5", "", columns),
    ];
    for (name, flags, expected) in cases {
        assert_eq!(case(name, flags).clean().rows(), expected, "{name}");
    }
}

#[test]
fn each_dump_gives_its_payloads() {
    let duckdb = json!({"span": "P14M3DT1.5S", "j": {"a": 1}, "d": 1.5, "v": {"a": [1, 2], "b": "x"}});
    let postgres = |tags| json!({"content": "line one\nline two", "n": 5, "ok": true, "meta": {"lang": "en"}, "tags": tags, "at": "2024-05-01 03:00:00+00"});
    let last = json!({"content": "C:\\dir\ttab", "n": 7, "ok": true, "meta": null, "tags": null, "at": null});
    let cases = [
        ("hive", "", 0, json!({"lang": "de"})),
        ("hive/lang=en/part-0.parquet", "", 0, json!({"lang": "en"})),
        ("pg-copy-text.tsv", "", 0, postgres("{a,b}")),
        ("pg-copy-text.tsv", "escapes", 2, last.clone()),
        ("pg-copy.csv", "", 0, postgres("{a,b}")),
        ("pg-copy.csv", "", 2, last),
        ("pinecone.parquet", "vector=values text=metadata", 0, json!({"metadata": "{\"genre\": \"drama\"}"})),
        ("thousands-point.csv", "", 0, json!({"price": 12.5, "count": 1200})),
        ("version-1.10.csv", "", 0, json!({"version": "1.10", "isbn": 9780306406157_u64, "code": "12e3"})),
        ("spark-variant.parquet", "", 1, json!({"meta": {"a": 1, "b": "x"}})),
        (
            "headerless-4-columns.tsv",
            "id=column_1 vector=column_4",
            2,
            json!({"column_2": "blue", "column_3": "cheese"}),
        ),
        ("chroma-get.json", "", 1, json!({"documents": "y", "metadatas": {"k": 2}})),
        ("duckdb.parquet", "", 0, duckdb),
        ("polars.arrow", "", 1, json!({"kind": null, "t": "y"})),
    ];
    for (name, flags, row, expected) in cases {
        assert_eq!(case(name, flags).clean().rows()[row][2], expected, "{name}");
    }
    assert_eq!(case("chroma-get.json", "").rows()[2][0], "c");
    assert_eq!(case("duckdb.parquet", "").rows()[0][0], "00000000-0000-0000-0000-000000000abc");
}

#[test]
fn what_needs_a_flag_names_it_and_is_not_called_one_bad_row() {
    let cases = [
        ("milvus-float16.parquet", "--vector-bytes"),
        ("float32-blob.parquet", "binary"),
        ("openai-base64.jsonl", "Base64; say what its bytes hold with --vector-bytes"),
        ("openai-batch.jsonl", "a path such as"),
        ("es-hits.jsonl", "a path such as"),
    ];
    for (name, words) in cases {
        let outcome = case(name, "");
        outcome.assert_fails(&[words]);
        assert!(!outcome.is_skippable, "{name}");
    }
    case("spark-backslash-quote.csv", "").assert_fails(&["--backslash-escapes"]);
    assert_eq!(case("milvus-float16.parquet", "bytes=u8").rows()[0][1][1], 56.0);
}

#[test]
fn an_object_under_vector_gives_named_fields() {
    for (name, field) in [("qdrant-named.jsonl", "text"), ("weaviate-v4.jsonl", "default")] {
        assert_eq!(case(name, "").clean().points()[1].vectors[field], B.map(f32::to_bits));
    }
    let rows = r#"{"id":1,"vector":{"":[1],"words":{"indices":[3],"values":[2]}}}
        {"id":2,"vector":{"late":[1,2]}}"#;
    let schema = read("a.jsonl", rows).clean().schema.unwrap();
    assert_eq!(schema.names().collect::<Vec<_>>(), ["", "late", "words"]);
}

#[test]
fn ann_benchmarks_give_points_queries_and_a_metric() {
    let points = case("ann-benchmarks.hdf5", "").clean();
    assert_eq!(points.rows(), json!([[0, A, {}], [1, B, {}], [2, C, {}]]));
    assert_eq!(points.schema.unwrap().dense[""].metric, Metric::L2);
    let queries =
        case_with("ann-benchmarks.hdf5", ReadOptions { are_queries: true, ..ReadOptions::default() });
    assert_eq!(queries.clean().rows(), json!([[0, B, {}], [1, C, {}]]));
}

#[test]
fn packed_numbers_are_read_in_each_type() {
    let header = [1_u32, 2].map(u32::to_le_bytes).concat();
    let bin = |name, values: &[u8]| read(name, [&header, values].concat()).clean().rows();
    assert_eq!(bin("a.u8bin", &[1, 255]), json!([[0, [1.0, 255.0], {}]]));
    assert_eq!(bin("a.i8bin", &[1, 255]), json!([[0, [1.0, -1.0], {}]]));
    let about = br#"{"x":{"dtype":"BF16","shape":[1,2],"data_offsets":[0,4]}}"#;
    let tensors =
        [&(about.len() as u64).to_le_bytes()[..], about, &floats(&[1.5])[2..], &floats(&[-2.0])[2..]];
    assert_eq!(read("a.safetensors", tensors.concat()).clean().rows(), json!([[0, [1.5, -2.0], {}]]));
    for file in [r#"{"vector":[-64,63,0,192]}"#, r#"{"vector":"wD8AwA=="}"#, "vector\nwD8AwA=="] {
        assert_eq!(
            read_with("a", file, options("bytes=bf16")).clean().rows(),
            json!([[0, [1.5, -2.0], {}]]),
            "{file}"
        );
    }
    read_with("a", r#"{"vector":[0.5,1]}"#, options("bytes=f16")).assert_fails(&["not whole values"]);
}

#[test]
fn any_word_of_word2vec_is_an_id_as_it_is_written() {
    let words = ["the", "#", "\"the\"", "\u{a0}", "nan", "1,5", "vector", "Total"];
    let file: String = words.iter().map(|word| format!("{word} 0.5 1.5 \n")).collect();
    let expected: Value = words.iter().map(|word| json!([word, [0.5, 1.5], {}])).collect();
    assert_eq!(read("a.txt", format!("8 2\n{file}")).clean().rows(), expected);
}

#[test]
fn any_flag_takes_a_path() {
    let row = r#"{"a":{"key":7,"v":[[1],[2]],"zip":10,"big":0,"j":"[1]"},"m":"{\"k\":1,\"x\":2}"}"#;
    let flags = "id=a.key vector=a.v[1] text=a.zip skip=a.big json=a.j skip=m.x";
    let expected = json!([[7, [2.0], {"a": {"v": [[1]], "zip": "10", "j": [1]}, "m": {"k": 1}}]]);
    assert_eq!(read_with("a.jsonl", row, options(flags)).clean().rows(), expected);
    read_with("a.jsonl", row, options("vector=a.w")).assert_fails(&["nothing at `a.w`"]);
    let noted = read_with("a.jsonl", row, options("vector=a.v[0]"));
    assert!(noted.notes[0].contains("`m` holds JSON text") && noted.rows()[0][2]["m"].is_string());
}

#[test]
fn a_wrapped_array_streams_and_a_row_that_only_looks_like_one_is_a_row() {
    let row = |n| format!(r#"{{"vector":[{n}],"t":"{}"}}"#, "x".repeat(900_000));
    let file = format!(
        r#"{{"n":[{{"a":1}}],"r":{{"rows":[{}],"next":"}}"}}}}"#,
        (0..40).map(row).collect::<Vec<_>>().join(",")
    );
    assert_eq!(read("a.json", file).clean().points().len(), 40);
    let pages = "{\"points\":[{\"vector\":[1]}]}\n".repeat(2);
    assert_eq!(read("a.jsonl", pages).clean().points().len(), 2);
    read("a.json", r#"{"a":[{"vector":[1]}],"b":[{"vector":[2]}]}"#).assert_fails(&["two arrays"]);
    let one = r#"{"id":1,"embedding":[[1,2]],"tags":["a"]}"#;
    assert_eq!(read("a.json", one).clean().rows(), json!([[1, [1.0, 2.0], {"tags": ["a"]}]]));
    let indexed = r#"{"t":{"a":1,"b":2},"embedding":{"a":[1],"b":[2]}}"#;
    assert_eq!(
        read("a.json", indexed).clean().rows()[1],
        json!([1, [2.0], {"t": 2, "__index_level_0__": "b"}])
    );
}

#[test]
fn a_folder_gives_its_data_files_in_order_and_names_the_others() {
    let files = [
        ("d/year=2024/lang=a%2Fb/2.csv", &b"vector\n2"[..]),
        ("d/year=2024/lang=a%2Fb/1.fbin", &crate::fixture::fbin(1, 1, &[1.0])),
        ("d/z.jsonl", b"[3]"),
        ("d/README.md", b"Vectors"),
        ("d/_SUCCESS", b""),
        ("d/.cache/a.json", b"{}"),
    ];
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, bytes)).unwrap();
    }
    let read_folder = || read_paths(&[folder.path().join("d")], ReadOptions::default(), Plan::default());
    let (outcome, keys) = (read_folder().clean(), json!({"year": 2024, "lang": "a/b"}));
    assert_eq!(outcome.rows(), json!([[0, [1.0], keys], [1, [2.0], keys], [2, [3.0], {}]]));
    assert!(outcome.notes[0].ends_with("left out: `README.md`"), "{:?}", outcome.notes);

    for log in ["d/_delta_log/0.json", "d/.hoodie/hoodie.properties", "d/metadata/v1.metadata.json"] {
        let path = folder.path().join(log);
        std::fs::create_dir(path.parent().unwrap()).and_then(|()| std::fs::write(&path, "{}")).unwrap();
        read_folder().assert_fails(&["deleted rows"]);
        std::fs::remove_file(path).unwrap();
    }
}

/// Replaces the first `from` in the file's footer.
fn with_footer_patch(file: &[u8], from: &[u8], to: &[u8]) -> Vec<u8> {
    let (body, tail) = file.split_at(file.len() - 8);
    let (pages, footer) =
        body.split_at(body.len() - u32::from_le_bytes(tail[..4].try_into().unwrap()) as usize);
    let at = footer.windows(from.len()).position(|found| found == from).expect("the footer has it");
    let footer = [&footer[..at], to, &footer[at + from.len()..]].concat();
    [pages, &footer, &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat()
}

#[test]
fn a_dictionary_offset_of_zero_and_an_unknown_logical_type_change_nothing() {
    let file = include_bytes!("../cases/plain.parquet");
    let patches: [(&[u8], &[u8]); 3] = [
        // The first column's data page is at 4. Its field 11 is added, so its field 13 is now two on.
        (b"\x26\x08\x49", b"\x26\x08\x26\x00\x29"),
        // The logical types of `t` and `n` become member 99 of their union.
        (b"t\x25\x00\x4c\x1c", b"t\x6c\x0c\xc6\x01"),
        (b"n\x25\x20\x4c\xac", b"n\x6c\x0c\xc6\x01"),
    ];
    for (from, to) in patches {
        let files = [("a.parquet", &with_footer_patch(file, from, to)[..])];
        let outcome = read_all(&files, ReadOptions::default(), Plan::default());
        assert_eq!(outcome.clean().rows(), json!([[7, [1.0], {"t": "x", "n": 3}]]));
    }
}

#[test]
fn a_partition_has_one_type_in_all_its_folders() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["year=2024/month=09", "year=2024/month=10"] {
        let path = folder.path().join(name);
        std::fs::create_dir_all(&path).and_then(|()| std::fs::write(path.join("a.jsonl"), "[1]")).unwrap();
    }
    let outcome = read_paths(&[folder.path().into()], ReadOptions::default(), Plan::default());
    assert_eq!(outcome.clean().rows()[1][2], json!({"year": 2024, "month": "10"}));
}

#[test]
fn an_object_as_python_spells_it_is_parsed_or_noted() {
    let row =
        |column: &str, text: &str| read("a.jsonl", json!({"vector": [1], column: text}).to_string()).clean();
    let (text, object) = (r#" {"a": NaN, "b": "NaN"}"#, json!({"a": null, "b": "NaN"}));
    assert_eq!(row("payload", text).rows()[0][2], object);
    assert_eq!(row("metadata", text).rows()[0][2]["metadata"], object);
    for text in ["{'a': 1}", "{} and more"] {
        let outcome = row("metadata", text);
        assert_eq!(outcome.rows()[0][2]["metadata"], text);
        assert!(outcome.notes[0].contains("json.dumps"));
    }
}

#[test]
fn a_batch_of_points_is_never_one_multivector() {
    let pages = "{\"ids\":[1,2],\"embeddings\":[[1],[2]]}\n".repeat(2);
    for file in
        [&*pages, r#"{"ids":[1],"embeddings":[[1],[2]]}"#, r#"{"ids":[1,2],"vectors":{"a":[[1],[2]]}}"#]
    {
        read("a.json", file).assert_fails(&["a batch of points"]);
    }
    assert_eq!(read_with("a.json", pages, options("skip=ids")).clean().points().len(), 2);
}

#[test]
fn rows_by_their_index_are_not_taken_for_numbered_columns() {
    let rows = r#"{"0":{"id":7,"vector":[1]},"1":{"id":8,"vector":[2]}}"#;
    read("a.json", rows).assert_fails(&["orient=\"records\""]);
    let columns = read("a.json", r#"{"0":{"a":1,"b":3},"1":{"a":2,"b":4}}"#).clean();
    assert_eq!(columns.rows()[1], json!([1, [3.0, 4.0], {"__index_level_0__": "b"}]));
    assert!(columns.notes[0].contains("pandas' index"));
}

#[test]
fn word2vec_that_is_cut_short_gets_a_note() {
    for rows in [2, 256] {
        let notes = |promised: usize| {
            read("a.vec", format!("{promised} 2\n{}", "a 0.5 1.5\n".repeat(rows))).clean().notes
        };
        assert!(notes(rows).is_empty());
        assert!(notes(999)[0].ends_with(&format!("promises 999 rows, and it has {rows}")));
    }
}
