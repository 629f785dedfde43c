//! `iolog` and every Rust program of the manual, linked once. The name that it is run by picks one,
//! and by any other name it lists them.

mod stand_ins;

use std::path::PathBuf;
use std::process::ExitCode;

type Program = fn() -> ExitCode;

include!(concat!(env!("OUT_DIR"), "/programs.rs"));

fn main() -> ExitCode {
    let called = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let programs = PROGRAMS.iter().copied().chain([("iolog", iolog_cli::main as Program)]);
    if let Some((_, program)) = programs.clone().find(|program| called.ends_with(program.0)) {
        return program();
    }
    programs.for_each(|program| println!("{}", program.0));
    ExitCode::SUCCESS
}
