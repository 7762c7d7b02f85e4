//! The `lockdog` program.

fn main() -> std::process::ExitCode {
    lockdog::cli::main()
}
