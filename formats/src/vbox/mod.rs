//! VirtualBox's two logs: VDIOLOG, and the trace log that replaced it.

pub(crate) mod export;
pub(crate) mod import;
pub(crate) mod trace_log;

use iolog::{Errno, OpKind, Result};

pub(crate) const MAGIC: &[u8] = b"VDIOLOG\0";
const WRITE_DATA: u32 = 2;
const READ_DATA: u32 = 4;
const START: u32 = 1;
const COMPLETE: u32 = 2;
/// In the order of their numbers, which begin at 1.
const KINDS: [OpKind; 4] = [OpKind::Read, OpKind::Write, OpKind::Flush, OpKind::Discard];

const DISK_IO_ERROR: i32 = -150;
/// VirtualBox's status codes with the errno that each stands for. All other failures are `EIO`.
const STATUSES: [(i32, u32); 4] = [(-2, 22), (-8, 12), (-113, 30), (-152, 28)];

/// Positive codes are successes with a remark.
fn status_of(code: i32) -> Result<(), Errno> {
    match STATUSES.iter().find(|known| known.0 == code) {
        _ if code >= 0 => Ok(()),
        Some(known) => crate::assembly::status(known.1),
        None => Err(Errno::EIO),
    }
}

fn code_of(status: Result<(), Errno>) -> i32 {
    let code = |errno: Errno| STATUSES.iter().find(|known| known.1 == errno.get()).map(|k| k.0);
    status.map_or_else(|errno| code(errno).unwrap_or(DISK_IO_ERROR), |()| 0)
}
