//! The encoders' runs in `tests/fixtures/formats`. The tests and `tools/write_format_fixtures.rs`
//! share them.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tealight::jobs::{
    Classifier, ClassifyTraining, EmbedTraining, Embedder, QaModel, QaTraining, TagTraining, Tagger,
};
use tealight::prelude::*;

pub const JOBS: [&str; 4] = ["classify", "tag", "embed", "qa"];
const CLASSES: &str = "text,topic\nthe ferry,sea\nthe choir,art\na ferry came,sea\n";
const TAGS: &str = "mara B-PER\nquill I-PER\nwon O\n\nthe O\nbridge B-LOC\n";
const PAIRS: &str = "the bell\ta mill\na map\tthe inn\nthe ferry\ta bridge\n";
const QUESTIONS: &str = r#"{"id": "a", "question": "who won?", "context": "at the bridge mara quill won", "answers": [{"text": "mara quill", "answer_start": 14}]}"#;
const TEXT: &str = "mara quill won at the bridge";

/// Trains `job` in `folder`, with settings that are not the defaults, and keeps what a model needs.
pub fn write_run(job: &str, folder: &Path) -> Result<()> {
    // A copy, so that the stored run names no folder of this checkout.
    let (base, fixtures) = (tempfile::tempdir()?, Path::new(env!("CARGO_MANIFEST_DIR")));
    for name in ["config.json", "model.safetensors", "vocab.txt"] {
        let file = fixtures.join("tests/fixtures/transformers/bert").join(name);
        fs::copy(file, base.path().join(name))?;
    }
    macro_rules! train {
        ($builder:expr, $data:expr) => {{
            let checkpoints = Checkpoints::new(folder).handle_signals(false);
            let builder = $builder.checkpoints(checkpoints).hold_out(0.0).max_length(20);
            let training = builder.open(base.path(), Files::from_text($data))?;
            let trainer = training.trainer().device(Device::cpu()).learning_rate(0.02);
            training.fit_steps(&mut trainer.steps_per_epoch(20).progress(false), 20)?
        }};
    }
    let _ = match job {
        "classify" => train!(ClassifyTraining::builder(), CLASSES),
        "tag" => train!(TagTraining::builder(), TAGS),
        "embed" => train!(EmbedTraining::builder().query_prompt("who "), PAIRS),
        _ => train!(QaTraining::builder().stride(3), QUESTIONS),
    };
    fs::remove_dir_all(folder.join("checkpoints"))?;
    for file in folder.read_dir()? {
        let file = file?;
        let name = file.file_name().to_string_lossy().into_owned();
        if [".lock", "log.csv", "report.html"].contains(&&*name) || name.starts_with("events.") {
            fs::remove_file(file.path())?;
        }
    }
    Ok(fs::write(folder.join("expected.json"), format!("{}\n", predictions(job, folder)?))?)
}

/// The `texts` and the `numbers` that the run in `folder` predicts.
pub fn predictions(job: &str, folder: &Path) -> Result<Value> {
    let cpu = Device::cpu();
    Ok(match job {
        "classify" => {
            let model = Classifier::open(folder)?.device(cpu);
            let (found, schema) = (model.classify([TEXT])?.remove(0), model.schema());
            let texts = json!([found.label(), schema.map(|own| &own.label_columns)]);
            json!({"texts": texts, "numbers": found.scores()})
        }
        "tag" => {
            let spans = Tagger::open(folder)?.device(cpu).tag([TEXT])?.remove(0);
            let texts = Vec::from_iter(spans.iter().map(|span| [&span.text, &span.label]));
            json!({"texts": texts, "numbers": Vec::from_iter(spans.iter().map(|span| span.score))})
        }
        "embed" => {
            let model = Embedder::open(folder)?.device(cpu);
            let vector = model.embed_queries(&[TEXT])?.remove(0);
            json!({"texts": model.config().pair_prompts(), "numbers": vector})
        }
        _ => {
            let answer = QaModel::open(folder)?.device(cpu).answer("who won?", TEXT)?;
            json!({"texts": [answer.text], "numbers": [answer.score]})
        }
    })
}
