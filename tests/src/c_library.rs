//! The C library, installed in a test's folder as a user would install it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crate::outside::{can_run, has};
use crate::scratch::{Finished, Scratch};

/// Lets a shell in that folder find it.
pub const ENVIRONMENT: &str =
    "export PKG_CONFIG_PATH=$PWD/.local/lib/pkgconfig LD_LIBRARY_PATH=$PWD/.local/lib";

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Cargo builds no C library for a test by itself.
fn build() -> PathBuf {
    let built = Command::new(env!("CARGO"))
        .args([
            "build",
            "--locked",
            "--package=iolog-capi",
            "--message-format=json-render-diagnostics",
        ])
        .args((!cfg!(debug_assertions)).then_some("--release"))
        .current_dir(root())
        .output()
        .unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let messages =
        serde_json::Deserializer::from_slice(&built.stdout).into_iter::<serde_json::Value>();
    let library =
        messages.flatten().find(|message| message["target"]["kind"][0] == "cdylib").unwrap();
    Path::new(library["filenames"][0].as_str().unwrap()).parent().unwrap().to_owned()
}

/// Installs it under `.local`, and links `capi` and the tests' own sources, `c`. Says whether it could.
pub fn install(scratch: &Scratch) -> bool {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    if !can_run(cfg!(target_os = "linux"), "Linux") || !has(&["cc", "pkg-config"]) {
        return false;
    }
    let (root, built) = (root().display(), BUILT.get_or_init(build).display());
    scratch.ok(&format!("ln -s '{root}/capi' '{root}/tests/data/c' ."));
    scratch.ok(&format!("capi/install .local '{built}'"));
    true
}

/// Runs shell commands that use it. They cannot have single quotes.
pub fn shell(scratch: &Scratch, commands: &str) -> Finished {
    scratch.run(&format!("timeout 170 sh -ec '{ENVIRONMENT}; {commands}'"))
}

/// How a program is linked with it.
#[derive(Clone, Copy, Debug)]
pub enum Linking {
    /// With `libiolog.so`.
    Shared,
    /// With `libiolog.a`.
    Static,
}

/// Compiles C, which must give no warning.
#[track_caller]
pub fn compile(scratch: &Scratch, arguments: &str, linking: Linking) {
    let library = match linking {
        Linking::Shared => "$(pkg-config --cflags --libs iolog)",
        Linking::Static => {
            "$(pkg-config --cflags --libs --static iolog | sed s/-liolog/-l:libiolog.a/)"
        }
    };
    shell(
        scratch,
        &format!("cc -std=c99 -O2 -g -pthread -Wall -Wextra -Werror {arguments} {library}"),
    )
    .status(0);
}
