//! A decoder and its chat format, as training and answering both need them.

use super::base_settings::{self, BaseSettings};
use crate::data::{ChatDate, ChatFormat};
use crate::jobs::record::{ChatSettings, Job, Record};
use crate::jobs::source::Source;
use crate::models::{Decoder, PretrainedDecoder};
use crate::{Adapters, Error, ErrorKind, Module, Parameter, Result};

/// The base, with the adapters' own tokenizer if they have one.
pub(super) fn open_base(source: &Source) -> Result<PretrainedDecoder> {
    let mut pretrained = PretrainedDecoder::open(&source.base)?;
    if let Some(adapters) = &source.adapters {
        pretrained = pretrained.prefer_tokenizer_in(&adapters.path)?;
    }
    let now = base_settings::of_config(&pretrained);
    base_settings::expect_unchanged(&pretrained, &needed_by(source), &now).map(|()| pretrained)
}

/// What the source's adapters were trained with. A whole model has no base, so its files may be edited.
pub(super) fn needed_by(source: &Source) -> BaseSettings {
    let record = source.record.as_ref().filter(|_| source.adapters.is_some());
    record.and_then(ChatSettings::of).map(|own| own.base_settings.clone()).unwrap_or_default()
}

/// The model with the source's adapters, if it has any. The base's weights are not read.
pub(super) fn load_decoder(
    pretrained: &PretrainedDecoder,
    source: &Source,
    base_bits: Option<u8>,
) -> Result<Decoder> {
    let model = pretrained.model()?;
    match base_bits {
        None => {}
        Some(4) => model.block_weights().iter().try_for_each(Parameter::quantize_to_nf4)?,
        Some(bits) => return Err(Error::setting("--base-bits", bits, "4, or left out")),
    }
    if let Some(adapters) = &source.adapters {
        Adapters::load(&model, &adapters.path)?;
    }
    Ok(model)
}

pub(super) fn load_format(
    pretrained: &PretrainedDecoder,
    settings: &ChatSettings,
) -> Result<ChatFormat> {
    let format = pretrained.chat_format()?;
    let (ids, rows) = (format.tokenizer().vocabulary_size(), pretrained.config().vocabulary_size());
    if ids > rows {
        return Err(ErrorKind::File.error(format!(
            "the tokenizer of {} has {ids} ids, but the model has rows for only {rows}. Restore its own tokenizer",
            pretrained.tokenizer_folder().display()
        )));
    }
    Ok(format.date(settings.date).system(settings.system.as_deref()))
}

impl ChatSettings {
    /// Those of an earlier run, if there is one. An empty `system` takes its system prompt away.
    pub(super) fn new(earlier: Option<&Record>, system: Option<&str>) -> Self {
        let mut settings = earlier.and_then(Self::of).map_or_else(
            || Self {
                system: None,
                date: ChatDate::today(),
                continues_text: false,
                base_settings: BaseSettings::new(),
            },
            Self::clone,
        );
        if let Some(system) = system {
            settings.system = (!system.is_empty()).then(|| system.into());
        }
        settings
    }

    pub(super) fn of(record: &Record) -> Option<&Self> {
        let Job::Chat(settings) = &record.job else { return None };
        Some(settings)
    }

    /// Refuses a system prompt that the model would never see.
    pub(super) fn expect_use_for(system: Option<&str>, is_chat: bool) -> Result<()> {
        match system.is_some_and(|text| !text.is_empty()) && !is_chat {
            true => Err(ErrorKind::Setting
                .error("plain text has no place for a system prompt: leave --system out")),
            false => Ok(()),
        }
    }
}

/// Refuses chat tokens that the model never learnt, if their rows are frozen. It could then not
/// learn to end its turn.
pub(super) fn expect_trained_tokens(
    pretrained: &PretrainedDecoder,
    model: &Decoder,
    format: &ChatFormat,
) -> Result<()> {
    let trains_rows =
        |(name, own): &(String, Parameter)| name.contains("embed_tokens") && !own.is_frozen();
    if !format.has_template() || model.named_parameters().iter().any(trains_rows) {
        return Ok(());
    }
    let untrained = pretrained.untrained_tokens(&format.template_ids()?)?;
    if untrained.is_empty() {
        return Ok(());
    }
    let tokens =
        Vec::from_iter(untrained.iter().filter_map(|&id| format.tokenizer().id_to_token(id)));
    Err(ErrorKind::Setting.error(format!(
        "{} seems never to have been trained on {}, which its chat template writes. LoRA leaves the embedding and the \
         head frozen, so it would not learn them. Start from the model's instruct version, or train \
         all weights with --full. If you know better, pass --allow-untrained-tokens",
        pretrained.name(),
        tokens.join(", ")
    )))
}
