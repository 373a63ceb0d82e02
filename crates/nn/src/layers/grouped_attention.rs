use tealight_core::internal::{LayerIdentity, SharedPrefixes};
use tealight_core::{AttentionOptions, Error, KvCache, Result, RotaryOptions, Tensor};

use crate::{Dense, Layer, Module, Parts, RmsNorm};

/// The self-attention of today's decoders: grouped heads, rotary positions, a window and a cache.
///
/// Inputs are shaped as for [`MultiHeadAttention`](crate::MultiHeadAttention). The four projections
/// have no biases, unless [`query_key_value_bias`](Self::query_key_value_bias) and
/// [`output_bias`](Self::output_bias) add them.
///
/// ```
/// # use tealight_core::{KvCache, Pass, RotaryOptions, Rows, Tensor};
/// # use tealight_nn::GroupedQueryAttention;
/// let attention = GroupedQueryAttention::new(16, 4, 2).causal().rotary(RotaryOptions::new(4));
/// let prompts = Tensor::new([0.5; 5 * 16], [5, 16])?.with_rows(Rows::sequences([3, 2])?)?;
/// let mut cache = KvCache::new();
/// Pass::inference().run(|| attention.attend(&prompts, None, Some(&mut cache)))?;
/// assert_eq!(cache.lengths(), [3, 2]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
pub struct GroupedQueryAttention {
    /// For the queries, the keys, the values and the output.
    projections: [Dense; 4],
    /// For the queries and the keys.
    norms: Option<[RmsNorm; 2]>,
    sizes: Sizes,
    rotary: Option<RotaryOptions>,
    options: AttentionOptions,
    identity: LayerIdentity,
}

#[derive(Clone, Copy)]
struct Sizes {
    width: usize,
    heads: usize,
    key_value_heads: usize,
    /// `None` if the heads do not divide the width, and no other was given.
    head_width: Option<usize>,
    has_bias: bool,
    has_output_bias: bool,
}

impl Sizes {
    fn projections(self) -> [Dense; 4] {
        let features = |heads: usize| heads.saturating_mul(self.head_width.unwrap_or(1));
        let to_heads = |heads| {
            let dense = Dense::new(self.width, features(heads));
            if self.has_bias { dense } else { dense.without_bias() }
        };
        let [query, key, value] =
            [self.heads, self.key_value_heads, self.key_value_heads].map(to_heads);
        let output = Dense::new(features(self.heads), self.width);
        [query, key, value, if self.has_output_bias { output } else { output.without_bias() }]
    }
}

impl GroupedQueryAttention {
    /// `key_value_heads` divides `heads`. If the two are equal, it is multi-head attention.
    pub fn new(width: usize, heads: usize, key_value_heads: usize) -> Self {
        let head_width = width.checked_div(heads).filter(|_| width.is_multiple_of(heads));
        let (has_bias, has_output_bias) = (false, false);
        let sizes = Sizes { width, heads, key_value_heads, head_width, has_bias, has_output_bias };
        Self {
            projections: sizes.projections(),
            norms: None,
            sizes,
            rotary: None,
            options: AttentionOptions::new(heads).key_value_heads(key_value_heads),
            identity: LayerIdentity::new("GroupedQueryAttention"),
        }
    }

    /// The features of one head. Default: `width / heads`.
    #[must_use]
    pub fn head_width(self, features: usize) -> Self {
        let sizes = Sizes { head_width: Some(features), ..self.sizes };
        Self { projections: sizes.projections(), sizes, ..self }
    }

    /// Gives the queries, keys and values a bias, as in Qwen2. Default: none has one.
    #[must_use]
    pub fn query_key_value_bias(self) -> Self {
        let sizes = Sizes { has_bias: true, ..self.sizes };
        Self { projections: sizes.projections(), sizes, ..self }
    }

    /// Gives the output projection a bias. Default: it has none.
    #[must_use]
    pub fn output_bias(self) -> Self {
        let sizes = Sizes { has_output_bias: true, ..self.sizes };
        Self { projections: sizes.projections(), sizes, ..self }
    }

    /// Normalises each head of the queries and keys before their positions are applied, as in Qwen3
    /// and Gemma 3. The norms are as wide as a head. Default: none.
    #[must_use]
    pub fn query_key_norms(self, queries: RmsNorm, keys: RmsNorm) -> Self {
        Self { norms: Some([queries, keys]), ..self }
    }

    /// Rotary positions on the queries and keys. Default: no positions.
    #[must_use]
    pub fn rotary(self, options: RotaryOptions) -> Self {
        Self { rotary: Some(options), ..self }
    }

    /// Hides later tokens from each token, as in a language model. Default: all are seen.
    #[must_use]
    pub fn causal(self) -> Self {
        Self { options: self.options.causal(), ..self }
    }

    /// See [`AttentionOptions::window`]. Default: no limit.
    #[must_use]
    pub fn window(self, tokens: usize) -> Self {
        Self { options: self.options.window(tokens), ..self }
    }

    /// What the scores are multiplied by. Default: one over the root of the head width.
    #[must_use]
    pub fn scale(self, scale: f32) -> Self {
        Self { options: self.options.scale(scale), ..self }
    }

    /// Dropout on the attention probabilities. Default: 0.
    #[must_use]
    pub fn dropout(self, probability: f32) -> Self {
        Self { options: self.options.dropout(probability), ..self }
    }

    /// [`forward`](Layer::forward) with a [bias on the scores](Tensor::attention_with_bias), a cache,
    /// or both. With a cache the input is the tokens that follow those in it, and is added to it.
    pub fn attend(
        &self,
        input: &Tensor,
        bias: Option<&Tensor>,
        cache: Option<&mut KvCache>,
    ) -> Result<Tensor> {
        self.attend_with(input, bias, cache, None)
    }

    /// [`attend`](Self::attend), whose input and output are only the distinct rows of `shared`.
    #[doc(hidden)]
    pub fn attend_with(
        &self,
        input: &Tensor,
        bias: Option<&Tensor>,
        cache: Option<&mut KvCache>,
        shared: Option<&SharedPrefixes>,
    ) -> Result<Tensor> {
        let (_layer, [query, key, value, output]) = (self.identity.enter(), &self.projections);
        self.check(cache.is_some())?;
        let starts = cache.as_ref().map_or(&[][..], |cache| cache.lengths());
        let repeated = |own: Tensor| shared.map_or(Ok(own.clone()), |shared| shared.repeated(&own));
        let positioned = |side: usize, projection: &Dense| {
            let mut heads = projection.forward(input)?;
            if let Some(norms) = &self.norms {
                heads = norms[side].forward_heads(&heads)?;
            }
            let heads = repeated(heads)?;
            match &self.rotary {
                Some(rotary) => heads.rotary_from(rotary, starts),
                None => Ok(heads),
            }
        };
        let (queries, keys, values) =
            (positioned(0, query)?, positioned(1, key)?, repeated(value.forward(input)?)?);
        let mut attended = match (cache, bias) {
            (None, None) => queries.attention(&keys, &values, self.options),
            (None, Some(bias)) => queries.attention_with_bias(&keys, &values, bias, self.options),
            (Some(cache), None) => cache.attend(&queries, &keys, &values, self.options),
            (Some(cache), Some(bias)) => {
                cache.attend_with_bias(&queries, &keys, &values, bias, self.options)
            }
        }?;
        if let Some(shared) = shared {
            attended = shared.distinct(&attended)?;
        }
        output.forward(&attended)
    }

    fn check(&self, is_cached: bool) -> Result<()> {
        const NAME: &str = "attention";
        let Sizes { width, heads, head_width, .. } = self.sizes;
        let Some(head_width) = head_width else {
            let problem = format!(
                "cannot share {width} features equally among {heads} heads. State a `head_width`"
            );
            return Err(Error::shape(NAME, problem));
        };
        let norms =
            self.norms.iter().flatten().map(|norm| ("a norm", norm.weight().element_count()));
        let rotary = self.rotary.iter().map(|rotary| ("rotary positions", rotary.head_width()));
        if let Some((part, own)) = norms.chain(rotary).find(|&(_, own)| own != head_width) {
            let problem =
                format!("has heads of {head_width} features, but {part} for heads of {own}");
            return Err(Error::shape(NAME, problem));
        }
        if is_cached && self.options != self.options.causal() {
            let problem = "cannot use a cache unless it is `causal`: earlier tokens would miss the later ones";
            return Err(Error::shape(NAME, problem));
        }
        Ok(())
    }
}

impl Module for GroupedQueryAttention {
    fn visit(&self, parts: &mut Parts) {
        let Sizes { width, heads, key_value_heads, .. } = self.sizes;
        parts.describe(format!("{width}, {heads} heads, {key_value_heads} for keys"));
        parts.add_site(&self.identity);
        for (name, projection) in ["query", "key", "value", "output"].iter().zip(&self.projections)
        {
            parts.add(name, projection);
        }
        for (name, norm) in ["query_norm", "key_norm"].iter().zip(self.norms.iter().flatten()) {
            parts.add(name, norm);
        }
    }
}

impl Layer for GroupedQueryAttention {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.attend(input, None, None)
    }
}
