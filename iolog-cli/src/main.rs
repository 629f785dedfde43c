//! The `iolog` command.

fn main() -> std::process::ExitCode {
    iolog_cli::main()
}
