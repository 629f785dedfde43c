//! Holds the README and the pages under `docs/` to what the product does.
#![cfg(target_os = "linux")]

mod arguments;
mod links;
#[path = "../markdown.rs"]
mod markdown;
mod run;

/// One test for each page, which runs its blocks.
mod page {
    include!(concat!(env!("OUT_DIR"), "/pages.rs"));
}
