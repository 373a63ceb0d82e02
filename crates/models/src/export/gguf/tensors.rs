//! A decoder's tensors under llama.cpp's names, and in its layouts.

use tealight_core::{Parameter, Result};

use super::GgufType;
use super::architecture::Architecture;
use super::format::{Encoding, TensorInfo};
use crate::export::rows::MergedRows;

const EMBEDDING: &str = "token_embd";
const HEAD: &str = "output";

pub(super) struct GgufTensor {
    pub info: TensorInfo,
    values: Values,
}

enum Values {
    Plain(Parameter),
    /// The rows of each head, of this many, alternate between its two halves.
    Interleaved(Parameter, usize),
    /// Gemma stores a norm's scale less one. The whole scale is then multiplied by this factor.
    GemmaNorm(Parameter, f32),
    Given(Vec<f32>),
}

impl GgufTensor {
    /// The error names a tensor that llama.cpp would not use.
    pub fn all(
        architecture: &Architecture<'_>,
        parameters: &[(String, Parameter)],
        kind: GgufType,
    ) -> Result<Vec<Self>, String> {
        let divisors = architecture.frequency_divisors().map(|divisors| {
            let (name, shape) = ("rope_freqs.weight".into(), vec![divisors.len()]);
            let info = TensorInfo { name, shape, encoding: Encoding::F32 };
            Ok(Self { info, values: Values::Given(divisors) })
        });
        let weights = parameters.iter().map(|(name, parameter)| {
            Self::new(architecture, name, parameter.clone(), kind)
                .ok_or_else(|| format!("llama.cpp's `{}` has no `{name}`", architecture.name))
        });
        divisors.into_iter().chain(weights).collect()
    }

    fn new(
        architecture: &Architecture<'_>,
        name: &str,
        parameter: Parameter,
        kind: GgufType,
    ) -> Option<Self> {
        let (layer, suffix) = name.rsplit_once('.')?;
        let (block, layer) = match layer.strip_prefix("model.layers.") {
            Some(rest) => {
                rest.split_once('.').map(|(index, layer)| (format!("blk.{index}."), layer))?
            }
            None => (String::new(), layer),
        };
        let layer = layer_name(layer, architecture.is_gemma())?;
        let reads_bias = match architecture.name {
            "llama" => true,
            "qwen2" => ["attn_q", "attn_k", "attn_v"].contains(&layer),
            _ => false,
        };
        if suffix != "weight" && !reads_bias {
            return None;
        }
        let shape = parameter.shape().to_vec();
        let encoding = encoding(&shape, [EMBEDDING, HEAD].contains(&layer), kind);
        let values = match layer {
            "attn_q" | "attn_k" if architecture.is_interleaved() => {
                Values::Interleaved(parameter, architecture.config.head_width())
            }
            // llama.cpp reads no scale of the scores, but they are linear in the normed queries.
            "attn_q_norm" if architecture.is_gemma() => {
                Values::GemmaNorm(parameter, architecture.score_correction())
            }
            _ if architecture.is_gemma() && layer.ends_with("norm") => {
                Values::GemmaNorm(parameter, 1.0)
            }
            _ => Values::Plain(parameter),
        };
        Some(Self {
            info: TensorInfo { name: format!("{block}{layer}.{suffix}"), shape, encoding },
            values,
        })
    }

    /// The number of weights that must be read together.
    pub fn group_len(&self) -> usize {
        match self.values {
            Values::Interleaved(_, head_width) => head_width * self.row_len(),
            _ => self.row_len(),
        }
    }

    /// Passes `sink` the values that llama.cpp expects, in whole rows.
    pub fn read(
        &self,
        rows: &MergedRows<'_>,
        mut sink: impl FnMut(&[f32]) -> Result<()>,
    ) -> Result<()> {
        let (row_len, group_len) = (self.row_len(), self.group_len());
        match &self.values {
            Values::Given(values) => sink(values),
            Values::Plain(parameter) => rows.read(parameter, group_len, |values| sink(values)),
            Values::GemmaNorm(parameter, factor) => rows.read(parameter, group_len, |values| {
                values.iter_mut().for_each(|value| *value = (*value + 1.0) * factor);
                sink(values)
            }),
            Values::Interleaved(parameter, _) => rows.read(parameter, group_len, |heads| {
                let mut interleaved = Vec::with_capacity(heads.len());
                for head in heads.chunks(group_len) {
                    let (first, second) = head.split_at(group_len / 2);
                    for (first, second) in first.chunks(row_len).zip(second.chunks(row_len)) {
                        interleaved.extend_from_slice(first);
                        interleaved.extend_from_slice(second);
                    }
                }
                sink(&interleaved)
            }),
        }
    }

    fn row_len(&self) -> usize {
        self.info.shape[1..].iter().product()
    }
}

fn layer_name(layer: &str, is_gemma: bool) -> Option<&'static str> {
    Some(match layer {
        "model.embed_tokens" => EMBEDDING,
        "model.norm" => "output_norm",
        "lm_head" => HEAD,
        "input_layernorm" => "attn_norm",
        "self_attn.q_proj" => "attn_q",
        "self_attn.k_proj" => "attn_k",
        "self_attn.v_proj" => "attn_v",
        "self_attn.o_proj" => "attn_output",
        "self_attn.q_norm" => "attn_q_norm",
        "self_attn.k_norm" => "attn_k_norm",
        "post_attention_layernorm" if is_gemma => "post_attention_norm",
        "post_attention_layernorm" | "pre_feedforward_layernorm" => "ffn_norm",
        "post_feedforward_layernorm" => "post_ffw_norm",
        "mlp.gate_proj" => "ffn_gate",
        "mlp.up_proj" => "ffn_up",
        "mlp.down_proj" => "ffn_down",
        _ => return None,
    })
}

/// The embedding and the head lose most in 4 bits.
fn encoding(shape: &[usize], has_row_for_each_token: bool, kind: GgufType) -> Encoding {
    let &[_, row_len] = shape else { return Encoding::F32 };
    let wanted = match kind {
        GgufType::F16 => Encoding::F16,
        GgufType::Q4_0 if !has_row_for_each_token => Encoding::Q4_0,
        GgufType::Q4_0 | GgufType::Q8_0 => Encoding::Q8_0,
    };
    if row_len.is_multiple_of(wanted.block_len()) { wanted } else { Encoding::F16 }
}
