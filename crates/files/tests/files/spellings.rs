//! Text files as people and programs save them.

use serde_json::{Value, json};
use truenear_files::ReadOptions;

use crate::fixture::{gzip, read, read_with};

const CLEAN: &str = "id,vector,name,price\n1,\"[0.5, -1.25]\",Zoë,12.5\n2,\"[0.001953125, 2]\",\"a, b\",3\n";

fn clean_rows() -> Value {
    json!([[1, [0.5, -1.25], {"name": "Zoë", "price": 12.5}], [2, [0.001953125, 2.0], {"name": "a, b", "price": 3}]])
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

#[test]
fn a_table_reads_alike_in_any_encoding_line_end_and_compression() {
    let marked = format!("\u{feff}{CLEAN}");
    let files = [
        CLEAN.into(),
        marked.clone().into_bytes(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        CLEAN.replace('\n', "\r\n").into(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.trim_end().into(),
        gzip(CLEAN),
        [gzip(&CLEAN[..30]), gzip(&CLEAN[30..])].concat(),
        gzip(utf16(&marked, u16::to_le_bytes)),
        zstd::encode_all(CLEAN.as_bytes(), 1).unwrap(),
    ];
    for (at, file) in files.iter().enumerate() {
        for name in ["a.csv", "A.CSV.GZ", "a"] {
            assert_eq!(read(name, file).clean().rows(), clean_rows(), "{at} as {name}");
        }
    }
    let unmarked = utf16(CLEAN, u16::to_le_bytes);
    read("a.csv", &unmarked).assert_fails(&["--encoding utf-16le"]);
    let options = ReadOptions { encoding: Some("utf-16le".parse().unwrap()), ..ReadOptions::default() };
    assert_eq!(read_with("a.csv", unmarked, options).clean().rows(), clean_rows());
    let latin: Vec<u8> = CLEAN.chars().map(|c| c as u8).collect();
    read("a.csv", &latin).assert_fails(&["a.csv, row 1 (line 2)", "--encoding"]);
    let options = ReadOptions { encoding: Some("windows-1252".parse().unwrap()), ..ReadOptions::default() };
    assert_eq!(read_with("a.csv", latin, options).clean().rows(), clean_rows());
}

#[test]
fn a_table_reads_alike_in_any_layout() {
    let tables = [
        "ID;Embedding;name;price\n1;0,5 -1,25;Zoë;12,5\n2;1,953125E-3 2;a, b;3\n",
        "id;vector;name;price\n1;[0,5, -1,25];Zoë;12,5\n2;\"[0,001953125; 2]\";a, b;3,0\n",
        "sep=;\nid;v0;v1;name;price\n1;0,5;-1,25;Zoë;1,25E+01\n2;0,001953125;2;a, b;3\n",
        "id,v0,v1,name,price\n1,\"0,5\",\"-1,25\",Zoë,\"12,5\"\n2,\"0,001953125\",2,\"a, b\",3\n",
        "id\tvector\tname\tprice\n1\t{0.5,-1.25}\tZoë\t12.5\n2\t{1.953125e-3,2}\ta, b\t3\n",
        "Embeddings,,,\n,,,\nid,vector,name,price\n1,0.5 -1.25,Zoë,12.5\n\n   \n2,0.001953125 2,\"a, b\",3\n,,,\n",
        "My embedding report\n# Exported: 2024-01-02\nid,vector,name,price,\n1,0.5|-1.25,Zoë,12.5,\n2,0.001953125|2,\"a, b\",3,\n",
        "id , vector , name , price\n1, \"[0.5, -1.25]\" , Zoë , 12.5\n2, \"[0.001953125, 2]\", \"a, b\", 3\n",
        "id,vector,name,price\n1,[0.5, -1.25],Zoë,12.5\n2,[0.001953125, 2],\"a, b\",3\n",
        "price,name,dim_2,dim_1,Id\n12.5,Zoë,\u{2212}1.25,.5,1.0\n3,\"a, b\",2.,0.001953125,2.000000000000000000e+00\n",
        ",id,0,1,name,price\n0,1,0.5,-1.25,Zoë,12.5\n1,2,0.001953125,2,\"a, b\",3\n",
        "id,vector,name,price\n1,\"[ 0.5\n -1.25]\",Zoë,12.5\nid,vector,name,price\n2,[0.001953125 2.  ],\"a, b\",3\n",
        "id,vector,name,price\n1,\"[np.float32(0.5), np.float32(-1.25)]\",Zoë,12.5\n\
         2,\"array([[0.001953125, 2.]], dtype=float32)\",\"a, b\",3\n",
        "```csv\n# id,v[0],v[1],name,price\n1,0.5,-1.25,Zoë,12.5\n2,0.001953125,2,\"a, b\",3\n```\n",
    ];
    for table in tables {
        assert_eq!(read("a.csv", table).clean().rows(), clean_rows(), "{table}");
    }
}

#[test]
fn json_reads_alike_in_any_layout() {
    let first = r#"{"id":1,"vector":[0.5,-1.25],"name":"Zo\u00eb","price":12.5}"#;
    let second = r#"{"EMBEDDING":"[1.953125E-3,2]","Id":2.0,"payload":{"name":"a, b","price":3}}"#;
    let pretty =
        |row: &str| serde_json::to_string_pretty(&serde_json::from_str::<Value>(row).unwrap()).unwrap();
    let files = [
        format!("{first}\n{second}"),
        format!("\u{feff}{first}\r\n\r\n  \r\n\u{feff}{second}\r\n"),
        format!("{first}\r{second}\r"),
        format!("[{first},{second}]"),
        format!("[\n{},\n{},\n]\n", pretty(first), pretty(second)),
        format!("{}{}", pretty(first), pretty(second)),
    ];
    for file in &files {
        for name in ["a.json", "a.jsonl", "a"] {
            assert_eq!(read(name, file.trim_start_matches('\n')).clean().rows(), clean_rows(), "{file}");
        }
    }
    let fenced = format!("```json\n// exported\n{}\n```", files[3]);
    assert_eq!(read("a.json", fenced).clean().rows(), clean_rows());
}

#[test]
fn bare_vectors_are_numbered_from_zero() {
    let files = [
        ("a.txt", "5.000000000000000000e-01 1.000000000000000000e+00\n2.0e+00  -3.0e+00 \n"),
        ("a.txt", "# my embedding\n0.5 1\n2 -3\n"),
        ("a.txt", "# v0 v1\n0.5 1\n2 -3\n"),
        ("a.csv", "0.5,1\n2,-3"),
        ("a.csv", "Sales vectors\n\n0,5;1\n2;-3\n"),
        ("a.csv", ",0,1\n0,0.5,1.0\n1,2.0,-3.0\n"),
        ("a.csv", "0,1\n0.5,1.0\n2.0,-3.0\n"),
        ("a.csv", "\"\",\"V1\",\"V2\"\n\"1\",0.5,1\n\"2\",2,-3\n"),
        ("a.csv", "[0.5, 1]\n[2, -3]\n"),
        ("a.csv", "vector\n\"0.5,1\"\n\"2,-3\"\n"),
        ("a.tsv", "0.5\t1\n2\t-3\n"),
        ("a", "[0.5, 1]\n[2, -3]\n"),
        ("a.jsonl", "[0.5, 1]\n[2, -3]\n"),
        ("a.json", "[[0.5, 1],\n[2, -3]]"),
        ("a.json", r#"[{"0":0.5,"1":1},{"1":-3,"0":2}]"#),
    ];
    for (name, file) in files {
        assert_eq!(
            read(name, file).clean().rows(),
            json!([[0, [0.5, 1.0], {}], [1, [2.0, -3.0], {}]]),
            "{file}"
        );
    }
    assert_eq!(read("a.csv", "0,1\n1,0\n").clean().rows(), json!([[0, [0.0, 1.0], {}], [1, [1.0, 0.0], {}]]));
    assert_eq!(read("a.csv", "1,2,3\n").clean().rows(), json!([[0, [1.0, 2.0, 3.0], {}]]));
}

fn column(delimiter: char, name: &str, cells: &[&str]) -> (Value, Vec<String>) {
    let rows: String = cells.iter().map(|cell| format!("\"{cell}\"{delimiter}[1]\n")).collect();
    let outcome = read("a.csv", format!("{name}{delimiter}vector\n{rows}")).clean();
    let rows = outcome.rows();
    let value = |row: &Value| if name == "id" { row[0].clone() } else { row[2][name].clone() };
    (rows.as_array().unwrap().iter().map(value).collect(), outcome.notes)
}

#[test]
fn a_column_has_one_type_and_codes_stay_text() {
    let columns = [
        (',', &["01234", "56789"][..], json!(["01234", "56789"])),
        (',', &["1984", "Emma", "NA"], json!(["1984", "Emma", "NA"])),
        (',', &["1", "", "NaN", "2.50", "1E3", "#DIV/0!"], json!([1, null, null, 2.5, 1000, "#DIV/0!"])),
        (',', &["18446744073709551615", "-9007199254740993"], json!([u64::MAX, -9_007_199_254_740_993_i64])),
        (
            ',',
            &["123456789012345678901234567890", "+4912"],
            json!(["123456789012345678901234567890", "+4912"]),
        ),
        (',', &["TRUE", "false", ""], json!([true, false, null])),
        (',', &["1,234.5", "7"], json!([1234.5, 7])),
        (',', &["1,2", "3"], json!(["1,2", "3"])),
        (',', &["NA", "NA"], json!(["NA", "NA"])),
        (',', &[" a ", "{\"\"b\"\":1}"], json!([" a ", "{\"b\":1}"])),
        (';', &["1.234,5", "1\u{a0}000"], json!([1234.5, 1000])),
        (';', &["1.5", "2"], json!([1.5, 2])),
    ];
    for (delimiter, cells, expected) in columns {
        assert_eq!(column(delimiter, "x", cells).0, expected);
    }
    let (_, notes) = column(',', "x", &["1", "about 2", "3"]);
    assert!(notes[0].contains("`x` is kept as text, since `about 2`"), "{notes:?}");
    assert!(column(',', "x", &["$1.5", "$2"]).1[0].contains("`$1.5` is not a number"));

    assert_eq!(column(',', "id", &["007", "12"]).0, json!(["007", "12"]));
    assert_eq!(column(',', "id", &["2101.0010", "2101.001"]).0, json!(["2101.0010", "2101.001"]));
    assert_eq!(column(',', "id", &["9007199254740993", "1.0"]).0, json!([9_007_199_254_740_993_u64, 1]));
}

#[test]
fn json_keeps_its_own_types_and_digits() {
    let file = r#"{"id":18446744073709551615,"vector":[1],"n":1.10,"big":123456789012345678901234567890,"x":NaN,"s":"NaN"}
        {"id":"007","vector":[2],"payload":{"id":1,"vector":"v"}}
        {"id":"1","vector":[3],"payload":{"a":1},"vectors":{"count":2}}"#;
    let points = read("a.jsonl", file).clean().points();
    let found: Vec<_> = points.iter().map(|point| (point.id.to_string(), &*point.payload)).collect();
    let expected = [
        ("18446744073709551615", r#"{"n":1.10,"big":123456789012345678901234567890,"x":null,"s":"NaN"}"#),
        ("\"007\"", r#"{"id":1,"vector":"v"}"#),
        ("\"1\"", r#"{"payload":{"a":1},"vectors":{"count":2}}"#),
    ];
    assert_eq!(found, expected.map(|(id, payload)| (id.to_owned(), payload)));
}

#[test]
fn options_choose_the_columns() {
    let options = |id: &str, vector: &str| ReadOptions {
        id_column: Some(id.to_owned()),
        vector_column: Some(vector.to_owned()).filter(|vector| !vector.is_empty()),
        ..ReadOptions::default()
    };
    let table = "key,id,x,y,a1,a2,a3\n7,8,1,2,3,4,5\n";
    let rows = |options| read_with("a.csv", table, options).clean().rows();
    assert_eq!(rows(options("KEY", "x..y")), json!([[7, [1.0, 2.0], {"id": 8, "a1": 3, "a2": 4, "a3": 5}]]));
    let (text_columns, skip_columns) = (vec!["key".into(), "x".into()], vec!["ID".into()]);
    let picky = ReadOptions { text_columns, skip_columns, ..options("key", "a") };
    assert_eq!(rows(picky), json!([["7", [3.0, 4.0, 5.0], {"x": "1", "y": 2}]]));
    read_with("a.csv", table, options("name", "a"))
        .assert_fails(&["no column `name` for --id-column", "`key`"]);

    let glove = read_with("a.txt", "the 0.5 1\n\" 2 3\nvector 4.5 5.5\n", options("column_1", "")).clean();
    assert_eq!(
        glove.rows(),
        json!([["the", [0.5, 1.0], {}], ["\"", [2.0, 3.0], {}], ["vector", [4.5, 5.5], {}]])
    );
    let copied = read_with("a.tsv", "4\t[1,2]\t\"Hi\" she said\n", options("column_1", "column_2")).clean();
    assert_eq!(copied.rows(), json!([[4, [1.0, 2.0], {"column_3": "\"Hi\" she said"}]]));
}

#[test]
fn a_mark_that_is_a_word_or_a_stray_quote_loses_no_row() {
    let options = ReadOptions { id_column: Some("column_1".into()), ..ReadOptions::default() };
    for words in [&["#", "the", "\"", "of", "\"", "#"][..], &["the", ",", "of"]] {
        let file: String = words.iter().map(|word| format!("{word} 0.5 1.5\n")).collect();
        let expected: Value = words.iter().map(|word| json!([word, [0.5, 1.5], {}])).collect();
        assert_eq!(read_with("a.txt", file, options.clone()).clean().rows(), expected);
    }
    let table = "id\tvector\tt\n1\t[1]\t\"Hello\n2\t[2]\t5 inch\"\n";
    let expected = json!([[1, [1.0], {"t": "\"Hello"}], [2, [2.0], {"t": "5 inch\""}]]);
    assert_eq!(read("a.tsv", table).clean().rows(), expected);
}

#[test]
fn what_could_be_read_two_ways_is_refused_with_the_way_out() {
    let files = [
        ("id,vector,embedding\n1,[1],[2]\n", "both `vector` and `embedding`"),
        ("id,a0,a1,b0,b1\n1,1,2,3,4\n", "--vector-column"),
        ("id,v0,v1,year1,year2,year3\n1,1,2,3,4,5\n", "both `v0` and `year1`"),
        ("id,v0,v1,v3\n1,1,2,3\n", "from `v1` to `v3`"),
        ("id,vector,x,x\n1,[1],2,3\n", "two columns are named `x`"),
        ("x,y,z\n1,2,3\n", "FIRST..LAST"),
        ("id,features\n1,\"[1, 2]\"\n", "the columns are `id`, `features`"),
        ("1,0.5,0.25\n2,0.5,1\n3,1,1\n", "--id-column column_1"),
        ("id,vector\n1.23457E+11,[1]\n", "may have lost digits"),
        ("id,vector\n-1,[1]\n", "--text-column"),
        ("id,v0,v1\n1,1,2\n2,3,4\nTotal,4,6\n", "row of totals"),
        ("id;vector\n1;0,25,0,05\n", "`05`"),
        ("id;v0;v1\n1;0,5;1.234\n2;0,5;0,5\n", "`1.234`"),
    ];
    for (file, words) in files {
        read("a.csv", file).assert_fails(&[words]);
    }
    read("a.json", r#"{"id":1,"embedding":{"0":1,"1":2}}"#).assert_fails(&["not a list of numbers"]);
    read("a.json", r#"{"id":9007199254740993.0,"vector":[1]}"#).assert_fails(&["may have lost digits"]);
    read("a.npz", b"PK\x03\x04rest").assert_fails(&["damaged"]);
    read("a.bin", [1, 0, 0, 0].repeat(50)).assert_fails(&["--format"]);
}
