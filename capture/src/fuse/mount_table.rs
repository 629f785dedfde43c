//! Reads the kernel's list of mounts, which unlike a look at a folder never waits for a server.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use iolog::{Error, Result};

const TABLE: &str = "/proc/self/mountinfo";

pub(super) struct Entry {
    /// The mount's number. It and the device are given to others once the mount is gone.
    pub(super) id: u64,
    /// As `major:minor`.
    pub(super) device: String,
    pub(super) folder: PathBuf,
    parent_id: u64,
}

pub(super) fn read() -> Result<Vec<Entry>> {
    let table = fs::read(TABLE).map_err(|error| Error::from(error).at(TABLE))?;
    Ok(table.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

/// The mount that shows at `folder`, which must be canonical.
pub(super) fn top_at(folder: &Path) -> Result<Option<Entry>> {
    let mut stack = read()?;
    stack.retain(|entry| entry.folder == folder);
    let is_top = |entry: &Entry| {
        !stack.iter().any(|other| other.parent_id == entry.id && other.id != entry.id)
    };
    Ok(stack.iter().rposition(is_top).map(|top| stack.swap_remove(top)))
}

fn parse(line: &[u8]) -> Option<Entry> {
    let mut fields = line.split(|&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let (id, parent_id) = (text()?.parse().ok()?, text()?.parse().ok()?);
    let device = text()?.to_owned();
    Some(Entry { id, device, folder: unescape(fields.nth(1)?), parent_id })
}

/// White space and backslashes come as a backslash and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        path.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}
