//! An open request, in memory that C provides, so that none is allocated.

use std::ptr::NonNull;

use iolog::{Error, Op, OpKind, Request, Result, Token};

use crate::arguments::given;
use crate::fork::Owner;
use crate::logger::iolog_logger;

/// A request between its start and its end. You provide the memory, such as a field of your own request.
///
/// It needs no setting up. While it is open, it must not be moved, freed or started again. End it once, on any
/// thread, with iolog_complete(), iolog_complete_short(), iolog_cancel() or iolog_abandon(). Those refuse an
/// entry that has ended, has been moved, or whose start failed.
#[repr(C)]
pub struct iolog_entry {
    opaque: [u64; 12],
}

pub(crate) struct OpenRequest {
    pub(crate) token: Token,
    pub(crate) started: Started,
}

#[derive(Clone, Copy)]
pub(crate) struct Started {
    pub(crate) op: OpKind,
    pub(crate) length_bytes: u64,
    pub(crate) owner: Owner,
    pub(crate) log_id: u64,
}

#[repr(C)]
struct Layout {
    /// Made from its address while it is open, which no copy or leftover is likely to match.
    seal: u64,
    request: OpenRequest,
}

const _: () = assert!(
    size_of::<Layout>() <= size_of::<iolog_entry>()
        && align_of::<Layout>() <= align_of::<iolog_entry>()
);

pub(crate) struct Entry(NonNull<Layout>);

impl Entry {
    /// It must be null, or an `iolog_entry` that no other thread uses meanwhile.
    #[inline(always)]
    pub(crate) unsafe fn new(entry: *mut iolog_entry) -> Result<Self> {
        given(NonNull::new(entry.cast()), "entry").map(Self)
    }

    #[inline(always)]
    fn seal(&self) -> u64 {
        self.0.addr().get() as u64 ^ 0xd1b5_4a32_d192_ed03
    }

    #[inline(always)]
    pub(crate) fn clear(&mut self) {
        // SAFETY: The seal comes first.
        unsafe { self.0.cast().write(0_u64) }
    }

    #[inline(always)]
    pub(crate) fn start<'a>(
        &mut self,
        log: &iolog_logger,
        op: Op<'a>,
        request: impl FnOnce(Op<'a>) -> Request<'a>,
    ) -> Result<()> {
        op.validate()?;
        let (layout, length_bytes) = (self.0.as_ptr(), op.length_bytes());
        // SAFETY: It fits. The token goes straight to its place, since a copy would stall the processor.
        unsafe {
            (&raw mut (*layout).request.token).write(log.logger.start(request(op)));
            (*layout).request.started =
                Started { op: op.kind(), length_bytes, owner: log.owner, log_id: log.log_id };
            (*layout).seal = self.seal();
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn request(&self) -> Result<&OpenRequest> {
        // SAFETY: The seal comes first.
        if unsafe { self.0.cast::<u64>().read() } != self.seal() {
            return Err(Error::invalid(
                "the entry is not open: it has ended, was moved, or its start failed",
            ));
        }
        // SAFETY: Only `open` makes that seal.
        let request = unsafe { &self.0.as_ref().request };
        request.started.owner.check().map(|()| request)
    }

    /// Ends it.
    #[inline(always)]
    pub(crate) fn take(mut self) -> Result<Token> {
        // SAFETY: Without its seal, it is not read again.
        let token = unsafe { (&raw const self.request()?.token).read() };
        self.clear();
        Ok(token)
    }
}
