//! The user registers of the thread that issued a request.

use std::str::FromStr;

use crate::{Error, Result};

/// By bit. The order is that of Linux's `perf_event_x86_regs`, so a mask means the same in both.
const NAMES: [&str; 24] = [
    "rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "rsp", "rip", "rflags", "cs", "ss", "ds",
    "es", "fs", "gs", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15",
];

/// A choice of x86-64 registers. It parses from a number, or from names with commas between.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RegisterMask(u32);

impl RegisterMask {
    /// All but the segment registers.
    pub const GENERAL: Self = Self(0xff_03ff);

    /// The registers with these bits, which `docs/format.md` lists.
    pub fn new(bits: u64) -> Result<Self> {
        match bits >> NAMES.len() {
            0 => Ok(Self(bits as u32)),
            _ => {
                Err(Error::invalid(format_args!("a mask of registers has 24 bits, not {bits:#x}")))
            }
        }
    }

    /// Its bits.
    pub fn bits(self) -> u64 {
        self.0.into()
    }

    /// The names of its registers, lowest bit first.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        NAMES.into_iter().zip(0..).filter(move |name| self.0 >> name.1 & 1 == 1).map(|name| name.0)
    }
}

impl FromStr for RegisterMask {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let hexadecimal = text.strip_prefix("0x").map(|digits| u64::from_str_radix(digits, 16));
        if let Ok(bits) = hexadecimal.unwrap_or_else(|| text.parse()) {
            return Self::new(bits);
        }
        text.split(',').try_fold(Self(0), |mask, name| {
            let bit = NAMES.iter().position(|known| known.eq_ignore_ascii_case(name.trim()));
            bit.map(|bit| Self(mask.0 | 1 << bit)).ok_or_else(|| {
                Error::invalid(format_args!("unknown register {name:?}: use {}", NAMES.join(", ")))
            })
        })
    }
}

/// Some registers as they stood at a request's system call. The default has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers<'a> {
    mask: RegisterMask,
    values: &'a [u64],
}

impl<'a> Registers<'a> {
    /// `values` has one for each register of `mask`, in its order.
    pub fn new(mask: RegisterMask, values: &'a [u64]) -> Result<Self> {
        let (needed, found) = (mask.0.count_ones() as usize, values.len());
        match needed == found {
            true => Ok(Self { mask, values }),
            false => Err(Error::invalid(format_args!("{found} values for {needed} registers"))),
        }
    }

    /// Which they are.
    pub fn mask(&self) -> RegisterMask {
        self.mask
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Each name with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + use<'a> {
        self.mask.names().zip(self.values.iter().copied())
    }
}
