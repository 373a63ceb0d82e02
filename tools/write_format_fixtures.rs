//! Writes one small file of each stored format, and `expected.json` with what they should compute.
//!
//! ```sh
//! cargo run --example write_format_fixtures -- tests/fixtures/formats/VERSION
//! ```

#[path = "../tests/language_models/job/sample.rs"]
mod chat;
#[path = "../tests/encoder_jobs/stored/sample.rs"]
mod encoders;
#[path = "../tests/vision/stored/sample.rs"]
mod images;
#[path = "../tests/library/formats/samples.rs"]
mod samples;

use std::path::PathBuf;
use std::{env, fs};

use tealight::Adapters;
use tealight::data::SubwordPairs;
use tealight::models::TransformerConfig;
use tealight::prelude::*;

use crate::samples::*;

fn main() -> Result<()> {
    let folder = env::args_os().nth(1).map(PathBuf::from).filter(|folder| !folder.exists());
    let folder = folder.ok_or_else(|| Error::other("name a folder that does not exist yet"))?;
    fs::create_dir_all(&folder)?;

    let run = tempfile::tempdir()?;
    run_that_keeps_its_best(&folder.join("run"), 20)?;
    run_with_a_custom_rule(&folder.join("custom-run"), SAVED_STEP)?;
    let base = tempfile::NamedTempFile::new()?;
    fs::copy(fixtures().join("formats/0.1/model.safetensors"), &base)?;
    let (_, adapted) = run_on_a_base(&folder.join("base-run"), base.path(), SAVED_STEP)?;
    Adapters::of(&adapted).save(folder.join("base-run/adapter"), None, None)?;
    // A copy, so that the stored run names no folder of this checkout.
    let decoder = tempfile::tempdir()?;
    for file in chat::base().read_dir()? {
        let file = file?;
        fs::copy(file.path(), decoder.path().join(file.file_name()))?;
    }
    chat::chat_run(chat::settings(), decoder.path(), &folder.join("chat-run"), chat::SAVED_STEP)?;
    for job in encoders::JOBS {
        encoders::write_run(job, &folder.join(format!("{job}-run")))?;
    }
    images::write_run(&folder.join("images-run"))?;
    losses_of_run(run.path(), SAVED_STEP)?;
    let checkpoint = run.path().join("checkpoints").read_dir()?.next().unwrap()?.path();
    fs::copy(checkpoint, folder.join("checkpoint.safetensors"))?;
    fs::copy(run.path().join("model.safetensors"), folder.join("model.safetensors"))?;

    let (corpus, pairs) = (TextCorpus::from_text(TEXT)?, || Files::from_text(PAIRS));
    corpus.tokenizer().save(folder.join("words.json"))?;
    SentencePairs::open(pairs())?.vocabularies().save(folder.join("characters.json"))?;
    let subwords = SubwordPairs::builder().vocabulary_limit(270).open(pairs())?;
    subwords.tokenizer().save(folder.join("subwords.json"))?;
    Table::open(Files::from_text(TABLE))?.schema().save(folder.join("schema.json"))?;
    TransformerConfig::tiny(9).with_layers(1, 2).save(folder.join("config.json"))?;

    let adapted = model(corpus.vocabulary().len());
    Lora::new(2).targets(["6"]).apply(&adapted)?;
    Trainer::new(&adapted, Adam::new(0.1)).progress(false).fit(&corpus.next_word(), 2)?;
    Adapters::of(&adapted).save(folder.join("adapter"), None, None)?;
    let dense = Dense::new(3, 2);
    let mut optimizer = Optimizer::new(Adam::new(0.1), dense.parameters());
    step(&dense, &mut optimizer)?;
    optimizer.save(folder.join("optimizer.safetensors"))?;

    let mut expected = outputs(&folder)?;
    expected["losses"] = losses_of_run(tempfile::tempdir()?.path(), 2 * SAVED_STEP)?.into();
    expected["fingerprints"] = fingerprints()?;
    Ok(fs::write(folder.join("expected.json"), format!("{expected}\n"))?)
}
