//! The `strongroom` command.

fn main() -> std::process::ExitCode {
    strongroom::run_command_line()
}
