//! Recording through ptrace.

mod calls;
mod control;
mod programs;
mod rare;
mod stacks;
pub(crate) mod support;
