//! The C library. Its doc comments become `include/iolog.h`, so they speak C.

#![cfg(target_os = "linux")]
#![allow(unsafe_code, non_camel_case_types, unreachable_pub)]
#![allow(clippy::missing_safety_doc, reason = "the header says what the caller must promise")]

mod arguments;
mod entry;
mod error;
mod events;
mod fork;
mod logger;
mod options;
mod reader;
mod requests;

#[cfg(test)]
#[test]
fn the_header_is_what_the_code_gives() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_root_or_default(folder);
    let builder = cbindgen::Builder::new().with_config(config).with_src(folder.join("src/lib.rs"));
    let (path, mut header) = (folder.join("include/iolog.h"), Vec::new());
    builder.generate().unwrap().write(&mut header);
    if std::env::var_os("IOLOG_BLESS").is_some() {
        std::fs::write(&path, &header).unwrap();
    }
    assert!(std::fs::read(path).unwrap() == header, "run this with IOLOG_BLESS=1 to update it");
}
