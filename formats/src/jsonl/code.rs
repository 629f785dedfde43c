//! The keys for stacks, mappings and registers.

use std::collections::BTreeMap;
use std::sync::Arc;

use iolog::{Error, Frame, Mapping, Module, RegisterMask, Registers, Result};
use serde::{Deserialize, Serialize};

/// As text, because many JSON readers round a 64-bit number.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct Hexadecimal(u64);

impl From<Hexadecimal> for String {
    fn from(number: Hexadecimal) -> Self {
        format!("{:#x}", number.0)
    }
}

impl TryFrom<String> for Hexadecimal {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let number = text.strip_prefix("0x").and_then(|text| u64::from_str_radix(text, 16).ok());
        number.map(Self).ok_or("expected 0x and up to 16 hexadecimal digits")
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FrameKeys {
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    build_id: Option<String>,
    address: Hexadecimal,
}

impl From<&Frame> for FrameKeys {
    fn from(frame: &Frame) -> Self {
        let (path, build_id) = (frame.module.path.clone(), frame.module.build_id.clone());
        Self { path, build_id, address: Hexadecimal(frame.address) }
    }
}

impl From<FrameKeys> for Frame {
    fn from(keys: FrameKeys) -> Self {
        Self::new(Arc::new(Module::new(keys.path, keys.build_id)), keys.address.0)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct MappingKeys {
    address: Hexadecimal,
    length: u64,
    module_address: Hexadecimal,
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    build_id: Option<String>,
}

impl From<&Mapping> for MappingKeys {
    fn from(mapping: &Mapping) -> Self {
        Self {
            address: Hexadecimal(mapping.address),
            length: mapping.length_bytes,
            module_address: Hexadecimal(mapping.module_address),
            path: mapping.module.path.clone(),
            build_id: mapping.module.build_id.clone(),
        }
    }
}

impl From<MappingKeys> for Mapping {
    fn from(keys: MappingKeys) -> Self {
        let module = Arc::new(Module::new(keys.path, keys.build_id));
        Self::new(keys.address.0, keys.length, keys.module_address.0, module)
    }
}

pub(super) type RegisterKeys = BTreeMap<String, Hexadecimal>;

pub(super) fn register_keys(registers: Registers<'_>) -> RegisterKeys {
    registers.iter().map(|(name, value)| (name.to_owned(), Hexadecimal(value))).collect()
}

pub(super) fn registers<'a>(
    keys: &RegisterKeys,
    values: &'a mut Vec<u64>,
) -> Result<Registers<'a>> {
    let mut bits = 0;
    for key in keys.keys() {
        let mask: RegisterMask = key.parse()?;
        if !mask.names().eq([key.as_str()]) {
            return Err(Error::invalid(format_args!("{key:?} is not a register in lower case")));
        }
        bits |= mask.bits();
    }
    let mask = RegisterMask::new(bits)?;
    *values = mask.names().filter_map(|name| Some(keys.get(name)?.0)).collect();
    Registers::new(mask, values)
}
