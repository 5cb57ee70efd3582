//! The kernels repeat some of this crate's constants, since they are compiled without it. These hold them equal.

use std::path::Path;

use truenear_core::limits::COMPONENT_MAX;
use truenear_device::{
    LEVEL_BYTES, NARROW_BYTES_MAX, Op, Outcome, ROUNDING, ROUNDS_MAX, SLACK_MIN, SLACK_SHARE, TAIL_BYTES,
    TILE_ROWS,
};

const FAULTS_AND_ROUTES: [(&str, u32); 5] = [
    ("DIRECT", Outcome::DIRECT),
    ("FALLBACK", Outcome::FALLBACK),
    ("NOT_FINITE", Outcome::NOT_FINITE),
    ("TOO_LARGE", Outcome::TOO_LARGE),
    ("ZERO", Outcome::ZERO),
];

/// The text of every file with this extension under `folder`.
fn sources(folder: &Path, extension: &str) -> String {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let text = |path: &Path| match path.extension() {
        _ if path.is_dir() => sources(path, extension),
        Some(own) if own == extension => std::fs::read_to_string(path).unwrap(),
        _ => String::new(),
    };
    paths.map(|path| text(&path)).collect()
}

fn kernels(extension: &str) -> String {
    sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../kernels"), extension)
}

/// What stands between the one use of `start` and the next semicolon.
fn after<'a>(source: &'a str, start: &str) -> &'a str {
    let uses: Vec<_> = source.split(start).skip(1).collect();
    assert_eq!(uses.len(), 1, "the kernels should have {start:?} once");
    uses[0].split(';').next().unwrap()
}

fn position(enumeration: &str, name: &str) -> u32 {
    let names = enumeration.split(['{', '}']).nth(1).unwrap().split(',');
    names.map(str::trim).position(|own| own == name).expect(name) as u32
}

#[test]
fn cuda_has_the_same_constants() {
    let cuda = kernels("cuh");
    let sizes = [
        ("TILE_ROWS", TILE_ROWS),
        ("LEVEL_BYTES", LEVEL_BYTES),
        ("TAIL_BYTES", TAIL_BYTES),
        ("NARROW_BYTES_MAX", NARROW_BYTES_MAX),
        ("ROUNDS_MAX", ROUNDS_MAX as u32),
    ];
    for (name, value) in sizes {
        assert_eq!(after(&cuda, &format!("u32 {name} = ")), value.to_string());
    }
    assert_eq!(after(&cuda, "double ROUNDING = "), format!("{ROUNDING:e}"));
    assert_eq!(after(&cuda, "float COMPONENT_MAX = "), format!("{COMPONENT_MAX:e}f"));
    assert_eq!(after(&cuda, "double UNDERFLOW_SLACK = "), format!("{SLACK_MIN:e}"));
    let slack = after(&cuda, &format!(" {SLACK_SHARE:e} * "));
    assert!(slack.ends_with(" + UNDERFLOW_SLACK}"), "{slack}");
    for (name, value) in FAULTS_AND_ROUTES {
        assert_eq!(position(after(&cuda, "enum Route "), name), value, "{name}");
    }
    for (name, op) in Op::NAMED {
        assert_eq!(position(after(&cuda, "enum Op "), name), op as u32, "{name}");
    }
}

#[test]
fn wgsl_has_the_same_constants_and_a_bound_no_narrower() {
    let wgsl = kernels("wgsl");
    assert_eq!(after(&wgsl, "const TILE_ROWS = "), format!("{TILE_ROWS}u"));
    assert_eq!(after(&wgsl, "const LEVEL_BYTES = "), format!("{LEVEL_BYTES}u"));
    assert!(after(&wgsl, "const ROUNDING = ").parse::<f64>().unwrap() >= ROUNDING);
    assert_eq!(after(&wgsl, "const COMPONENT_MAX = "), format!("{:#x}u", COMPONENT_MAX.to_bits()));
    for (name, value) in FAULTS_AND_ROUTES {
        assert_eq!(after(&wgsl, &format!("const {name} = ")), format!("{value}u"), "{name}");
    }
}
