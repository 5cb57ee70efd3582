use std::fs;
use std::path::Path;

use crate::{column, complaint, report};

/// Writes a matrix in which each row has many exact twins, and gives its path.
fn npy(folder: &Path, rows: usize, dimension: usize) -> String {
    let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({rows}, {dimension}), }}");
    let mut bytes = [&b"\x93NUMPY\x01\x00\x76\x00"[..], format!("{header:<117}\n").as_bytes()].concat();
    bytes.extend((0..rows * dimension).flat_map(|at| ((at % 37) as f32).cos().to_le_bytes()));
    let path = folder.join(format!("{rows}x{dimension}.npy"));
    fs::write(&path, bytes).unwrap();
    path.display().to_string()
}

#[test]
fn a_file_gives_the_rows_and_the_queries() {
    let folder = tempfile::tempdir().unwrap();
    let (vectors, queries) = (npy(folder.path(), 300, 6), npy(folder.path(), 2, 6));
    for (options, rows) in
        [(String::new(), 270), ("--rows=299".into(), 299), (format!("--queries={queries}"), 300)]
    {
        let report = report(&format!("--vectors={vectors} --batch=5 {options}"));
        assert_eq!((&report["setup"]["rows"], &report["setup"]["dimension"]), (&rows.into(), &6.into()));
        assert_eq!(column(&report, "search", "checked"), [3.0]);
    }
}

#[test]
fn bad_options_and_files_are_refused_with_their_cause() {
    let folder = tempfile::tempdir().unwrap();
    let (six, five, empty) = (npy(folder.path(), 20, 6), npy(folder.path(), 20, 5), npy(folder.path(), 0, 6));
    let cases = [
        (format!("--vectors={six} --queries={five}"), "the queries have 5 values and the vectors have 6"),
        (format!("--vectors={six} --rows=21"), "it has 20 rows, and --rows asks for 21"),
        (format!("--vectors={six} --rows=20"), "no row is left to be a query"),
        (format!("--vectors={empty}"), "has no rows"),
        (format!("--vectors={six}.absent"), "cannot read"),
        ("--k=65537".into(), "1..=65536"),
        ("--bags=0x4".into(), "expected BAGSxLENGTH"),
        ("--metric=hamming".into(), "`cosine`"),
        ("search search".into(), "`search` is named twice"),
        ("restart --grpc=http://127.0.0.1:0".into(), "`restart` starts servers of its own"),
        ("--rows=5000 --dimension=1024 --device-memory=1MiB".into(), "has no room"),
    ];
    for (line, cause) in cases {
        let complaint = complaint(&line);
        assert!(complaint.contains(cause), "`{line}`: {complaint}");
    }
}
