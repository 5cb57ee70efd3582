//! Generates the gRPC server around this crate's codec. The messages come from `truenear-proto`.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../../proto");
    let descriptors = protox::compile(["truenear/v1/truenear.proto"], ["../../proto"])?;
    tonic_prost_build::configure()
        .build_client(false)
        .build_transport(false)
        .extern_path(".truenear.v1", "::truenear_proto::v1")
        .codec_path("crate::grpc::codec::CheckedCodec")
        .compile_fds(descriptors)?;
    Ok(())
}
