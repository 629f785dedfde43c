//! What a logger has done so far.

/// A logger's totals, for all its disks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Requests whose start is in the log.
    pub requests: u64,
    /// Of those, how many have not ended.
    pub open_requests: u64,
    /// Of those, how many ended because their token was dropped.
    pub abandoned_requests: u64,
    /// The bytes that its reads asked for.
    pub read_bytes: u64,
    /// The bytes that its writes asked for.
    pub written_bytes: u64,
    /// The bytes of log that have reached the output, in all its files.
    pub log_bytes: u64,
    /// Events that were dropped. Those that went by while it was switched off are not counted.
    pub lost_events: u64,
    /// Payloads that could not be fetched.
    pub missing_payloads: u64,
}
