//! Makes a program of each Rust block and each example, and a test of each page.

#[expect(dead_code, reason = "the tests use the rest")]
mod markdown;

use std::fmt::Write;
use std::path::PathBuf;

const EXAMPLES: [&str; 2] = ["iolog/examples", "replay/examples"];

/// A block can be a program, a fuzz target, a test, or only statements.
fn as_program(code: &str) -> String {
    if let Some((_, test)) = code.split_once("#[test]\nfn ") {
        let name = test.split('(').next().unwrap();
        format!(
            "{}fn main() -> impl std::process::Termination {{ {name}() }}",
            code.replace("#[test]", "")
        )
    } else if code.contains("fn main(") || code.contains("#![no_main]") {
        code.replace("#![no_main]", "")
    } else {
        format!("fn main() -> Result<(), Box<dyn std::error::Error>> {{\n{code}Ok(()) }}")
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for input in ["README.md", "docs"].iter().chain(&EXAMPLES) {
        println!("cargo::rerun-if-changed={}", markdown::root().join(input).display());
    }
    let (mut programs, mut tests) = (Vec::new(), String::new());
    // `cargo package --workspace` builds this crate too, away from the manual.
    let is_packaged = PathBuf::from("Cargo.toml.orig").exists();
    let (pages, examples) =
        if is_packaged { (Vec::new(), &[][..]) } else { (markdown::pages(), &EXAMPLES[..]) };
    for page in pages {
        writeln!(tests, "#[test] fn {}() {{ crate::run::page({page:?}) }}", markdown::stem(&page))?;
        let rust = markdown::blocks(&page).into_iter().filter(|block| block.language() == "rust");
        programs.extend(rust.map(|block| (block.program(), as_program(&block.code))));
    }
    for file in examples.iter().flat_map(|folder| markdown::files(folder, ".rs")) {
        programs.push((markdown::stem(&file), markdown::read(&file)));
    }

    let (mut modules, mut table) = (String::new(), String::new());
    for (name, code) in &programs {
        let module = format!("program_{}", name.replace('-', "_"));
        writeln!(
            modules,
            "mod {module} {{\n{code}
            #[allow(unused_imports)] use crate::stand_ins::*;
            #[allow(clippy::unit_arg)]
            pub(super) fn run() -> std::process::ExitCode {{ std::process::Termination::report(main()) }}
            }}"
        )?;
        write!(table, "({name:?}, {module}::run),")?;
    }
    let out = PathBuf::from(std::env::var_os("OUT_DIR").ok_or("no OUT_DIR")?);
    writeln!(modules, "const PROGRAMS: &[(&str, Program)] = &[{table}];")?;
    std::fs::write(out.join("programs.rs"), modules)?;
    Ok(std::fs::write(out.join("pages.rs"), tests)?)
}
