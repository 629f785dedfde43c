//! The command line as a whole, and the crates.

mod command_line;
mod dependencies;
