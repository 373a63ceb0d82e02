//! What a release has stored opens in every later one.
//!
//! The files in `tests/fixtures/formats` never change. For a new format version, run the ignored
//! test here, keep what it writes in a new folder, and add that to [`RELEASES`].

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use tealight::{
    Adapters,
    data::{PairVocabularies, Schema, Squad, SubwordPairs, SubwordTokenizer},
    models::{Pretrained, Transformer, TransformerConfig},
    prelude::*,
};

use crate::support::{assert_close, weights};

const RELEASES: [&str; 1] = ["0.1"];

const TEXT: &str = "the wick is short\nthe flame is tall and thin\na draught bends the flame\n\
                    wax runs down\nthe tin is warm\nthe light is low\na wick burns down\n";
const PAIRS: &str = "a light\tein Licht\nthe wax\tdas Wachs\nit burns\tes brennt\n";
const TABLE: &str = "hours,wax,kind\n4,soy,tea\n40,bee,pillar\n5,bee,tea\n60,soy,pillar\n";
const QUESTION: &str = r#"{"id": "1", "question": "who?", "context": "the cat sat", "answers": {"text": ["cat"], "answer_start": [4]}}"#;
/// In the middle of the second epoch.
const SAVED_STEP: usize = 5;

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

/// Has most kinds of layer, and one tensor that is large enough for 8-bit state.
fn model(words: usize) -> Sequential {
    Sequential::new()
        .add(CpuEmbedding::new(words, 4))
        .add(Lstm::new(4, 4))
        .add(Bidirectional::new(Gru::new(4, 2)))
        .add(EncoderBlock::new(4, 2, 4).dropout(0.1))
        .add(Dense::new(4, 64).activation(Activation::Tanh))
        .add(Dropout::new(0.2))
        .add(Dense::new(64, 64))
        .add(SoftmaxHead::new(64, words))
}

/// Trains or resumes in `folder`, with everything that a checkpoint remembers.
fn losses_of_run(folder: &Path, steps: usize) -> Result<Vec<f32>> {
    let corpus = TextCorpus::from_text(TEXT)?;
    let (train, validation) = corpus.next_word().split(0.2);
    let model = model(corpus.vocabulary().len());
    let history = Trainer::new(&model, AdamW::new(1e-2))
        .batch_size(2)
        .seed(3)
        .eight_bit_state(true)
        .schedule(Schedule::cosine().warm_up(2).over(20))
        .validation(&validation)
        .callback(EarlyStopping::new(9).restore_best(false))
        .checkpoints(Checkpoints::new(folder).keep(1).resume(true).handle_signals(false))
        .progress(false)
        .fit_steps(&train, steps)?;
    Ok(history.losses().to_vec())
}

/// A resumed run compares these.
fn fingerprints() -> Result<Value> {
    let (text, pairs) = (TextCorpus::from_text(TEXT)?, || Files::from_text(PAIRS));
    let windows = Pretrained::open(fixtures().join("transformers/bert"))?.windows(16, 2)?;
    let line = |line: &str| Ok(Example::new(Field::float(line.len() as f32), Field::id(0)));
    let data = [
        text.next_word().split(0.2).0,
        text.prefixes().take(3),
        SentencePairs::open(pairs())?.examples().split(0.4).0,
        SubwordPairs::builder().vocabulary_limit(270).open(pairs())?.examples(),
        Table::open(Files::from_text(TABLE))?.split(0.5)?.0,
        Squad::open(Files::from_text(QUESTION))?.examples(&windows)?,
        Lines::builder().open(Files::from_text(TEXT), line)?.examples().map(|example| example),
        Dataset::from_arrays([Field::id_rows([1, 2])], [Field::id_rows([0, 1])])?.version("2"),
    ];
    Ok(data.iter().map(|data| format!("{:016x}", data.fingerprint())).collect())
}

/// The weights after one more step.
fn step(dense: &Dense, optimizer: &mut Optimizer) -> Result<Vec<f32>> {
    let input = Tensor::new([0.5, -1.0, 2.0], [1, 3])?;
    optimizer.backward(&dense.forward(&input)?.exp()?.sum_all()?, 1)?;
    optimizer.step().map(|_| weights(dense))
}

fn with_adapter(model: Sequential) -> Result<Sequential> {
    Lora::new(2).targets(["6"]).apply(&model).map(|()| model)
}

/// What the files in `folder` mean: a JSON object whose numbers may differ by rounding.
fn meaning(folder: &Path) -> Result<Value> {
    let words = WordTokenizer::load(folder.join("words.json"))?;
    let saved = model(words.vocabulary().len());
    saved.load(folder.join("model.safetensors"))?;
    let ids = words.encode("The wick is unheard-of");
    let input = Tensor::ids(&ids, [ids.len()])?.with_rows(Rows::sequences([ids.len()])?)?;
    let logits = || Pass::inference().run(|| saved.forward(&input)?.slice(1, 0..3)?.to_vec());
    let plain_logits = logits()?;
    Adapters::load(&saved, folder.join("adapter"))?;

    let dense = Dense::new(3, 2);
    dense.prepare(Device::cpu(), 1);
    let mut optimizer = Optimizer::new(Adam::new(0.1), dense.parameters());
    optimizer.load(folder.join("optimizer.safetensors"))?;

    let characters = PairVocabularies::load(folder.join("characters.json"))?;
    let schema = Schema::load(folder.join("schema.json"))?;
    let rows = Table::builder().schema(&schema).open(Files::from_text(TABLE))?.examples();
    let rows = rows.batches(&Batching::examples(4).shuffle(false), 0, 0)?.next().unwrap()?;
    let config = TransformerConfig::load(folder.join("config.json"))?;
    Ok(json!({
        "word ids": ids,
        "logits": plain_logits,
        "logits with the adapter": logits()?,
        "weights after a step": step(&dense, &mut optimizer)?,
        "character ids": characters.target().encode("das Licht?"),
        "subword ids": SubwordTokenizer::load(folder.join("subwords.json"))?.encode("das Licht?")?,
        "table rows": rows.input(0)?.to_vec()?,
        "table classes": rows.target(0)?.to_ids()?,
        "transformer weights": [Transformer::new(&config)?.parameter_count()],
    }))
}

fn expected(release: &str) -> (PathBuf, Value) {
    let folder = fixtures().join("formats").join(release);
    let expected = serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap());
    (folder, expected.unwrap())
}

fn numbers(list: &Value) -> Vec<f32> {
    serde_json::from_value(list.clone()).unwrap()
}

#[test]
fn every_releases_checkpoint_resumes_as_it_would_have() -> Result<()> {
    for (folder, expected) in RELEASES.map(expected) {
        let (run, name) = (tempfile::tempdir()?, format!("step-{SAVED_STEP:010}.safetensors"));
        fs::create_dir(run.path().join("checkpoints"))?;
        fs::copy(folder.join("checkpoint.safetensors"), run.path().join("checkpoints").join(name))?;
        assert_eq!(losses_of_run(run.path(), 0)?.len(), SAVED_STEP, "it has not resumed");
        let losses = losses_of_run(run.path(), 2 * SAVED_STEP)?;
        assert_close("losses", &losses, &numbers(&expected["losses"]), 1e-4);
        assert_eq!(fingerprints()?, expected["fingerprints"]);
    }
    Ok(())
}

#[test]
fn every_releases_models_and_vocabularies_mean_the_same() -> Result<()> {
    for (folder, expected) in RELEASES.map(expected) {
        for (what, found) in meaning(&folder)?.as_object().unwrap() {
            assert_close(what, &numbers(found), &numbers(&expected[what]), 1e-5);
        }
    }
    Ok(())
}

#[test]
#[ignore = "writes the files of a new release to target/tmp/formats"]
fn write_this_releases_files() -> Result<()> {
    let (folder, run) =
        (Path::new(env!("CARGO_TARGET_TMPDIR")).join("formats"), tempfile::tempdir()?);
    fs::create_dir_all(&folder)?;
    run_that_keeps_its_best(&folder.join("run"), 20)?;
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

    let adapted = with_adapter(model(corpus.vocabulary().len()))?;
    Trainer::new(&adapted, Adam::new(0.1)).progress(false).fit(&corpus.next_word(), 2)?;
    Adapters::of(&adapted).save(folder.join("adapter"), None, None)?;
    let dense = Dense::new(3, 2);
    let mut optimizer = Optimizer::new(Adam::new(0.1), dense.parameters());
    step(&dense, &mut optimizer)?;
    optimizer.save(folder.join("optimizer.safetensors"))?;

    let mut expected = meaning(&folder)?;
    expected["losses"] = losses_of_run(tempfile::tempdir()?.path(), 2 * SAVED_STEP)?.into();
    expected["fingerprints"] = fingerprints()?;
    Ok(fs::write(folder.join("expected.json"), format!("{expected}\n"))?)
}

/// A run with what 0.2 added: a manifest, its best epoch, and the steps of its regular checkpoints.
fn run_that_keeps_its_best(folder: &Path, epochs: usize) -> Result<(History, Vec<f32>)> {
    let (train, validation) = TextCorpus::from_text(TEXT)?.next_word().split(0.2);
    let model = Sequential::new().add(Embedding::new(24, 2)).add(SoftmaxHead::new(2, 24));
    let history = Trainer::new(&model, Adam::new(0.1))
        .validation(&validation)
        .keep_best(Monitor::default())
        .checkpoints(Checkpoints::new(folder).keep(1).resume(true).handle_signals(false))
        .progress(false)
        .fit(&train, epochs)?;
    Ok((history, weights(&model)))
}

#[test]
fn a_stored_run_folder_resumes_with_its_best_epoch() -> Result<()> {
    let (stored, run) = (fixtures().join("formats/0.2/run"), tempfile::tempdir()?);
    fs::create_dir(run.path().join("checkpoints"))?;
    for name in [".tealight.json", "model.safetensors", "checkpoints/step-0000000020.safetensors"] {
        fs::copy(stored.join(name), run.path().join(name))?;
    }
    let (resumed, kept) = run_that_keeps_its_best(run.path(), 22)?;
    let (unbroken, expected) = run_that_keeps_its_best(tempfile::tempdir()?.path(), 22)?;
    assert!(resumed.best_epoch().is_some_and(|epoch| epoch < 20));
    assert_close("losses", resumed.losses(), unbroken.losses(), 1e-4);
    assert_close("weights", &kept, &expected, 1e-4);
    let [saved, stored] = [run.path(), &stored].map(|own| fs::read(own.join("model.safetensors")));
    assert!(saved? == stored?);
    Ok(())
}
