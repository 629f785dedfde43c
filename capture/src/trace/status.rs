//! What `/proc` says of a thread.

use std::fs;
use std::path::PathBuf;

use super::sys::Tid;

/// It exists for every thread, although only processes are listed.
pub(super) fn folder(tid: Tid) -> PathBuf {
    format!("/proc/{tid}").into()
}

/// Empty once the thread has gone.
pub(super) fn read(tid: Tid, name: &str) -> String {
    let bytes = fs::read(folder(tid).join(name)).unwrap_or_default();
    String::from_utf8_lossy(&bytes).trim_end_matches('\n').to_owned()
}

/// The first word after `key` and a colon, in a file of such lines.
pub(super) fn word<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?
        .split_whitespace()
        .next()
}

pub(super) fn number(tid: Tid, key: &str) -> Option<u32> {
    word(&read(tid, "status"), key)?.parse().ok()
}

/// The names in a folder that are numbers: processes, threads or descriptors.
pub(super) fn numbers_in(folder: PathBuf) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// For messages.
pub(super) fn name(pid: Tid) -> String {
    format!("{}[{pid}]", read(pid, "comm"))
}
