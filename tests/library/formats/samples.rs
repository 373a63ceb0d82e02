//! The models, data and runs behind the files in `tests/fixtures/formats`. The tests and
//! `tools/write_format_fixtures.rs` share them.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tealight::Adapters;
use tealight::data::{PairVocabularies, Schema, Squad, SubwordPairs, SubwordTokenizer};
use tealight::models::{Pretrained, Transformer, TransformerConfig};
use tealight::prelude::*;
use tealight_nn::TensorFile;

pub const TEXT: &str = "the wick is short\nthe flame is tall and thin\na draught bends the flame\n\
                    wax runs down\nthe tin is warm\nthe light is low\na wick burns down\n";
pub const PAIRS: &str = "a light\tein Licht\nthe wax\tdas Wachs\nit burns\tes brennt\n";
pub const TABLE: &str = "hours,wax,kind\n4,soy,tea\n40,bee,pillar\n5,bee,tea\n60,soy,pillar\n";
const QUESTION: &str = r#"{"id": "1", "question": "who?", "context": "the cat sat", "answers": {"text": ["cat"], "answer_start": [4]}}"#;
/// The step of the stored checkpoint, in the middle of the second epoch.
pub const SAVED_STEP: usize = 5;

pub fn fixtures() -> PathBuf {
    std::env::current_dir().unwrap().join("tests/fixtures")
}

/// Has most kinds of layer, and one tensor that is large enough for 8-bit state.
pub fn model(words: usize) -> Sequential {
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

/// Trains or resumes in `folder`, with every option that a checkpoint stores.
pub fn losses_of_run(folder: &Path, steps: usize) -> Result<Vec<f32>> {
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

/// The fingerprint of each kind of dataset. A resumed run compares them with the stored ones.
pub fn fingerprints() -> Result<Value> {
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

/// Takes one optimizer step, and returns the weights.
pub fn step(dense: &Dense, optimizer: &mut Optimizer) -> Result<Vec<f32>> {
    let input = Tensor::new([0.5, -1.0, 2.0], [1, 3])?;
    optimizer.backward(&dense.forward(&input)?.exp()?.sum_all()?, 1)?;
    optimizer.step()?;
    weights(dense)
}

/// Loads each file in `folder` and computes something with it. The numbers may differ by rounding.
pub fn outputs(folder: &Path) -> Result<Value> {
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

/// Trains or resumes a run with what format 0.2 added: a manifest, the best epoch, and the steps of
/// the periodic checkpoints. Returns the history and the final weights.
pub fn run_that_keeps_its_best(folder: &Path, epochs: usize) -> Result<(History, Vec<f32>)> {
    let (train, validation) = TextCorpus::from_text(TEXT)?.next_word().split(0.2);
    let model = Sequential::new().add(Embedding::new(24, 2)).add(SoftmaxHead::new(2, 24));
    let history = Trainer::new(&model, Adam::new(0.1))
        .validation(&validation)
        .keep_best(Monitor::default())
        .checkpoints(Checkpoints::new(folder).keep(1).resume(true).handle_signals(false))
        .progress(false)
        .fit(&train, epochs)?;
    Ok((history, weights(&model)?))
}

/// Descends along a running mean of each row's gradient, so that its state has a shape of its own.
struct RowMomentum;

impl UpdateRule for RowMomentum {
    fn name(&self) -> &str {
        "row momentum"
    }

    fn state_shapes(&self, shape: &[usize]) -> Vec<Vec<usize>> {
        vec![vec![shape[0], 1]]
    }

    fn update(&self, update: &Update, state: &mut [Tensor]) -> Result<Tensor> {
        state[0] = state[0].scale(0.9)?.add(&update.gradient.mean(1)?.unsqueeze(1)?)?;
        update.descend(&update.gradient.add(&state[0])?)
    }
}

/// Trains or resumes a run with a custom rule, groups and an EMA. Returns the history and the
/// averaged weights.
pub fn run_with_a_custom_rule(folder: &Path, steps: usize) -> Result<(History, Vec<f32>)> {
    let model = Sequential::new().add(Embedding::new(24, 2)).add(SoftmaxHead::new(2, 24));
    let history = Trainer::new(&model, Adam::new(0.1))
        .group(ParameterGroup::named("1.weight"), Algorithm::custom(RowMomentum, 0.5))
        .group(ParameterGroup::named("1.bias"), RmsProp::new(0.05))
        .schedule_with("decay", |update| 0.9f64.powi(update as i32))
        .ema(0.9)
        .checkpoints(Checkpoints::new(folder).keep(1).resume(true).handle_signals(false))
        .progress(false)
        .fit_steps(&TextCorpus::from_text(TEXT)?.next_word(), steps)?;
    Ok((history, weights(&model)?))
}

/// Trains or resumes adapters on the weights in `base`, which are release 0.1's saved model. They
/// stay in that file, one of them as NF4.
pub fn run_on_a_base(folder: &Path, base: &Path, steps: usize) -> Result<(History, Sequential)> {
    let model = model_on_a_base(base)?;
    Lora::new(2).targets(["4"]).apply(&model)?;
    let history = Trainer::new(&model, Adam::new(0.01))
        .checkpoints(Checkpoints::new(folder).keep(1).resume(true).handle_signals(false))
        .progress(false)
        .fit_steps(&TextCorpus::from_text(TEXT)?.next_word(), steps)?;
    Ok((history, model))
}

pub fn model_on_a_base(base: &Path) -> Result<Sequential> {
    let (model, file) =
        (model(TextCorpus::from_text(TEXT)?.vocabulary().len()), TensorFile::open(base)?);
    for (name, parameter) in model.named_parameters() {
        file.attach(&name, &parameter)?;
        if name == "6.weight" {
            parameter.quantize_to_nf4()?;
        }
    }
    Ok(model)
}

fn weights(model: &impl Module) -> Result<Vec<f32>> {
    let parts = model.parameters().into_iter().map(|parameter| parameter.tensor().to_vec());
    Ok(parts.collect::<Result<Vec<_>>>()?.concat())
}
