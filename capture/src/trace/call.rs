//! The system calls that matter, apart from any architecture's way of making them.

/// A run of a tracee's memory. It is laid out as `iovec`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Span {
    pub(super) address: u64,
    pub(super) length_bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Buffers {
    One(Span),
    /// An array of `iovec`.
    List {
        address: u64,
        count: u64,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Transfer {
    pub(super) fd: i32,
    pub(super) is_write: bool,
    pub(super) buffers: Buffers,
    /// `None` for the descriptor's cursor.
    pub(super) offset_bytes: Option<u64>,
    /// `RWF_DSYNC` and its kin.
    pub(super) flags: i32,
}

/// Fields named `address` and `path` point into the tracee.
#[derive(Clone, Copy, Debug)]
pub(super) enum Call {
    Transfer(Transfer),
    Seek {
        fd: i32,
    },
    Flush {
        fd: i32,
    },
    /// Of the file system that holds `fd`, or of all.
    FlushAll {
        fd: Option<i32>,
    },
    Allocate {
        fd: i32,
        mode: i32,
        offset_bytes: u64,
        length_bytes: u64,
    },
    Truncate {
        fd: i32,
        size_bytes: u64,
    },
    TruncatePath {
        path: u64,
        size_bytes: u64,
    },
    /// An open with `O_TRUNC`. One by handle has no path.
    OpenEmpty {
        folder_fd: i32,
        path: Option<u64>,
    },
    /// `openat2`, whose flags lie at `address`.
    OpenHow {
        folder_fd: i32,
        path: u64,
        address: u64,
    },
    Control {
        fd: i32,
        request: u32,
        address: u64,
    },
    Copy {
        from_fd: i32,
        to_fd: i32,
    },
    /// Of a file.
    Map {
        fd: i32,
        rights: i32,
        is_shared: bool,
    },
    Protect {
        rights: i32,
    },
    /// Sets some file's times.
    Touch,
    Mount,
    AioSubmit {
        context: u64,
        count: u64,
        address: u64,
    },
    AioWait {
        context: u64,
    },
    AioDestroy {
        context: u64,
    },
    RingSetup {
        address: u64,
    },
    RingSubmit {
        fd: i32,
        count: u32,
        flags: u32,
    },
}

pub(super) const BLKDISCARD: u32 = 0x1277;
pub(super) const BLKSECDISCARD: u32 = 0x127d;
pub(super) const BLKZEROOUT: u32 = 0x127f;
pub(super) const FICLONE: u32 = 0x4004_9409;
pub(super) const FICLONERANGE: u32 = 0x4020_940d;
/// `SG_IO`, and NVMe's three ways to pass a command through.
const PASSED_THROUGH: [u32; 4] = [0x2285, 0x4030_4e42, 0xc048_4e43, 0xc050_4e48];

/// The `ioctl` requests that can move data. No other is stopped for: a VM makes one for each exit.
pub(super) const CONTROLS: [u32; 9] = {
    let [a, b, c, d] = PASSED_THROUGH;
    [BLKDISCARD, BLKSECDISCARD, BLKZEROOUT, FICLONE, FICLONERANGE, a, b, c, d]
};
