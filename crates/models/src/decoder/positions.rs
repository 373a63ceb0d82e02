//! A decoder's rotary positions: both spellings in `config.json`, and the frequencies that follow.

use std::f64::consts::TAU;

use serde_json::{Value, json};

use super::DecoderFamily;
use crate::pretrained::settings::{Object, Settings};

pub(super) const FULL: &str = "full_attention";
pub(super) const SLIDING: &str = "sliding_attention";
const PARAMETERS: &str = "rope_parameters";
const SCALING: &str = "rope_scaling";
const BASE: &str = "rope_theta";
const LOCAL_BASE: &str = "rope_local_base_freq";
const TYPE: &str = "rope_type";
const ORIGINAL_LENGTH: &str = "original_max_position_embeddings";
const DEFAULT_BASE: f64 = 1e4;
const GEMMA_BASE: f64 = 1e6;

/// The rotary positions of one layer of a [`Decoder`](crate::Decoder).
#[derive(Clone, Debug, PartialEq)]
pub struct RotaryPositions {
    base: f64,
    scaling: RotaryScaling,
    /// The settings in the newer spelling, with the defaults filled in.
    json: Object,
}

/// How rotary positions are stretched over a longer context. The formulas are those of `transformers`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum RotaryScaling {
    /// `default`. Also `dynamic`, which changes nothing within the model's length.
    None,
    /// `linear`.
    Linear {
        /// What every frequency is divided by.
        factor: f64,
    },
    /// `llama3`.
    Llama3 {
        /// What the low frequencies are divided by.
        factor: f64,
        /// A frequency with fewer turns than this in the original length is low.
        low_frequency_factor: f64,
        /// A frequency with more turns than this stays as it is.
        high_frequency_factor: f64,
        /// The context length of the first training.
        original_length: f64,
    },
    /// `yarn`.
    Yarn {
        /// What the low frequencies are divided by.
        factor: f64,
        /// The context length of the first training.
        original_length: f64,
        /// A frequency with more turns than this in the original length stays as it is.
        beta_fast: f64,
        /// A frequency with fewer turns than this is low.
        beta_slow: f64,
        /// Whether those two bounds are rounded to whole pairs of features.
        truncates: bool,
        /// What queries and keys are each multiplied by.
        attention_factor: f64,
    },
}

impl RotaryPositions {
    /// The settings, with every number as a float, so that `100` equals `100.0`.
    pub(super) fn settings(&self) -> Value {
        let plain = |value: &Value| value.as_f64().map_or_else(|| value.clone(), Value::from);
        self.json.iter().map(|(key, value)| (key.clone(), plain(value))).collect()
    }

    /// The `rope_theta`.
    pub fn base(&self) -> f64 {
        self.base
    }

    /// The `rope_type`, with its numbers.
    pub fn scaling(&self) -> RotaryScaling {
        self.scaling
    }

    /// What queries and keys are each multiplied by. It is 1 except under YaRN.
    pub fn attention_factor(&self) -> f64 {
        match self.scaling {
            RotaryScaling::Yarn { attention_factor, .. } => attention_factor,
            _ => 1.0,
        }
    }

    /// The [`frequencies`](Self::frequencies) that the base alone would give.
    pub fn unscaled_frequencies(&self, head_width: usize) -> Vec<f32> {
        self.periods(head_width).map(f32::recip).collect()
    }

    /// The radians by which each pair of a head's features turns for each position.
    // Rounded where `transformers` rounds, because far positions magnify the last bit.
    pub fn frequencies(&self, head_width: usize) -> Vec<f32> {
        let scaled = |(pair, period): (usize, f32)| match (period.recip(), self.scaling) {
            (plain, RotaryScaling::None) => plain,
            (plain, RotaryScaling::Linear { factor }) => plain / factor as f32,
            (
                plain,
                RotaryScaling::Llama3 {
                    factor,
                    low_frequency_factor: low,
                    high_frequency_factor: high,
                    original_length,
                },
            ) => {
                let turns = (plain.recip() * TAU as f32).recip() * original_length as f32;
                let kept = ((turns - low as f32) / (high - low) as f32).clamp(0.0, 1.0);
                (1.0 - kept) * plain / factor as f32 + kept * plain
            }
            (
                plain,
                RotaryScaling::Yarn {
                    factor,
                    original_length,
                    beta_fast,
                    beta_slow,
                    truncates,
                    ..
                },
            ) => {
                let width = head_width as f64;
                let pair_with = |turns: f64| {
                    width * (original_length / (turns * TAU)).ln() / (2.0 * self.base.ln())
                };
                let (first, last) = (pair_with(beta_fast), pair_with(beta_slow));
                let (first, last) =
                    if truncates { (first.floor(), last.ceil()) } else { (first, last) };
                let (first, last) = (first.max(0.0), last.min(width - 1.0));
                let span = if first == last { 1e-3 } else { last - first };
                let kept = 1.0 - ((pair as f32 - first as f32) / span as f32).clamp(0.0, 1.0);
                (factor as f32 * period).recip() * (1.0 - kept) + plain * kept
            }
        };
        self.periods(head_width).enumerate().map(scaled).collect()
    }

    /// The positions in which each pair turns by one radian, before any scaling.
    fn periods(&self, head_width: usize) -> impl Iterator<Item = f32> {
        let exponent = move |pair| f64::from((2 * pair) as f32 / head_width as f32);
        (0..head_width / 2).map(move |pair| f64::from(self.base as f32).powf(exponent(pair)) as f32)
    }

    /// The positions of the layers with full attention, and of those with a window.
    pub(super) fn read(
        family: DecoderFamily,
        config: &Settings,
        max_length: usize,
    ) -> Result<[Self; 2], String> {
        let parameters = config.object(PARAMETERS)?.cloned().unwrap_or_default();
        let scaling = config.object(SCALING)?.filter(|scaling| !scaling.is_empty());
        let is_nested = |key: &String| key == FULL || key == SLIDING;
        if family == DecoderFamily::Gemma3 {
            if let Some(key) = parameters.keys().find(|key| !is_nested(key)) {
                return Err(format!(
                    "`{PARAMETERS}` has `{key}`, where Gemma 3 takes `{FULL}` and `{SLIDING}`"
                ));
            }
            let of = |kind| {
                Settings(&parameters).object(kind).map(|own| own.cloned().unwrap_or_default())
            };
            let (mut full, sliding) = (of(FULL)?, of(SLIDING)?);
            full.extend(scaling.map(with_type).unwrap_or_default());
            return Ok([
                Self::new(&full, config.positive(BASE)?.unwrap_or(GEMMA_BASE), max_length)?,
                Self::new(
                    &sliding,
                    config.positive(LOCAL_BASE)?.unwrap_or(DEFAULT_BASE),
                    max_length,
                )?,
            ]);
        }

        let mut own = scaling.unwrap_or(&parameters).clone();
        if let Some(key) = own.keys().find(|key| is_nested(key)) {
            return Err(format!(
                "`{PARAMETERS}` has `{key}`, and only Gemma 3's layers differ in their positions"
            ));
        }
        own.extend(
            config.get(ORIGINAL_LENGTH).map(|length| (ORIGINAL_LENGTH.into(), length.clone())),
        );
        let stated_base = config.positive(BASE)?;
        let positions = Self::new(&own, stated_base.unwrap_or(DEFAULT_BASE), max_length)?;
        // `transformers` would drop this base without a word.
        match Settings(&parameters).positive(BASE)? {
            Some(base) if stated_base.is_none() && base != positions.base => Err(format!(
                "`{SCALING}` hides the `{BASE}` of {base} in `{PARAMETERS}`, so give only one of \
                 the two"
            )),
            _ => Ok([positions.clone(), positions]),
        }
    }

    fn new(given: &Object, default_base: f64, max_length: usize) -> Result<Self, String> {
        let mut json = with_type(given);
        let own = Settings(&json);
        own.choice("partial_rotary_factor", [(json!(1.0), ()), (json!(1), ())])?;
        if own.get("mrope_section").is_some() {
            return Err(
                "it has `mrope_section`, and tealight computes no positions of images".into()
            );
        }
        let base = own.positive(BASE)?.unwrap_or(default_base);
        if base <= 1.0 {
            return Err(format!("`{BASE}` is {base}, not a number above 1"));
        }
        let names = ["default", "dynamic", "linear", "llama3", "yarn"];
        let name = own.choice(TYPE, names.map(|name| (json!(name), name)))?.unwrap_or("default");
        let needed =
            |key| own.positive(key)?.ok_or(format!("the `{TYPE}` \"{name}\" lacks its `{key}`"));
        let original_length = own.positive(ORIGINAL_LENGTH)?.unwrap_or(max_length as f64);
        let scaling = match name {
            "linear" => RotaryScaling::Linear { factor: needed("factor")? },
            "llama3" => {
                let (low, high) = (needed("low_freq_factor")?, needed("high_freq_factor")?);
                if high <= low {
                    return Err(format!(
                        "`high_freq_factor` is {high}, not above the `low_freq_factor` of {low}"
                    ));
                }
                RotaryScaling::Llama3 {
                    factor: needed("factor")?,
                    low_frequency_factor: low,
                    high_frequency_factor: high,
                    original_length,
                }
            }
            "yarn" => yarn(&own, original_length, max_length)?,
            _ => RotaryScaling::None,
        };
        json.extend([(TYPE.into(), name.into()), (BASE.into(), base.into())]);
        Ok(Self { base, scaling, json })
    }

    /// Both spellings, since a reader of one would take a default for what it finds only in the other.
    pub(super) fn write([full, sliding]: &[Self; 2], family: DecoderFamily, config: &mut Object) {
        let mut scaling = full.json.clone();
        scaling.remove(BASE);
        let is_plain = scaling[TYPE] == "default";
        config.insert(SCALING.into(), if is_plain { Value::Null } else { scaling.into() });
        config.insert(BASE.into(), full.base.into());
        let parameters = match family {
            DecoderFamily::Gemma3 => {
                config.insert(LOCAL_BASE.into(), sliding.base.into());
                json!({ FULL: full.json, SLIDING: sliding.json })
            }
            _ => json!(full.json),
        };
        config.insert(PARAMETERS.into(), parameters);
    }
}

/// Old files call the type `type`.
fn with_type(given: &Object) -> Object {
    let mut json = given.clone();
    if let Some(name) = json.remove("type") {
        json.entry(TYPE).or_insert(name);
    }
    json
}

fn yarn(own: &Settings, original_length: f64, max_length: usize) -> Result<RotaryScaling, String> {
    // Zero means the default here.
    let option = |key| match own.get(key).and_then(Value::as_f64) {
        Some(0.0) => Ok(None),
        _ => own.positive(key),
    };
    let factor = own.positive("factor")?.unwrap_or(max_length as f64 / original_length);
    let growth = |weight: f64| 0.1 * weight * factor.max(1.0).ln() + 1.0;
    let attention_factor = match (option("mscale")?, option("mscale_all_dim")?) {
        (Some(above), Some(below)) => growth(above) / growth(below),
        _ => growth(1.0),
    };
    Ok(RotaryScaling::Yarn {
        factor,
        original_length,
        beta_fast: option("beta_fast")?.unwrap_or(32.0),
        beta_slow: option("beta_slow")?.unwrap_or(1.0),
        truncates: own.flag("truncate")?.unwrap_or(true),
        attention_factor: own.positive("attention_factor")?.unwrap_or(attention_factor),
    })
}
