//! What PyTorch's `nn.Transformer` calls the parts of a block.

pub(super) type Renames = &'static [(&'static str, &'static str)];

pub(super) const ENCODER_BLOCK: Renames = &[("feed_forward_norm", "norm2")];
pub(super) const DECODER_BLOCK: Renames = &[
    ("cross_attention.query.weight", "multihead_attn.in_proj_weight[0]"),
    ("cross_attention.key.weight", "multihead_attn.in_proj_weight[1]"),
    ("cross_attention.value.weight", "multihead_attn.in_proj_weight[2]"),
    ("cross_attention.query.bias", "multihead_attn.in_proj_bias[0]"),
    ("cross_attention.key.bias", "multihead_attn.in_proj_bias[1]"),
    ("cross_attention.value.bias", "multihead_attn.in_proj_bias[2]"),
    ("cross_attention.output", "multihead_attn.out_proj"),
    ("cross_attention", "multihead_attn"),
    ("cross_attention_norm", "norm2"),
    ("feed_forward_norm", "norm3"),
];
pub(super) const BOTH_BLOCKS: Renames = &[
    ("attention.query.weight", "self_attn.in_proj_weight[0]"),
    ("attention.key.weight", "self_attn.in_proj_weight[1]"),
    ("attention.value.weight", "self_attn.in_proj_weight[2]"),
    ("attention.query.bias", "self_attn.in_proj_bias[0]"),
    ("attention.key.bias", "self_attn.in_proj_bias[1]"),
    ("attention.value.bias", "self_attn.in_proj_bias[2]"),
    ("attention.output", "self_attn.out_proj"),
    ("attention", "self_attn"),
    ("attention_norm", "norm1"),
    ("feed_forward.expand", "linear1"),
    ("feed_forward.contract", "linear2"),
];
