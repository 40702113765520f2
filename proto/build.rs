//! Compiles the `.proto` files without `protoc`.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

const PUBLIC: [&str; 4] = [
    "withy/v1/kv.proto",
    "withy/v1/catalog.proto",
    "withy/v1/cluster.proto",
    "withy/v1/query.proto",
];
const PEER: [&str; 2] = ["withy/peer/v1/peer.proto", "withy/peer/v1/tasks.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=withy");

    let out_dir = PathBuf::from(env::var("OUT_DIR")?);

    // Source info keeps the comments, which server reflection serves too.
    let mut public = protox::Compiler::new(["."])?;
    public
        .include_source_info(true)
        .include_imports(true)
        .open_files(PUBLIC)?;
    fs::write(
        out_dir.join("public.bin"),
        public.encode_file_descriptor_set(),
    )?;

    let all = protox::compile(PUBLIC.into_iter().chain(PEER), ["."])?;
    fs::write(
        out_dir.join("all.bin"),
        protox::prost_reflect::prost::Message::encode_to_vec(&all),
    )?;
    let mut messages = tonic_prost_build::Config::new();
    messages.enable_type_names();
    tonic_prost_build::configure()
        .codec_path("crate::codec::StrictCodec")
        .btree_map(".")
        .bytes(".withy.store")
        .bytes(".withy.peer")
        .bytes(".withy.v1.Function.module")
        .extern_path(".withy.v1.WatchResponse", "crate::WatchResponse")
        .boxed(".withy.peer.v1.GroupError.lock")
        .compile_fds_with_config(all, messages)?;
    Ok(())
}
