//! A model of the user's own around a `Bert`.

use serde_json::json;
use tealight::Adapters;
use tealight::models::{Bert, BertConfig, BertForQuestionAnswering, Pretrained, PretrainedModel};
use tealight::prelude::*;
use tealight_nn::TensorFile;

use crate::support::{
    FAMILIES, answerer, assert_close, assert_refused, examples, first_batch, fixture, logits, open,
    read_json, span_trainer,
};

#[derive(Module)]
pub struct Reader {
    backbone: Bert,
    qa_outputs: Dense,
}

impl Reader {
    pub fn new(config: &BertConfig) -> Self {
        Self { backbone: Bert::new(config), qa_outputs: Dense::new(config.width(), 2) }
    }

    fn loaded(pretrained: &Pretrained) -> Result<Self> {
        let model = Self::new(pretrained.config());
        pretrained.load(&model).map(|_| model)
    }
}

impl Model for Reader {
    fn run(&self, inputs: &[Tensor]) -> Result<Tensor> {
        self.qa_outputs.forward(&self.backbone.run(inputs)?)
    }
}

impl PretrainedModel for Reader {
    const CLASS_SUFFIX: &str = "ForQuestionAnswering";
    const PEFT_TASK: &str = "QUESTION_ANS";

    fn config(&self) -> BertConfig {
        self.backbone.config().clone()
    }
}

#[test]
fn the_encoder_is_saved_under_its_usual_name_and_loads_under_either() -> Result<()> {
    for family in FAMILIES {
        let (pretrained, folder) = (open(fixture(family))?, tempfile::tempdir()?);
        let (model, data) = (Reader::loaded(&pretrained)?, examples(&pretrained)?);
        Lora::new(2).targets(["layer.1"]).apply(&model)?;
        span_trainer(&model, 1e-2).fit_steps(&data, 2)?;
        pretrained.save(&model, folder.path())?;

        let weights = folder.path().join("model.safetensors");
        let usual = answerer(&open(folder.path())?)?;
        let names = Vec::from_iter(usual.named_parameters().into_iter().map(|(name, _)| name));
        assert_eq!(TensorFile::open(&weights)?.names(), names);
        let config = read_json(folder.path().join("adapter/adapter_config.json"));
        assert!(config["target_modules"][0].as_str().unwrap().starts_with(family), "{config}");
        assert_eq!(config["modules_to_save"], json!(["qa_outputs"]));

        let (merged, adapted) = (Reader::new(pretrained.config()), Reader::loaded(&pretrained)?);
        merged.load(&weights)?;
        Adapters::load(&adapted, folder.path().join("adapter"))?;
        let batch = first_batch(&data)?;
        for found in [logits(&usual, &batch)?, logits(&merged, &batch)?, logits(&adapted, &batch)?]
        {
            assert_close(&found, &logits(&model, &batch)?, 1e-5);
        }
    }
    Ok(())
}

#[test]
fn a_configuration_of_another_encoder_is_not_saved() -> Result<()> {
    #[derive(Module)]
    struct Mislabelled {
        bert: Bert,
    }
    impl PretrainedModel for Mislabelled {
        const CLASS_SUFFIX: &str = "Model";
        const PEFT_TASK: &str = "FEATURE_EXTRACTION";
        fn config(&self) -> BertConfig {
            BertConfig::bert_base()
        }
    }
    let (pretrained, folder) = (open(fixture("bert"))?, tempfile::tempdir()?);
    let saved = pretrained.save(&Mislabelled { bert: Bert::new(pretrained.config()) }, &folder);
    assert_refused(saved, &["word_embeddings", "[30522, 768]", "configuration of its `Bert`"]);
    assert_eq!(folder.path().read_dir()?.count(), 0);
    Ok(())
}

#[test]
fn a_model_that_was_never_loaded_does_not_run() -> Result<()> {
    let pretrained = open(fixture("bert"))?;
    let (model, data) = (Reader::new(pretrained.config()), examples(&pretrained)?.take(4));
    let (batch, advice) = (first_batch(&data)?, ["still random", "`Pretrained::load`"]);
    assert_refused(logits(&model, &batch), &advice);
    assert_refused(span_trainer(&model, 1e-2).predict(&data), &advice);
    assert_refused(span_trainer(&model, 1e-2).fit(&data, 1), &advice);

    let _ = pretrained.load(&model)?;
    span_trainer(&model, 1e-2).plan(&data)?;
    let own = BertConfig::load(fixture("bert/config.json"))?;
    for config in [own, pretrained.config().clone().with_random_weights()] {
        let random = BertForQuestionAnswering::new(Bert::new(&config));
        assert_eq!(logits(&random, &batch)?.len(), 2 * batch.tokens());
    }
    Ok(())
}

#[test]
fn lora_trains_a_new_head_in_any_order_and_freezes_a_loaded_one() -> Result<()> {
    let (pretrained, folder) = (open(fixture("bert"))?, tempfile::tempdir()?);
    let lora = Lora::new(2).targets(["query", "value"]);
    let trained_whole = |model: &Reader| {
        let mut all = model.named_parameters();
        all.retain(|(name, own)| !own.is_frozen() && !name.contains("lora_"));
        Vec::from_iter(all.into_iter().map(|(name, _)| name))
    };
    let [first, second, third] = [(); 3].map(|()| Reader::new(pretrained.config()));
    pretrained.load(&first).and_then(|_| lora.apply(&first))?;
    lora.apply(&second).and_then(|()| pretrained.load(&second).map(drop))?;
    lora.apply(&third).and_then(|()| pretrained.load(&third.backbone).map(drop))?;
    for model in [&first, &second, &third] {
        assert_eq!(trained_whole(model), ["qa_outputs.weight", "qa_outputs.bias"]);
    }
    let head = || first.qa_outputs.weight().tensor().to_vec();
    let before = head()?;
    span_trainer(&first, 1e-2).fit_steps(&examples(&pretrained)?, 1)?;
    assert_ne!(head()?, before);

    pretrained.save(&first, folder.path())?;
    let tuned = Reader::loaded(&open(folder.path())?)?;
    lora.apply(&tuned)?;
    assert_eq!(trained_whole(&tuned), [""; 0]);
    Ok(())
}
