//! The `foldfuzz` command.

fn main() -> std::process::ExitCode {
    foldfuzz::main()
}
