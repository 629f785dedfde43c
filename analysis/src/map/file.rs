//! A map as a compact file. `docs/analysis.md` defines its bytes.

use std::io::{Read, Write};

use iolog::{Error, ErrorKind, Result};

use super::{DiskMap, Run, State};

const MAGIC: &[u8; 8] = b"IOLOGMAP";
const VERSION: u8 = 1;
const DURABLE: [Option<bool>; 3] = [None, Some(false), Some(true)];

impl DiskMap {
    /// Writes it in the form that [`load`](Self::load) reads. The runs must be in disk order.
    pub fn save(&self, mut out: impl Write) -> Result<()> {
        let mut bytes = [&MAGIC[..], &[VERSION, self.complete.into()]].concat();
        leb128::write::unsigned(&mut bytes, self.extents.len() as u64)?;
        let mut end_bytes = 0;
        for run in &self.extents {
            let end = run.offset_bytes.checked_add(run.length_bytes);
            let (Some(skip_bytes), Some(end)) = (run.offset_bytes.checked_sub(end_bytes), end)
            else {
                return Err(Error::invalid("the map's runs overlap or are out of order"));
            };
            bytes.push(run.state as u8 | run.durable.map_or(0, |yes| 1 + u8::from(yes)) << 2);
            leb128::write::unsigned(&mut bytes, skip_bytes)?;
            leb128::write::unsigned(&mut bytes, run.length_bytes)?;
            end_bytes = end;
        }
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        Ok(out.write_all(&bytes)?)
    }

    /// Reads what [`save`](Self::save) wrote, and refuses it if it is damaged or cut short.
    pub fn load(mut input: impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        input.by_ref().take(MAGIC.len() as u64 + 1).read_to_end(&mut bytes)?;
        match bytes.strip_prefix(MAGIC) {
            Some([VERSION]) => input.read_to_end(&mut bytes)?,
            Some([later]) => {
                let message = format!("the map has version {later}; it needs a later release");
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            _ => return Err(Error::invalid("it is not a map that iolog wrote")),
        };
        bytes
            .split_last_chunk()
            .filter(|(body, crc)| crc32fast::hash(body).to_le_bytes() == **crc)
            .and_then(|(body, _)| decode(body.get(MAGIC.len() + 1..)?))
            .ok_or_else(|| Error::damaged("the map is damaged or cut short; make it again"))
    }
}

fn decode(mut rest: &[u8]) -> Option<DiskMap> {
    let complete = *[false, true].get(usize::from(*rest.split_off_first()?))?;
    let (mut extents, mut end_bytes) = (Vec::new(), 0u64);
    for _ in 0..leb128::read::unsigned(&mut rest).ok()? {
        let tag = usize::from(*rest.split_off_first()?);
        let offset_bytes = end_bytes.checked_add(leb128::read::unsigned(&mut rest).ok()?)?;
        let length_bytes = leb128::read::unsigned(&mut rest).ok()?;
        end_bytes = offset_bytes.checked_add(length_bytes)?;
        let (state, durable) = (State::ALL[tag & 3], *DURABLE.get(tag >> 2)?);
        extents.push(Run { offset_bytes, length_bytes, state, durable });
    }
    rest.is_empty().then_some(DiskMap { extents, complete })
}
