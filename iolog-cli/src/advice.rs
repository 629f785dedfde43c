//! Words the libraries' hints, in terms of this command's flags.

use iolog::{Error, Warning};
use iolog_formats::{Format, Preview};

/// Puts the advice after the message of an error or a warning, whichever crate's hint it has.
macro_rules! worded {
    ($subject:expr) => {{
        let advice = $subject
            .hint()
            .map(formats)
            .or($subject.hint().map(replay))
            .or($subject.hint().map(crash));
        #[cfg(target_os = "linux")]
        let advice = advice.or($subject.hint().map(capture));
        match advice.filter(|advice| !advice.is_empty()) {
            Some(advice) => format!("{}; {advice}", $subject),
            None => $subject.to_string(),
        }
    }};
}

pub(crate) fn of_error(error: &Error) -> String {
    match error.hint::<iolog::state::Unmatched>() {
        Some(_) => format!("{error}; give --image NAME=PATH for each, or choose one with --device"),
        None if error.hint::<iolog::state::OfFolder>().is_some() => {
            format!("{error}; --device PATH takes one of its files as a disk")
        }
        None => worded!(error),
    }
}

/// The lines to print under an error about a table that must be described.
pub(crate) fn below_error(error: &Error) -> Vec<String> {
    let Some(Preview { lines, columns, format, .. }) = error.hint() else { return Vec::new() };
    let unit = if *format == Some(Format::Disksim) { " --time-unit s, ms, us or ns" } else { "" };
    let likely =
        format.map(|format| format!("If it is a {format} trace, give --format {format}{unit}."));
    let ways = [
        "Say what its columns hold, starting from".to_owned(),
        format!("  --columns {columns}"),
        "The roles are op, offset and length, and if it has them time, end, duration, device, error, pid, name, queue and action.".into(),
        "A UNIT is s, ms, us or ns for a time, and else bytes or sectors. Give the meaning of codes as in --ops 1=read,0=write.".into(),
        "If it has no offsets, record again with iolog record or blktrace.".into(),
    ];
    lines.iter().map(|line| format!("  {line}")).chain(likely).chain(ways).collect()
}

/// For a command that has `other` ways than --device to take a log of several disks.
pub(crate) fn offering(other: &'static str) -> impl Fn(Error) -> Error {
    move |error| match error.hint() {
        Some(iolog_formats::Hint::Device) => {
            Error::new(error.kind(), format_args!("{}, or {other}", of_error(&error)))
        }
        _ => error,
    }
}

pub(crate) fn of_warning(warning: &Warning) -> String {
    match warning.kind() {
        iolog::WarningKind::UnwatchedSyncs => format!("{warning}; record with --watch-sync"),
        _ => worded!(warning),
    }
}

fn formats(hint: &iolog_formats::Hint) -> String {
    use iolog_formats::{Choice, Hint};
    String::from(match hint {
        Hint::Format(Some(format)) => {
            return format!("if it is a {format} trace, give --format {format}");
        }
        Hint::Format(None) => {
            "if it is one, name it with --format, or describe a table with --columns"
        }
        Hint::Device => "choose one with --device",
        Hint::Level(level) => return format!("use --level {level}"),
        Hint::TimeUnit => "give --time-unit to say what the times count",
        Hint::BlockBytes => "--block-size changes that",
        Hint::FioWait(other) => return format!("the other reading is --fio-wait {other}"),
        Hint::LeaveOut(Choice::Device) => "leave out --device",
        Hint::LeaveOut(Choice::Level) => "leave out --level",
        Hint::LeaveOut(Choice::TimeUnit) => "leave out --time-unit",
        Hint::LeaveOut(Choice::BlockBytes) => "leave out --block-size",
        Hint::LeaveOut(Choice::FioWait) => "leave out --fio-wait",
        Hint::LeaveOut(Choice::Columns) => "leave out --columns or --format",
        Hint::LeaveOut(Choice::Ops) => "leave out --ops",
        Hint::Ops => "say what the codes mean with --ops, as in --ops 1=read,0=write",
        Hint::Columns => "if blkparse had -f, describe its columns with --columns",
        Hint::Repair => "iolog check --repair saves what is whole",
        Hint::NoPayloads => "--payloads none exports the requests alone",
        Hint::Window => "export a part with --from or --until",
        Hint::SectorSize => "give --sector-size a power of two from 512",
        Hint::Overwrite => "use --force to replace it",
        Hint::ImageFormat => "say what it is with --image-format",
        Hint::AllowAnyBacking => "use --allow-backing if you trust the image",
        Hint::NoDirect => "leave out --direct",
        _ => "",
    })
}

fn replay(hint: &iolog_replay::Hint) -> String {
    use iolog_replay::Hint;
    String::from(match hint {
        Hint::FitOffsets => "use a larger one, or --wrap or --scale",
        Hint::Size(Some(bytes)) => {
            return format!("use a larger one, or accept it with --size {bytes}");
        }
        Hint::Size(None) => "give --size",
        Hint::Align(bytes) => {
            return format!("leave out --direct, or round requests with --align {bytes}");
        }
        Hint::Fill => "allow that with --fill random or --fill zero, or use --read-only",
        Hint::SkipResizes => "use a file, or --skip resize",
        Hint::LeaveOutResizes => "--skip resize leaves those out",
        Hint::AnyBase => "replay onto a copy of the base, or use --any-base or --force",
        Hint::KeepBase => {
            "record with --save-base and replay onto a copy of that, or accept this with --any-base"
        }
        Hint::Threads => "use --engine threads",
        Hint::ZeroDiscards => "--zero-discards makes them zeros",
        Hint::Slower => "try a lower --speed, a higher --depth or --closed-loop",
        Hint::Direct => "--direct measures the device",
        Hint::Prefill => "--prefill writes them first",
        Hint::MatchOutput => "try --match",
        _ => "",
    })
}

fn crash(hint: &iolog_crash::Hint) -> String {
    use iolog_crash::Hint;
    String::from(match hint {
        Hint::RecordWithoutGaps => {
            "record without a ring, without dropping events, and with --mount if tracing could not see all"
        }
        Hint::RecordWriteData => "record with --writes data",
        Hint::GiveBase => "give its base, the copy that record --save-base keeps",
        Hint::KeepBase => {
            "record with --save-base, which keeps what a ring or --keep lets go; if you did, LOG.folded or a segment is missing, or the recorder was restarted"
        }
        Hint::EarlierPoint => "choose an earlier point",
        Hint::UseWholeLog => "use the whole log with --from",
        Hint::FewerPieces => "use a larger --atomic, or --discard-zeroes if they are discards",
        Hint::RerunChecker => "use --state ID --keep-failures DIR -- CHECKER",
        Hint::AtOrUntil => "with --at, leave out --until",
        _ => "",
    })
}

#[cfg(target_os = "linux")]
fn capture(hint: &iolog_capture::Hint) -> String {
    use iolog_capture::Hint;
    String::from(match hint {
        Hint::Mount => {
            "--mount DIR records it all, without ptrace, and for a folder so does --fuse"
        }
        Hint::GivePath => "a program that wants a path needs --mount DIR or --trace",
        Hint::MountFileSystem => {
            "to record all its files, name their folder in place of the image, or put a file system on a loop device on --mount DIR"
        }
        Hint::Launch => "use sudo, or start the program with --trace",
        Hint::Size => "--size creates it",
        Hint::NoPunchAsDiscard => "leave out --punch-as-discard",
        Hint::AllowRemote => "choose a loopback address, or accept that with --allow-remote",
        _ => "",
    })
}
