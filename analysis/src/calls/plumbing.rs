//! Tells the code that only passes a request on from the code that wanted it.

use super::Call;

const MODULES: [&str; 8] = [
    "libc.so",
    "libc-2.",
    "libpthread",
    "ld-linux",
    "ld-musl",
    "libaio.so",
    "libstdc++",
    "libstd-",
];
const CRATES: [&str; 7] = ["std", "core", "alloc", "backtrace", "iolog", "nix", "rustix"];
/// The C library's entry points, for a program that is linked statically.
const C_FUNCTIONS: [&str; 20] = [
    "read",
    "readv",
    "pread",
    "preadv",
    "preadv2",
    "write",
    "writev",
    "pwrite",
    "pwritev",
    "pwritev2",
    "fsync",
    "fdatasync",
    "fallocate",
    "ftruncate",
    "open",
    "syscall",
    "fflush",
    "fwrite",
    "new_do_write",
    "_start",
];
const C_PREFIXES: [&str; 6] =
    ["__libc_", "__GI_", "_IO_", "__syscall", "__internal_syscall", "__rust_"];

pub(super) fn is_plumbing(call: &Call) -> bool {
    MODULES.iter().any(|name| call.module_name().starts_with(name))
        || call.file.as_deref().is_some_and(is_plumbing_file)
        || call.function.as_deref().is_some_and(|name| {
            // With debug information, the program's own `write` can be told by its file.
            is_plumbing_path(name) || (call.file.is_none() && is_c_function(name))
        })
}

/// For inlined functions, whose names can lack their crate.
fn is_plumbing_file(path: &str) -> bool {
    let folder = path.rsplit_once("/src/").and_then(|parts| parts.0.rsplit('/').next());
    let name = folder.map(|folder| {
        let is_versioned = |parts: &(&str, &str)| parts.1.starts_with(|c: char| c.is_ascii_digit());
        folder.split_once('-').filter(is_versioned).map_or(folder, |parts| parts.0)
    });
    // A program may well have a folder called `core` of its own.
    ["/rustc/", "library/std/", "library/core/", "/usr/include/"]
        .iter()
        .any(|root| path.starts_with(root))
        || path.contains("/lib/rustlib/src/")
        || name.is_some_and(|name| CRATES[3..].contains(&name))
}

/// `<T as Trait>::method` belongs to `T`.
fn is_plumbing_path(name: &str) -> bool {
    let name = name.trim_start_matches(['<', '&']).trim_start_matches("mut ");
    name.split_once("::").is_some_and(|parts| CRATES.contains(&parts.0))
}

fn is_c_function(name: &str) -> bool {
    C_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || C_FUNCTIONS.contains(&name)
        || C_FUNCTIONS.contains(&name.trim_start_matches("__").trim_end_matches("64"))
}
