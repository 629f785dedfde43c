//! NBD URIs.

use std::path::Path;

use iolog::{Error, ErrorKind, Result};

use super::wire::{MAX_STRING_BYTES, TCP_PORT};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Address {
    Tcp {
        host: String,
        port: u16,
    },
    /// A path, or after a zero byte a name in Linux's abstract namespace.
    Unix(Vec<u8>),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Uri {
    pub(super) address: Address,
    pub(super) export: Vec<u8>,
}

/// Also true of the forms that are refused, so that none of them ever becomes a file's name.
pub(crate) fn is_uri(name: &Path) -> bool {
    let name = name.to_string_lossy().to_ascii_lowercase();
    let scheme = name.split_once(':').map_or("", |parts| parts.0);
    matches!(scheme.split_once('+').map_or(scheme, |parts| parts.0), "nbd" | "nbds")
}

impl Uri {
    pub(super) fn parse(name: &Path) -> Result<Self> {
        let malformed =
            || Error::invalid("write nbd://HOST[:PORT]/EXPORT or nbd+unix:///EXPORT?socket=PATH");
        let text = name.to_str().ok_or_else(|| Error::invalid("a URI must be UTF-8"))?;
        let (scheme, rest) = text.split_once("://").ok_or_else(malformed)?;
        if rest.contains('#') {
            return Err(Error::invalid("write # as %23"));
        }
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, export) = rest.split_once('/').unwrap_or((rest, ""));
        let address = match (&*scheme.to_ascii_lowercase(), socket_of(query)) {
            ("nbds" | "nbds+unix", _) => {
                return Err(Error::new(ErrorKind::Unsupported, "NBD over TLS is not supported"));
            }
            (_, Err(error)) => return Err(error),
            ("nbd", Ok(None)) => tcp_address(authority).ok_or_else(malformed)?,
            ("nbd+unix", Ok(Some(socket))) if authority.is_empty() => Address::Unix(socket),
            _ => return Err(malformed()),
        };
        let export = unescape(export)?;
        if export.len() > MAX_STRING_BYTES || export.contains(&0) {
            return Err(Error::invalid("the export's name is too long or has a zero byte"));
        }
        Ok(Self { address, export })
    }
}

fn socket_of(query: &str) -> Result<Option<Vec<u8>>> {
    let mut socket = None;
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        match parameter.split_once('=') {
            Some(("socket", path)) if socket.is_none() && !path.is_empty() => {
                socket = Some(unescape(path)?);
            }
            _ => {
                return Err(Error::invalid(format_args!(
                    "cannot use the parameter {parameter:?}: the only one is socket=PATH"
                )));
            }
        }
    }
    Ok(socket)
}

fn tcp_address(authority: &str) -> Option<Address> {
    let (host, rest) = match authority.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']')?,
        None => authority.split_at(authority.find(':').unwrap_or(authority.len())),
    };
    let port = if rest.is_empty() { TCP_PORT } else { rest.strip_prefix(':')?.parse().ok()? };
    (!host.is_empty() && !host.contains('@')).then(|| Address::Tcp { host: host.into(), port })
}

fn unescape(text: &str) -> Result<Vec<u8>> {
    let (mut bytes, mut plain) = (text.bytes(), Vec::new());
    while let Some(byte) = bytes.next() {
        let mut digit = || char::from(bytes.next()?).to_digit(16);
        let byte = match byte {
            b'%' => digit().zip(digit()).map(|(high, low)| (high * 16 + low) as u8),
            _ => Some(byte),
        };
        plain.push(byte.ok_or_else(|| Error::invalid("% needs two hex digits; write % as %25"))?);
    }
    Ok(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn good_uris_are_read() {
        let tcp = |host: &str, port| Address::Tcp { host: host.into(), port };
        for (text, address, export) in [
            ("nbd://h", tcp("h", 10809), ""),
            ("NBD://h:1/", tcp("h", 1), ""),
            ("nbd://h//d", tcp("h", 10809), "/d"),
            ("nbd://[::1]:2/a%20b", tcp("::1", 2), "a b"),
            ("nbd+unix://?socket=s", Address::Unix(b"s".into()), ""),
            ("nbd+unix:///d?socket=%00a/b", Address::Unix(b"\0a/b".into()), "d"),
        ] {
            assert_eq!(Uri::parse(text.as_ref()).unwrap(), Uri { address, export: export.into() });
        }
    }

    #[test]
    fn bad_uris_are_refused_and_are_not_files() {
        let texts = "nbd:// nbd://h:x nbd://h:65536 nbd://::1 nbd://[::1 nbd://u@h nbd://h/%2 \
                     nbd://h/%00 nbd://h?socket=s nbd://h?tls-type=x509 nbd://h/a#b nbds://h \
                     nbd+unix:/// nbd+unix://s?socket=s nbd+vsock://1 nbd:unix:/s";
        for text in texts.split(' ') {
            assert!(is_uri(text.as_ref()) && Uri::parse(text.as_ref()).is_err(), "{text}");
        }
        assert!(!["nbd", "nbd.raw", "./nbd:1", "/dev/nbd0"].iter().any(|t| is_uri(t.as_ref())));
    }
}
