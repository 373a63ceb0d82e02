//! The `tealight` command: flags in, library calls, text out.

mod export;
mod predict;
mod progress;
mod train;

use std::process::ExitCode;

use tealight::cli;

const EXAMPLES: &str = "\
Examples:
  tealight train chat --model HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl --out runs/bot
  tealight predict runs/bot \"Play some jazz\"
  tealight export runs/bot bot.gguf
  tealight train classify --model sentence-transformers/all-MiniLM-L6-v2 --data reviews.csv
  tealight train images --model timm/resnet18.a1_in1k --data photos";

/// Fine-tunes a pretrained model in the memory you have
#[derive(clap::Parser)]
#[command(name = "tealight", version, after_help = EXAMPLES)]
enum Command {
    /// Fine-tune a model on a file
    #[command(subcommand)]
    Train(Box<train::Job>),
    /// Use a model on a text, a picture, a file, or standard input
    Predict(Box<predict::Arguments>),
    /// Merge a run into a folder for transformers, or a GGUF file for llama.cpp
    Export(export::Arguments),
    /// Show each GPU's memory and load, and which one `--device auto` would take
    Gpus(cli::Gpus),
}

fn main() -> ExitCode {
    cli::main(|command| match command {
        Command::Train(job) => job.run(),
        // Under `mpirun`, only training has work for the other processes.
        _ if !tealight::train::Workers::join()?.is_first() => Ok(()),
        Command::Predict(arguments) => arguments.run(),
        Command::Export(arguments) => arguments.run(),
        Command::Gpus(gpus) => gpus.show(),
    })
}
