//! The code behind a request: call stacks, and the files that their addresses lie in.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::{Result, limits};

/// A program or a shared library.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Module {
    /// Where the recorded process found it.
    pub path: String,
    /// Its GNU build id in hexadecimal, or for a file without one `xxh3-` and a digest of the
    /// file. `None` if the recorder could not read it.
    pub build_id: Option<String>,
}

impl Module {
    /// The file at `path`.
    pub fn new(path: impl Into<String>, build_id: Option<String>) -> Self {
        Self { path: path.into(), build_id }
    }
}

/// One call in a stack.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame {
    /// The file that holds the code.
    pub module: Arc<Module>,
    /// An address within the calling instruction, as the file's own symbols count addresses.
    pub address: u64,
}

impl Frame {
    /// The call at `address` in `module`.
    pub fn new(module: Arc<Module>, address: u64) -> Self {
        Self { module, address }
    }

    /// The call at this address of a process, if it lies in one of its `mappings`, which are in
    /// order of address.
    pub fn find(mappings: &[Mapping], address: u64) -> Option<Self> {
        let mapping = mappings[..mappings.partition_point(|m| m.address <= address)].last()?;
        let within_bytes =
            Some(address - mapping.address).filter(|&at| at < mapping.length_bytes)?;
        let module = Arc::clone(&mapping.module);
        Some(Self::new(module, mapping.module_address.wrapping_add(within_bytes)))
    }
}

impl Hash for Frame {
    /// Leaves the module out, since a stack is hashed for each request and its addresses suffice.
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.address.hash(state);
    }
}

/// A call stack that later starts name. It needs no context, so processes can share it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stack {
    /// What starts give as their [`stack`](crate::Start::stack). A later stack with the same id
    /// replaces it.
    pub id: u32,
    /// The innermost call first.
    pub frames: Vec<Frame>,
}

impl Stack {
    /// A stack of these frames.
    pub fn new(id: u32, frames: Vec<Frame>) -> Self {
        Self { id, frames }
    }

    /// Its distinct modules, and for each frame a place among them.
    pub(crate) fn modules(&self) -> (Vec<&Module>, Vec<usize>) {
        let mut modules = Vec::new();
        let places = self.frames.iter().map(|frame| {
            modules.iter().position(|&known| known == &*frame.module).unwrap_or_else(|| {
                modules.push(&*frame.module);
                modules.len() - 1
            })
        });
        let places = places.collect();
        (modules, places)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        limits::check_frames(self.frames.len() as u64)
    }
}

/// A part of a process's memory that runs code from a file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mapping {
    /// Where it begins in the process.
    pub address: u64,
    /// Its length.
    pub length_bytes: u64,
    /// The address that the file's own symbols give to its first byte.
    pub module_address: u64,
    /// The file.
    pub module: Arc<Module>,
}

impl Mapping {
    /// `length_bytes` at `address`, which are those at `module_address` in `module`.
    pub fn new(address: u64, length_bytes: u64, module_address: u64, module: Arc<Module>) -> Self {
        Self { address, length_bytes, module_address, module }
    }
}
