//! Today's decoders: RMS norms, rotary positions, gated MLPs, grouped heads and the cache.

mod cache;
mod plans;
mod reference;
mod refusals;

use tealight::prelude::*;

const WIDTH: usize = 16;
const WORDS: usize = 11;

#[derive(Module)]
struct CausalBlock {
    attention_norm: RmsNorm,
    attention: GroupedQueryAttention,
    feed_forward_norm: RmsNorm,
    feed_forward: GatedFeedForward,
    /// Gemma's, on the output of each branch.
    branch_norms: Vec<RmsNorm>,
    score_bias: Option<Parameter>,
}

impl CausalBlock {
    fn new(attention: GroupedQueryAttention, [width, inner]: [usize; 2]) -> Self {
        Self {
            attention_norm: RmsNorm::new(width),
            attention: attention.causal(),
            feed_forward_norm: RmsNorm::new(width),
            feed_forward: GatedFeedForward::new(width, inner),
            branch_norms: Vec::new(),
            score_bias: None,
        }
    }

    fn run(&self, input: &Tensor, cache: Option<&mut KvCache>) -> Result<Tensor> {
        let normed = |at: usize, branch: Tensor| match self.branch_norms.get(at) {
            Some(norm) => norm.forward(&branch),
            None => Ok(branch),
        };
        let bias = self.score_bias.as_ref().map(Parameter::tensor);
        let attended =
            self.attention.attend(&self.attention_norm.forward(input)?, bias.as_ref(), cache)?;
        let hidden = input.add(&normed(0, attended)?)?;
        hidden
            .add(&normed(1, self.feed_forward.forward(&self.feed_forward_norm.forward(&hidden)?)?)?)
    }
}

impl Layer for CausalBlock {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.run(input, None)
    }
}

/// Two blocks that between them use every option, for sequences of up to 24 tokens.
fn blocks() -> [CausalBlock; 2] {
    let norm = || RmsNorm::new(6).unit_offset();
    let first =
        GroupedQueryAttention::new(WIDTH, 4, 2).head_width(6).query_key_norms(norm(), norm());
    let first = first.rotary(RotaryOptions::new(6).base(50.0)).window(4).dropout(0.2);
    let second = GroupedQueryAttention::new(WIDTH, 2, 1).query_key_value_bias().scale(0.6);
    let second = second.rotary(RotaryOptions::new(8).partial(4).interleaved());
    let score_bias = Some(Parameter::new([2, 24, 24], Initializer::GlorotUniform));
    [
        CausalBlock::new(first, [WIDTH, 10]),
        CausalBlock { score_bias, ..CausalBlock::new(second, [WIDTH, 10]) },
    ]
}
