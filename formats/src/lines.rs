//! Text as people save it: any line ends, a byte order mark, UTF-16, blank lines and comments.

use std::io::{BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use iolog::{Error, Result, limits};

use crate::input::Input;

const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";

/// `input` as UTF-8, given its first bytes.
fn as_utf8<'a>(input: impl Read + Send + 'a, is_utf16: bool) -> Box<dyn Read + Send + 'a> {
    if is_utf16 { Box::new(DecodeReaderBytesBuilder::new().build(input)) } else { Box::new(input) }
}

fn is_utf16(head: &[u8]) -> bool {
    matches!(head, [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
}

/// The first lines with content, for telling a file's format. The last may be cut.
pub(crate) fn head_lines(head: &[u8], most_lines: usize) -> Vec<String> {
    let mut bytes = Vec::new();
    // Memory cannot fail to be read, and bad UTF-16 is replaced.
    let _ = as_utf8(head, is_utf16(head)).read_to_end(&mut bytes);
    let lines = bytes.split(|byte| matches!(byte, b'\n' | b'\r')).filter_map(content);
    lines.take(most_lines).map(|line| String::from_utf8_lossy(line).into_owned()).collect()
}

#[inline]
fn trim(line: &[u8]) -> &[u8] {
    // Files that were joined have a mark on any line.
    line.strip_prefix(UTF8_MARK).unwrap_or(line).trim_ascii()
}

/// A line without the space around it, unless it is blank or a comment.
#[inline]
fn content(line: &[u8]) -> Option<&[u8]> {
    let line = trim(line);
    // DOS ends a file with Ctrl-Z.
    (!matches!(line, [] | [b'#', ..] | [0x1a])).then_some(line)
}

/// Gives the lines that have content, and knows their numbers.
pub(crate) struct Lines {
    input: BufReader<Box<dyn Read + Send>>,
    line: Vec<u8>,
    number: u64,
    most_bytes: u64,
    has_newline: bool,
    after_return: bool,
}

impl Lines {
    /// A line longer than `most_bytes` is an error.
    pub(crate) fn new(input: Input, most_bytes: u64) -> Self {
        let is_utf16 = is_utf16(input.head());
        let input = BufReader::with_capacity(64 << 10, as_utf8(input, is_utf16));
        Self {
            input,
            line: Vec::new(),
            number: 0,
            most_bytes,
            has_newline: true,
            after_return: false,
        }
    }

    /// Moves to the next line with content. `false` at the end.
    pub(crate) fn advance(&mut self) -> Result<bool> {
        self.advance_past(|_| {})
    }

    /// The same, showing each comment on the way to `see_comment`, with its `#`.
    #[inline]
    pub(crate) fn advance_past(&mut self, mut see_comment: impl FnMut(&[u8])) -> Result<bool> {
        loop {
            self.number += 1;
            self.read_line().map_err(|error| self.locate(error))?;
            if content(&self.line).is_some() {
                return Ok(true);
            }
            if let comment @ [b'#', ..] = trim(&self.line) {
                see_comment(comment);
            }
            if !self.has_newline {
                return Ok(false);
            }
        }
    }

    fn read_line(&mut self) -> Result<()> {
        self.line.clear();
        loop {
            let buffer = match self.input.fill_buf() {
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
                buffer => buffer?,
            };
            if std::mem::take(&mut self.after_return) && buffer.first() == Some(&b'\n') {
                self.input.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            let part = &buffer[..end.unwrap_or(buffer.len())];
            limits::check(
                (self.line.len() + part.len()) as u64,
                self.most_bytes,
                "or more bytes in a line",
            )?;
            self.line.extend_from_slice(part);
            self.has_newline = end.is_some();
            self.after_return = end.is_some_and(|end| buffer[end] == b'\r');
            let used = part.len() + usize::from(self.has_newline);
            self.input.consume(used);
            if self.has_newline || used == 0 {
                return Ok(());
            }
        }
    }

    /// The current line, without the space around it.
    #[inline]
    pub(crate) fn line(&self) -> &[u8] {
        content(&self.line).unwrap_or_default()
    }

    /// False only for a last line, which a killed writer may then have cut anywhere.
    pub(crate) fn has_newline(&self) -> bool {
        self.has_newline
    }

    /// Whether space follows the current line's last field, which is then whole.
    pub(crate) fn ends_in_space(&self) -> bool {
        self.line.last().is_some_and(u8::is_ascii_whitespace)
    }

    /// Puts the current line's number in front of an error.
    #[cold]
    pub(crate) fn locate(&self, error: Error) -> Error {
        error.at(format_args!("line {}", self.number))
    }
}
