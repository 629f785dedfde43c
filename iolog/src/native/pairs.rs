//! Metadata and contexts as lists of keys and values. Only this module knows of bincode.

use bincode::config::Config;
use serde::Serialize;

use crate::{Context, Device, Error, Mapping, Module, Result, limits};

/// bincode charges eight bytes for each length it reads, however short, so its limit must be
/// above ours for every list within ours to pass.
const BINCODE_LIMIT_BYTES: usize = 10 * limits::METADATA_BYTES as usize;

const MAPPING_KEY: &str = "iolog.mapping";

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
    let is_own = |key: &str| key == MAPPING_KEY || own.iter().any(|pair| pair.0 == key);
    if let Some((key, _)) = context.extra.iter().find(|pair| is_own(&pair.0)) {
        return Err(Error::invalid(format_args!("{key:?} cannot be an extra key of a context")));
    }
    let own = own.iter().filter_map(|(key, value)| Some((*key, value.as_deref()?)));
    let extra = context.extra.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let mappings = context.mappings.iter().map(mapping_text).collect::<Result<Vec<_>>>()?;
    let mappings = mappings.iter().map(|text| (MAPPING_KEY, text.as_str()));
    encode(&own.chain(mappings).chain(extra).collect::<Vec<_>>())
}

/// Refuses a context that no log can hold.
#[cold]
pub(crate) fn check_context(context: &Context) -> Result<()> {
    encode_context(context).map(drop)
}

fn mapping_text(mapping: &Mapping) -> Result<String> {
    let Mapping { address, length_bytes, module_address, module } = mapping;
    let (build_id, path) = (module.build_id.as_deref().unwrap_or_default(), &module.path);
    if build_id.contains(' ') {
        return Err(Error::invalid(format_args!("the build id {build_id:?} has a space")));
    }
    Ok(format!("{address:x} {length_bytes:x} {module_address:x} {build_id} {path}"))
}

fn parse_mapping(text: &str) -> Option<Mapping> {
    let mut words = text.splitn(5, ' ');
    let mut number = || u64::from_str_radix(words.next()?, 16).ok();
    let (address, length_bytes, module_address) = (number()?, number()?, number()?);
    let build_id = Some(words.next()?.to_owned()).filter(|id| !id.is_empty());
    let module = Module::new(words.next()?, build_id);
    Some(Mapping::new(address, length_bytes, module_address, module.into()))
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
            MAPPING_KEY => context.mappings.push(
                parse_mapping(&value)
                    .ok_or_else(|| Error::damaged("a context has a bad mapping"))?,
            ),
            _ => context.extra.push((key, value)),
        }
    }
    context.id = id.ok_or_else(|| Error::damaged("a context has no id"))?;
    Ok(context)
}

/// Its own four keys come first, in this order, so that no key of its metadata can be taken for one.
const DEVICE_KEYS: [&str; 4] = ["id", "name", "size", "sector_size"];

pub(super) fn encode_device(device: &Device) -> Result<Vec<u8>> {
    let known = |number: Option<u64>| number.map_or_else(String::new, |number| number.to_string());
    let sector_bytes = device.sector_size_bytes.map(u64::from);
    let values =
        [device.id.to_string(), device.name.clone(), known(device.size_bytes), known(sector_bytes)];
    let own = DEVICE_KEYS.map(String::from).into_iter().zip(values);
    encode(&Vec::from_iter(own.chain(device.metadata.iter().cloned())))
}

pub(crate) fn check_device(device: &Device) -> Result<()> {
    encode_device(device).map(drop)
}

pub(super) fn decode_device(bytes: &[u8]) -> Option<Device> {
    fn known<T: std::str::FromStr>(text: &str) -> Option<Option<T>> {
        if text.is_empty() { Some(None) } else { text.parse().ok().map(Some) }
    }
    let pairs = decode(bytes).ok()?;
    let (own, metadata) = pairs.split_first_chunk::<4>()?;
    let [id, name, size, sector] = own.each_ref().map(|pair| &pair.1);
    own.iter().map(|pair| &pair.0).eq(&DEVICE_KEYS).then_some(Device {
        size_bytes: known(size)?,
        sector_size_bytes: known(sector)?,
        metadata: metadata.to_vec(),
        ..Device::new(id.parse().ok()?, name)
    })
}
