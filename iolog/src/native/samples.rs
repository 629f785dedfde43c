//! The bytes of a call stack and of a request's registers.

use std::sync::Arc;

use super::varint::{put, take, take_bytes};
use crate::{Error, Frame, Module, RegisterMask, Registers, Result, Stack, limits};

pub(super) fn encode_stack(stack: &Stack) -> Vec<u8> {
    let ((modules, places), mut bytes) = (stack.modules(), Vec::new());
    put(&mut bytes, stack.id.into());
    put(&mut bytes, modules.len() as u64);
    for module in modules {
        for text in [&module.path, module.build_id.as_deref().unwrap_or_default()] {
            put(&mut bytes, text.len() as u64);
            bytes.extend_from_slice(text.as_bytes());
        }
    }
    put(&mut bytes, places.len() as u64);
    for (place, frame) in places.into_iter().zip(&stack.frames) {
        put(&mut bytes, place as u64);
        put(&mut bytes, frame.address);
    }
    bytes
}

pub(super) fn decode_stack(input: &mut &[u8]) -> Result<Stack> {
    let id = take(input)?.try_into().map_err(|_| Error::damaged("a stack has a bad id"))?;
    let modules = (0..take_count(input)?).map(|_| {
        let (path, build_id) = (take_text(input)?, take_text(input)?);
        Ok(Arc::new(Module::new(path, (!build_id.is_empty()).then_some(build_id))))
    });
    let modules = modules.collect::<Result<Vec<_>>>()?;
    let frames = (0..take_count(input)?).map(|_| {
        let module = usize::try_from(take(input)?).ok().and_then(|place| modules.get(place));
        let module =
            module.ok_or_else(|| Error::damaged("a frame names no module of its stack"))?;
        Ok(Frame::new(Arc::clone(module), take(input)?))
    });
    Ok(Stack::new(id, frames.collect::<Result<_>>()?))
}

fn take_count(input: &mut &[u8]) -> Result<u64> {
    take(input).and_then(|count| limits::check_frames(count).map(|()| count))
}

fn take_text(input: &mut &[u8]) -> Result<String> {
    let length_bytes = take(input)?;
    let text = str::from_utf8(take_bytes(input, length_bytes)?);
    text.map(str::to_owned).map_err(|_| Error::damaged("a module's name is not UTF-8"))
}

#[cold]
pub(super) fn encode_registers(registers: Registers<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    put(&mut bytes, registers.mask().bits());
    registers.iter().for_each(|(_, value)| put(&mut bytes, value));
    bytes
}

#[cold]
pub(super) fn decode_registers<'a>(
    mut input: &[u8],
    values: &'a mut Vec<u64>,
) -> Result<Registers<'a>> {
    let mask = RegisterMask::new(take(&mut input)?)?;
    values.clear();
    for _ in mask.names() {
        values.push(take(&mut input)?);
    }
    Registers::new(mask, values)
}
