//! `tealight predict`.

mod classify;
mod embed;
mod encoder;
mod images;
mod qa;
mod tag;

use std::io::{BufRead, IsTerminal, Read, Write, stderr, stdin, stdout};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use tealight::data::Files;
use tealight::jobs::{ChatModel, Conversation, JobKind};
use tealight::models::Sampling;
use tealight::{Device, Error, ErrorKind, Precision, Result};

use crate::progress;

const LINE_LIMIT_BYTES: u64 = 1 << 20;
/// An input with no space and one of these endings is meant as a file, even if there is none.
const DATA_ENDINGS: [&str; 7] = [".csv", ".gz", ".json", ".jsonl", ".parquet", ".tsv", ".txt"];

#[derive(clap::Args)]
pub struct Arguments {
    /// A run, an adapter folder, a model's folder, or a model on the Hugging Face hub
    #[arg(value_name = "DIR|NAME")]
    model: PathBuf,
    /// A text, or a file of them: one on each line, or rows as for training. For images: a picture, a folder, or a list or table of paths. Default, or with -: the lines of standard input, with which a chat model converses
    #[arg(value_name = "TEXT|FILE|FOLDER")]
    input: Option<String>,
    /// For images: more pictures, folders or tables
    #[arg(value_name = "MORE")]
    more_inputs: Vec<PathBuf>,

    /// The system prompt. Default: the run's
    #[arg(long, value_name = "TEXT", help_heading = "Answers")]
    system: Option<String>,
    /// Draw the tokens at this temperature. Default: always the likeliest, or 1 with --top-p
    #[arg(long, value_name = "X", allow_negative_numbers = true, help_heading = "Answers")]
    temperature: Option<f64>,
    /// Draw among the fewest likeliest tokens whose probabilities add up to this
    #[arg(long, value_name = "P", allow_negative_numbers = true, help_heading = "Answers")]
    top_p: Option<f64>,
    /// Fixes the draws
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Answers")]
    seed: u64,
    /// The most tokens in an answer
    #[arg(long, value_name = "N", default_value_t = ChatModel::MAX_NEW_TOKENS, help_heading = "Answers")]
    max_new_tokens: usize,
    /// Write each answer as a line of JSON, {"answer": ...}
    #[arg(long, help_heading = "Answers")]
    json: bool,

    /// The encoding of the file, such as gbk. Default: UTF-8, or what a byte-order mark says
    #[arg(long, value_name = "NAME", requires = "input", help_heading = "Files")]
    encoding: Option<String>,
    /// Where the base of the adapters is, if it has moved
    #[arg(long, value_name = "NAME|DIR", help_heading = "Files")]
    base: Option<PathBuf>,

    /// auto (the GPU with most free memory, or else the CPU), cpu or cuda:N
    #[arg(long, default_value = "auto", help_heading = "Hardware")]
    device: Device,
    /// f32, tf32, f16 or bf16. Default: the fastest that suits the device and the model
    #[arg(long, help_heading = "Hardware")]
    precision: Option<Precision>,
    /// Keep the weights in 4 bits (NF4), which changes the numbers. Default: as the run did
    #[arg(long, value_name = "4", help_heading = "Hardware")]
    base_bits: Option<u8>,
    /// CPU threads. Default: all that the process may use
    #[arg(long, value_name = "N", help_heading = "Hardware")]
    threads: Option<NonZeroUsize>,
    /// A budget for the process's memory, such as 256MiB
    #[arg(long, value_name = "SIZE", help_heading = "Hardware")]
    memory: Option<String>,
    /// A budget for the GPU, such as 2GiB or 30%
    #[arg(long, value_name = "SIZE", help_heading = "Hardware")]
    gpu_memory: Option<String>,
    /// The most prompts of a file that are answered together
    #[arg(long, value_name = "N", default_value_t = ChatModel::BATCH_SIZE, help_heading = "Hardware")]
    batch_size: usize,

    #[command(flatten)]
    encoder: encoder::EncoderFlags,
}

impl Arguments {
    pub fn run(&self) -> Result<()> {
        if let Some(threads) = self.threads {
            tealight::set_threads(threads.get());
        }
        let job = JobKind::of(&self.model)?;
        let takes_texts = job != JobKind::Images;
        if let Some(folder) = self.input().filter(|input| takes_texts && Path::new(input).is_dir())
        {
            return Err(Error::other(format!(
                "{folder} is a folder. Give a file in it or, if that is the text, give it on standard input"
            )));
        }
        if let Some(second) =
            self.more_inputs.first().filter(|_| takes_texts || self.input().is_none())
        {
            let advice = if takes_texts { "Put a text in quotes" } else { "Leave out the -" };
            return Err(Error::other(format!(
                "\"{}\" is one input too many. {advice}",
                second.display()
            )));
        }
        self.refuse_unused(job)?;
        if job != JobKind::Chat {
            return self.run_encoder(job);
        }
        let model = self.open()?;
        match self.input() {
            Some(input) if names_file(input) => self.answer_file(&model, input),
            Some(text) => self.answer(&mut Conversation::new(&model), text),
            None => self.converse(&model),
        }
    }

    /// `None` for standard input.
    fn input(&self) -> Option<&str> {
        self.input.as_deref().filter(|input| *input != "-")
    }

    fn open(&self) -> Result<ChatModel> {
        let builder = ChatModel::builder().base(self.base.clone()).base_bits(self.base_bits);
        let model = builder.system(self.system.as_deref()).open(&self.model)?;
        let precision = self.precision.unwrap_or(model.config().fastest_precision(self.device));
        let temperature = self.temperature.unwrap_or(if self.top_p.is_some() { 1.0 } else { 0.0 });
        let model = model
            .device(self.device)
            .precision(precision)
            .sampling(Sampling::temperature(temperature).top_p(self.top_p).seed(self.seed))
            .max_new_tokens(self.max_new_tokens)
            .batch_size(self.batch_size);
        let model = self.memory.iter().fold(model, ChatModel::memory);
        Ok(self.gpu_memory.iter().fold(model, ChatModel::gpu_memory))
    }

    fn answer(&self, conversation: &mut Conversation<'_>, text: &str) -> Result<()> {
        let mut out = stdout();
        let reply = conversation.say(text, |piece| match self.json {
            true => Ok(()),
            false => Ok(write!(out, "{piece}").and_then(|()| out.flush())?),
        })?;
        match self.json {
            true => write_json(&reply.text)?,
            false => writeln!(out)?,
        }
        if reply.is_cut {
            let limit = self.max_new_tokens;
            let _ = writeln!(
                stderr(),
                "tealight: warning: the answer was cut at --max-new-tokens {limit}, or at the model's last position"
            );
        }
        Ok(())
    }

    /// One line for each prompt, so that the two can be put side by side.
    fn answer_file(&self, model: &ChatModel, path: &str) -> Result<()> {
        let prompts = model.read_prompts(Files::new([path]).encoding(self.encoding.as_deref()))?;
        let bar = progress::bar("answering");
        bar.set_length(prompts.len() as u64);
        model.answer_each(&prompts, |answer| {
            bar.inc(1);
            bar.suspend(|| match self.json {
                true => write_json(&answer),
                false => {
                    Ok(writeln!(stdout(), "{}", answer.replace('\n', "\\n").replace('\r', "\\r"))?)
                }
            })
        })
    }

    fn converse(&self, model: &ChatModel) -> Result<()> {
        let (mut conversation, mut unanswered) = (Conversation::new(model), 0);
        let sign = if stdin().is_terminal() { "> " } else { "" };
        for number in 1.. {
            let _ = write!(stderr(), "{sign}");
            let Some(line) = read_line(number)? else { break };
            let text = line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
            if text.trim().is_empty() {
                continue;
            }
            match self.answer(&mut conversation, text) {
                // The fault is this turn's, so a shorter one may follow.
                Err(error) if matches!(error.kind(), ErrorKind::Data | ErrorKind::OutOfMemory) => {
                    unanswered += 1;
                    let _ = writeln!(stderr(), "tealight: line {number} is left out: {error}");
                }
                outcome => outcome?,
            }
        }
        match unanswered {
            1.. if !stdin().is_terminal() => {
                Err(Error::other(format!("turns that got no answer: {unanswered}")))
            }
            _ => Ok(()),
        }
    }
}

fn names_file(input: &str) -> bool {
    let looks_like_one =
        !input.contains(' ') && DATA_ENDINGS.iter().any(|ending| input.ends_with(ending));
    looks_like_one || Path::new(input).metadata().is_ok_and(|found| !found.is_dir())
}

/// The next line of standard input, with its line break.
fn read_line(number: usize) -> Result<Option<String>> {
    let refusal = |problem: &str| Error::other(format!("standard input, line {number}: {problem}"));
    let mut bytes = Vec::new();
    match stdin().lock().take(LINE_LIMIT_BYTES + 1).read_until(b'\n', &mut bytes)? as u64 {
        0 => Ok(None),
        1..=LINE_LIMIT_BYTES => String::from_utf8(bytes).map(Some).map_err(|_| {
            refusal("this is not UTF-8. Convert it, or give it as a file with --encoding")
        }),
        _ => Err(refusal("it is over the limit of 1 MiB. Put each turn on a line of its own")),
    }
}

fn write_json(answer: &str) -> Result<()> {
    Ok(writeln!(stdout(), "{}", serde_json::json!({ "answer": answer }))?)
}
