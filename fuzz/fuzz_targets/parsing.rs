//! What every parser's target does: read any bytes to their end or to an error, without a panic.

use std::io::Cursor;

use iolog::Source;
use iolog_formats::{Format, Inventory, Level, Trace};

pub fn parse(format: Format, bytes: &[u8]) {
    let levels: &[_] = match format {
        Format::Blktrace | Format::Blkparse | Format::Ftrace => &[None, Some(Level::Queue)],
        _ => &[None],
    };
    // Without a format, the bytes go through detection too.
    let ways = levels.iter().map(|&level| (Some(format), level)).chain([(None, None)]);
    for (format, level) in ways {
        let options = Trace::options().format(format).level(level);
        if let Ok(mut trace) = options.read(Cursor::new(bytes.to_vec()), "input")
            && Inventory::take(&mut trace).is_ok()
        {
            assert!(trace.end().is_some(), "a trace that was read to its end says which end");
        }
    }
}
