//! Generates the gRPC server around this crate's codec, and lists the console's files.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

const CONSOLE: &str = "console/page";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../../proto");
    let descriptors = protox::compile(["truenear/v1/truenear.proto"], ["../../proto"])?;
    tonic_prost_build::configure()
        .build_client(false)
        .build_transport(false)
        .extern_path(".truenear.v1", "::truenear_proto::v1")
        .codec_path("crate::grpc::codec::CheckedCodec")
        .compile_fds(descriptors)?;
    println!("cargo::rerun-if-changed={CONSOLE}");
    let table = format!("&[{}]", console_files("")?);
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("console.rs"), table)?)
}

/// A row for each file under `folder`. Files of other types, such as an editor's, are passed over.
fn console_files(folder: &str) -> Result<String, Box<dyn Error>> {
    let mut entries = fs::read_dir(Path::new(CONSOLE).join(folder))?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut rows = String::new();
    for entry in entries {
        let name = format!("{folder}{}", entry.file_name().display());
        if entry.file_type()?.is_dir() {
            rows += &console_files(&format!("{name}/"))?;
        }
        let media_type = match name.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("js") => "text/javascript; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => continue,
        };
        let path = format!("/{CONSOLE}/{name}");
        rows += &format!(
            r#"({name:?}, {media_type:?}, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), {path:?}))),"#
        );
    }
    Ok(rows)
}
