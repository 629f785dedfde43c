//! What can be done about an error or a warning of a recording.

/// What can be done, as [`iolog::Error::hint`] and [`iolog::Warning::hint`] give it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Hint {
    /// Record through a FUSE mount.
    Mount,
    /// Record through a FUSE mount or the tracer, which give the program a path.
    GivePath,
    /// Record a file system on a loop device on a FUSE mount.
    MountFileSystem,
    /// Be root, or have the tracer start the program.
    Launch,
    /// Give a size, which creates the image.
    Size,
    /// Do not log hole punches as discards.
    NoPunchAsDiscard,
    /// Choose a loopback address, or allow remote clients.
    AllowRemote,
}
