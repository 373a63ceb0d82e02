//! Layers as people write them, from `[rows, WIDTH]` to the same.

use tealight::prelude::*;
use tealight::{AttentionOptions, candle_nn};

pub const WIDTH: usize = 6;

type Function = fn(&Tensor) -> Result<Tensor>;

/// Adds a branch through a gate that starts at zero, so that the first loss shows nothing of it.
#[derive(Module)]
pub struct Gated {
    branch: Sequential,
    gate: Parameter,
}

impl Gated {
    pub fn new(branch: Sequential) -> Self {
        Self { branch, gate: Parameter::new([WIDTH], Initializer::ZEROS) }
    }
}

impl Layer for Gated {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.add(&self.branch.forward(input)?.mul(&self.gate.tensor())?)
    }
}

fn count(input: &Tensor) -> usize {
    input.shape()[0]
}

fn ids(places: impl IntoIterator<Item = usize>) -> Result<Tensor> {
    let places = Vec::from_iter(places.into_iter().map(|place| place as u32));
    Tensor::ids(&places, [places.len()])
}

/// Sends each row through one of two functions, as a mixture of experts does.
fn routed(input: &Tensor) -> Result<Tensor> {
    let is_first = Vec::from_iter(input.to_vec()?.chunks(WIDTH).map(|row| row[0] > row[1]));
    let (first, second): (Vec<_>, Vec<_>) = (0..count(input)).partition(|&row| is_first[row]);
    let parts = [
        input.select_rows(&ids(first.clone())?)?.tanh()?,
        input.select_rows(&ids(second.clone())?)?.scale(0.5)?,
    ];
    let order = [first, second].concat();
    let back = (0..order.len()).map(|row| order.iter().position(|&other| other == row).unwrap());
    Tensor::concatenate(&[&parts[0], &parts[1]], 0)?.select_rows(&ids(back)?)?.with_rows_of(input)
}

fn example_by_example(input: &Tensor) -> Result<Tensor> {
    let rows = input.rows().unwrap();
    let centred = |example| {
        let own = input.slice(0, rows.rows_of(example))?;
        own.sub(&own.mean(0)?.scale(0.5)?)
    };
    let parts: Vec<_> = (0..rows.example_count()).map(centred).collect::<Result<_>>()?;
    Tensor::concatenate(&Vec::from_iter(&parts), 0)?.with_rows_of(input)
}

const SEPARATE: [Function; 27] = [
    |x| x.gelu()?.dropout(0.3),
    |x| x.sub(&x.mean(1)?.unsqueeze(1)?),
    |x| x.mul(&x.softmax(1)?)?.add(&x.max(1)?.unsqueeze(1)?),
    |x| x.transpose(0, 1)?.log_softmax(0)?.transpose(0, 1)?.with_rows_of(x),
    |x| x.reshape([count(x) * WIDTH])?.tanh()?.reshape(x.shape())?.with_rows_of(x),
    |x| Tensor::concatenate(&[&x.slice(1, 2..WIDTH)?, &x.slice(1, 0..2)?.neg()?], 1),
    |x| {
        let heads = x.reshape([count(x), 2, 3])?;
        heads.matmul(&heads.transpose(1, 2)?)?.softmax(2)?.matmul(&heads)?.reshape(x.shape())
    },
    |x| {
        let time_first =
            x.reshape([count(x), 3, 2])?.transpose(0, 1)?.reshape([3 * count(x), 2])?;
        let back = time_first.softmax(1)?.reshape([3, count(x), 2])?.transpose(0, 1)?;
        back.reshape(x.shape())?.with_rows_of(x)
    },
    |x| {
        let both = Tensor::concatenate(&[x, &x.tanh()?], 0)?.silu()?;
        both.slice(0, 0..count(x))?.add(&both.slice(0, count(x)..2 * count(x))?)?.with_rows_of(x)
    },
    |x| {
        let ones = Tensor::full(1.0, [count(x), 1], x.device())?;
        Tensor::concatenate(&[&ones, x], 1)?.softmax(1)?.slice(1, 1..WIDTH + 1)
    },
    |x| x.gt(0.0)?.where_cond(x.sin()?, x.clamp(-0.5, 0.5)? / 2.0),
    |x| x.maximum(x.flip(1)?)? - (x.square()? + 1.0)?.pow(x.normalize(1)?)?,
    |x| {
        let halves = x.pad(1, 1, 1, 0.5)?.chunk(2, 1)?;
        let turned = Tensor::stack(&[&halves[1], &halves[0]], 0)?.permute([2, 0, 1])?.softmax(0)?;
        turned
            .permute([2, 1, 0])?
            .tril(1)?
            .narrow(2, 0, 1)?
            .squeeze(2)?
            .repeat([1, 3])?
            .with_rows_of(x)
    },
    |x| {
        let signs = x.gt(0.0)?.long()?.flip(1)?;
        let classes = (&signs + Tensor::random_ids(x.rows().unwrap(), [1], 0..2)?)?.one_hot(3)?;
        x * &classes.unbind(2)?[1] + x.uniform_noise_like()? + x.ones_like()?.dropout(0.5)?
    },
    |x| x.add(&x.normal_noise_like()?.scale(0.1)?),
    |x| x.attention(x, x, AttentionOptions::new(2).dropout(0.2)),
    |x| {
        let heads = x.rms_norm_heads(&Tensor::full(0.7, [3], x.device())?, 0.1)?;
        heads.rotary(&RotaryOptions::new(2))?.gated(Activation::Silu, x)
    },
    routed,
    example_by_example,
    |x| x.sub(&x.logsumexp_keepdim(1)?)?.add(&x.std_keepdim(1, 1)?)?.sub(&x.min_keepdim(1)?),
    |x| x.sort(1, true)?.0.cumsum(1)?.div(&x.norm_keepdim(1)?.affine(1.0, 1.0)?),
    |x| {
        let (largest, columns) = x.topk(2, 1)?;
        x.scatter_add(1, &columns, &largest.tanh()?)
    },
    |x| x.index_add(1, &ids([4, 0, 4])?, &x.index_select(1, &ids([1, 1, 5])?)?),
    |x| {
        let [rows, _] = x.argmax_keepdim(1)?.nonzero_tuple()?;
        x.index_add(0, &rows, &x.index_select(0, &rows)?.dropout(0.3)?)
    },
    |x| match x.rows().is_some_and(Rows::is_sequences) {
        true => x.mean_sequences()?.tanh()?.repeat_over_sequences(x)?.dropout(0.3)?.add(x),
        false => x.tanh(),
    },
    |x| {
        let images = x.reshape([count(x), 1, 2, 3])?.upsample_bilinear2d([3, 5], false)?;
        images.max_pool2d(PoolOptions::new(3).stride(2).padding(1))?.flatten()
    },
    |x| {
        // Each row is a group, and is convolved with a kernel that is made of its own values.
        let (lines, kernels) = (x.reshape([1, count(x), WIDTH])?, x.slice(1, 0..3)?.unsqueeze(1)?);
        let options = ConvOptions::new().groups(count(x)).same_padding();
        lines.conv1d(&kernels.tanh()?, None, options)?.reshape(x.shape())?.with_rows_of(x)
    },
];

const MIXING: [Function; 22] = [
    |x| x.sub(&x.mean(0)?),
    |x| x.sub(&x.max(0)?),
    |x| x.softmax(0),
    |x| x.div(&x.mul(x)?.sum_all()?.affine(1.0, 1.0)?.sqrt()?),
    |x| x.matmul(&x.transpose(0, 1)?)?.softmax(1)?.matmul(x),
    |x| x.matmul(&x.transpose(0, 1)?.matmul(x)?.tanh()?),
    |x| x.triu(-2),
    |x| x.maximum(x.flip(0)?),
    |x| x.masked_fill(&x.gt(x.mean(0)?)?, 0.0),
    |x| x + x.pad(0, 1, 0, 0.0)?.narrow(0, 0, count(x))?,
    |x| x.add(&x.slice(0, 0..1)?),
    |x| x.mul(&x.select_rows(&ids((0..count(x)).rev())?)?),
    |x| x.reshape([WIDTH, count(x)])?.transpose(0, 1)?.softmax(1)?.with_rows_of(x),
    |x| {
        let as_one = x.clone().with_rows(Rows::sequences([count(x)])?)?;
        as_one.attention(&as_one, &as_one, AttentionOptions::new(1))?.with_rows_of(x)
    },
    |x| {
        x.reshape([2 * count(x), 3])?
            .with_rows(Rows::examples(2 * count(x)))?
            .dropout(0.5)?
            .reshape(x.shape())?
            .with_rows_of(x)
    },
    |x| x.cumsum(0)?.tanh(),
    |x| x.sub(&x.var_keepdim(0, 0)?),
    |x| x.sort(0, false)?.0.with_rows_of(x),
    |x| x.add(&x.gather(0, &x.argmax_keepdim(0)?)?),
    |x| x.index_add(0, &ids((0..count(x)).map(|row| row / 2))?, x),
    |x| {
        let options = PoolOptions::new([3, 1]).stride(1).padding([1, 0]);
        x.reshape([1, 1, count(x), WIDTH])?.avg_pool2d(options)?.reshape(x.shape())?.with_rows_of(x)
    },
    |x| {
        let kernel = x.slice(0, 0..1)?.slice(1, 0..3)?.unsqueeze(0)?.tanh()?;
        x.unsqueeze(1)?.conv1d(&kernel, None, ConvOptions::new().padding(1))?.flatten()
    },
];

fn one(layer: impl Layer) -> Sequential {
    Sequential::new().add(layer)
}

pub const SEPARATE_KINDS: usize = SEPARATE.len() + 5;
pub const MIXING_KINDS: usize = MIXING.len() + 2;

/// A layer that keeps examples apart.
pub fn separate(kind: usize) -> Result<Sequential> {
    Ok(match kind.checked_sub(SEPARATE.len()) {
        None => one(Lambda::new(SEPARATE[kind])),
        Some(0) => one(Dense::new(WIDTH, WIDTH).activation(Activation::Tanh)),
        Some(1) => one(LayerNorm::new(WIDTH)),
        Some(2) => one(Gru::new(WIDTH, WIDTH)),
        Some(3) => one(Lambda::new(|x| x.reshape([count(x), 2, 1, 3])))
            .add(ConvTranspose2d::new(2, 4, 2).stride(2).groups(2))
            .add(Conv2d::new(4, 3, 3).padding(1))
            .add(AdaptiveAvgPool2d::new([1, 2]))
            .add(Flatten::new()),
        Some(_) => one(CandleLayer::new(|weights| candle_nn::linear(WIDTH, WIDTH, weights))?),
    })
}

/// A layer that mixes them.
pub fn mixing(kind: usize) -> Result<Sequential> {
    Ok(match kind.checked_sub(MIXING.len()) {
        None => one(Lambda::new(MIXING[kind])),
        Some(0) => one(CandleLayer::new(|weights| candle_nn::batch_norm(WIDTH, 1e-2, weights))?),
        Some(_) => one(CandleLayer::function(|x| x.broadcast_sub(&x.mean_keepdim(0)?))),
    })
}
