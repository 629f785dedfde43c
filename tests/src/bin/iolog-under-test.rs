//! The `iolog` command again, because Cargo builds only a package's own programs for its tests.

fn main() -> std::process::ExitCode {
    iolog_cli::main()
}
