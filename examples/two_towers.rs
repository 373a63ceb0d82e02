//! Two towers that learn to match sentences with their translations, by an in-batch contrastive loss.
//!
//! The loss compares every example with all others. Even so, `--memory`, `--micro-batch` and several
//! workers give the whole batch's result, and nothing here is written for that.

use tealight::cli;
use tealight::prelude::*;

const WIDTH: usize = 64;
const TEMPERATURE: f32 = 0.1;

/// Trains two towers on tab-separated pairs of sentences.
#[derive(clap::Parser)]
struct Arguments {
    #[command(flatten)]
    flags: cli::Flags,
}

#[derive(Module)]
struct Towers {
    left: Sequential,
    right: Sequential,
}

struct Matching;

impl Task<Towers> for Matching {
    fn target_count(&self, batch: &Batch) -> Result<usize> {
        Ok(batch.len())
    }

    fn score(&self, model: &Towers, batch: &Batch) -> Result<Score> {
        let left = model.left.forward(&batch.input(0)?)?;
        let right = model.right.forward(&batch.input(1)?)?;
        loss::in_batch_contrastive(&left, &right, TEMPERATURE).map(Score::new)
    }
}

/// A word's id is a hash of its letters, so there is no vocabulary to save.
fn word_ids(sentence: &str, ids: usize) -> Field {
    let add = |hash: usize, byte: u8| (hash * 257 + usize::from(byte)) % ids;
    let id = |word: &str| word.to_lowercase().bytes().fold(0, add) as u32;
    Field::id_sequence(Vec::from_iter(sentence.split_whitespace().map(id)))
}

fn main() -> std::process::ExitCode {
    cli::main(|Arguments { flags }| {
        if flags.is_synthetic() {
            return Err(Error::other(
                "there is no --synthetic. Without --data, pairs are built in",
            ));
        }
        let ids = flags.vocabulary_size().unwrap_or(4093).clamp(1, u32::MAX as usize);
        let read = |files: Files| {
            let lines = Lines::builder().skip_bad_rows(flags.skip_bad_rows()).open(files, |line| {
                let (left, right) =
                    line.split_once('\t').ok_or("expected a tab between two sentences")?;
                Ok(Example::from_fields([word_ids(left, ids), word_ids(right, ids)], []))
            });
            lines.map(|lines| lines.examples())
        };
        let built_in = || Files::from_text(include_str!("data/pairs.tsv"));
        let pairs = read(flags.files().unwrap_or_else(built_in))?;
        let (train, held_out) = pairs.split(flags.validation_fraction());
        let validation = flags.validation_files().map_or(Ok(held_out), read)?;

        let tower = || {
            Sequential::new()
                .add(Embedding::new(ids, WIDTH))
                .add(Dense::new(WIDTH, 8 * WIDTH).activation(Activation::Gelu))
                .add(Dropout::new(flags.dropout().unwrap_or(0.1)))
                .add(Dense::new(8 * WIDTH, WIDTH))
                .add(Lambda::new(Tensor::mean_sequences))
        };
        let model = Towers { left: tower(), right: tower() };
        flags.load(&model)?;
        let trainer = Trainer::with_task(&model, Adam::new(3e-3), Matching).batch_size(256);
        let mut trainer = flags.configure(trainer).validation(&validation);
        flags.fit(&mut trainer, cli::Job::new(&train).epochs(10).examples(pairs.len())).map(drop)
    })
}
