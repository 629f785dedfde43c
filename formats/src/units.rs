//! The units that a trace may leave unsaid.

iolog::named! {
    /// What a trace's times count.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    #[non_exhaustive]
    pub enum TimeUnit as "time unit" {
        /// `s`
        Seconds = "s",
        /// `ms`
        Milliseconds = "ms",
        /// `us`
        Microseconds = "us",
        /// `ns`
        Nanoseconds = "ns",
    }
}

impl TimeUnit {
    pub(crate) fn ns(self) -> u64 {
        match self {
            Self::Seconds => 1_000_000_000,
            Self::Milliseconds => 1_000_000,
            Self::Microseconds => 1000,
            Self::Nanoseconds => 1,
        }
    }
}
