//! Lists the GPUs without opening any of them, as `tealight gpus` does.

use tealight::cli;

fn main() -> std::process::ExitCode {
    cli::main(cli::Gpus::show)
}
