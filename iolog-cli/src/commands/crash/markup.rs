//! What the XML and the HTML of a crash test have in common.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use iolog::{Error, Header, Result};
use iolog_formats::{Escaped, OutputFile};

/// XML 1.0 cannot hold most control characters in any form.
pub(super) fn escaped(text: impl Display) -> String {
    let lines = Vec::from_iter(text.to_string().lines().map(|line| Escaped(line).to_string()));
    let swaps = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;")];
    let text = lines.join("\n").replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    swaps.into_iter().fold(text, |text, (letter, entity)| text.replace(letter, entity))
}

/// It replaces only an empty file or one with the same beginning, so that a slip of the hand costs no log.
pub(super) fn create(path: &Path, kind: &str, beginning: &str) -> Result<OutputFile> {
    let mut head = Vec::new();
    if path.is_file() {
        File::open(path)?.take(beginning.len() as u64).read_to_end(&mut head)?;
    }
    if !beginning.as_bytes().starts_with(&head) {
        return Err(Error::refused(format_args!("it exists and is no {kind}; name another file"))
            .at(path.display()));
    }
    OutputFile::create(path, true, &Header::default())
}
