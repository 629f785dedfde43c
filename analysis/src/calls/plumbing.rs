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
/// The C library's entry points, for a program that is linked statically. Its inner names begin
/// with an underscore.
const C_FUNCTIONS: &str = "read readv pread preadv preadv2 write writev pwrite pwritev pwritev2 \
    fsync fdatasync syncfs sync fallocate posix_fallocate ftruncate truncate open openat creat ioctl \
    syscall fopen fclose fflush fread fwrite fputs fputc fprintf vfprintf fseek exit new_do_write";

pub(super) fn is_plumbing(call: &Call) -> bool {
    MODULES.iter().any(|name| call.module_name().starts_with(name))
        || match (&call.file, &call.function) {
            // A name can mislead: a program may have a `write` or a `core` of its own.
            (Some(file), _) => is_plumbing_file(file),
            (None, Some(name)) if name.ends_with(')') || name.ends_with(") const") => {
                is_cpp_library(name)
            }
            (None, Some(name)) if name.contains("::") => is_plumbing_path(name),
            (None, Some(name)) => is_c_library(name),
            (None, None) => false,
        }
}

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
        || ["/lib/rustlib/src/", "/include/c++/"].iter().any(|part| path.contains(part))
        || name.is_some_and(|name| CRATES[3..].contains(&name))
}

/// `<T as Trait>::method` is the program's if either is.
fn is_plumbing_path(name: &str) -> bool {
    name.splitn(2, " as ").all(|path| {
        let path = path.trim_start_matches(['<', '&']).trim_start_matches("mut ");
        path.split_once("::").is_none_or(|parts| CRATES.contains(&parts.0))
    })
}

/// The name of a template begins with its return type.
fn is_cpp_library(name: &str) -> bool {
    let mut depth = 0;
    let outside_brackets = name.chars().filter(|&letter| {
        depth += i32::from(letter == '<') - i32::from(letter == '>');
        depth == 0
    });
    let head = String::from_iter(outside_brackets.take_while(|&letter| letter != '('));
    head.rsplit(' ').next().is_some_and(|name| name.starts_with("std::"))
}

fn is_c_library(name: &str) -> bool {
    name.starts_with('_') || C_FUNCTIONS.split(' ').any(|own| own == name.trim_end_matches("64"))
}

#[cfg(test)]
mod tests {
    use super::{Call, is_plumbing};

    #[test]
    fn a_program_is_told_from_its_runtime_with_and_without_source_files() {
        for (function, file, wanted) in [
            ("core::write_page(int)", None, false),
            ("core::write_page", Some("/db/core/src/page.cc"), false),
            ("std::string save<int>(int)", None, false),
            ("std::basic_filebuf<char, std::char_traits<char> >::sync()", None, true),
            ("<std::fs::File as db::Pager>::put_page", None, false),
            ("<db::Log as std::io::Write>::write", None, false),
            ("<&std::fs::File as std::io::Write>::write", None, true),
            ("write_at", Some("/rustc/5980/library/std/src/fs.rs"), true),
            ("start", Some("/registry/iolog-0.1.0/src/logger/mod.rs"), true),
            ("save", Some("/iolog-demo/src/main.rs"), false),
            ("write", Some("/db/disk.c"), false),
            ("__new_fclose", None, true),
            ("posix_fallocate64", None, true),
        ] {
            let (function, file) = (Some(function.into()), file.map(String::from));
            let call =
                Call { function, file, line: None, module: "db".into(), address: 0, problem: None };
            assert_eq!(is_plumbing(&call), wanted, "{call:?}");
        }
    }
}
