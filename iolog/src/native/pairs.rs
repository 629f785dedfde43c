//! Metadata and contexts as lists of keys and values. Only this module knows of bincode.

use bincode::config::Config;
use serde::Serialize;

use crate::{Context, Error, Result, limits};

/// bincode charges eight bytes for each length it reads, however short, so its limit must be
/// above ours for every list within ours to pass.
const BINCODE_LIMIT_BYTES: usize = 10 * limits::METADATA_BYTES as usize;

fn config() -> impl Config {
    bincode::config::standard().with_limit::<BINCODE_LIMIT_BYTES>()
}

pub(super) fn check_size(size_bytes: u64) -> Result<()> {
    limits::check(size_bytes, limits::METADATA_BYTES, "bytes of metadata")
}

pub(super) fn encode<T: Serialize + AsRef<str>>(pairs: &[(T, T)]) -> Result<Vec<u8>> {
    check_size(pairs.iter().map(|(k, v)| (k.as_ref().len() + v.as_ref().len()) as u64).sum())?;
    let bytes = bincode::serde::encode_to_vec(pairs, config()).map_err(Error::invalid)?;
    check_size(bytes.len() as u64)?;
    Ok(bytes)
}

pub(super) fn decode(bytes: &[u8]) -> Result<Vec<(String, String)>> {
    check_size(bytes.len() as u64)?;
    match bincode::serde::borrow_decode_from_slice::<Vec<(&str, &str)>, _>(bytes, config()) {
        Ok((pairs, used)) if used == bytes.len() => {
            Ok(pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
        }
        Ok(_) => Err(Error::damaged("a list of keys and values has bytes after its end")),
        Err(error) => Err(Error::damaged(error).at("a list of keys and values is malformed")),
    }
}

pub(super) fn encode_context(context: &Context) -> Result<Vec<u8>> {
    let own = [
        ("id", Some(context.id.to_string())),
        ("pid", context.pid.map(|pid| pid.to_string())),
        ("tid", context.tid.map(|tid| tid.to_string())),
        ("name", context.name.clone()),
        ("abi", context.abi.clone()),
    ];
    if let Some((key, _)) = context.extra.iter().find(|pair| own.iter().any(|o| o.0 == pair.0)) {
        return Err(Error::invalid(format_args!("{key:?} cannot be an extra key of a context")));
    }
    let own = own.iter().filter_map(|(key, value)| Some((*key, value.as_deref()?)));
    let extra = context.extra.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    encode(&own.chain(extra).collect::<Vec<_>>())
}

pub(super) fn decode_context(bytes: &[u8]) -> Result<Context> {
    let (mut context, mut id) = (Context::default(), None);
    for (key, value) in decode(bytes)? {
        let number =
            || value.parse().map_err(|_| Error::damaged(format!("a context has a bad {key}")));
        match key.as_str() {
            "id" => id = Some(number()?),
            "pid" => context.pid = Some(number()?),
            "tid" => context.tid = Some(number()?),
            "name" => context.name = Some(value),
            "abi" => context.abi = Some(value),
            _ => context.extra.push((key, value)),
        }
    }
    context.id = id.ok_or_else(|| Error::damaged("a context has no id"))?;
    Ok(context)
}
