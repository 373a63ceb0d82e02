//! Ops and layers whose outputs and gradients are compared. Together they reach most kernels.
//!
//! The sizes are odd, and large enough for several blocks of threads.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::comparison::{Case, Values};
use crate::prelude::*;
use crate::{AttentionOptions, ConvOptions, PoolOptions};

const LENGTHS: [usize; 3] = [67, 1, 21];

/// Makes the same inputs on each device.
struct Inputs {
    device: Device,
    dtype: DType,
    random: StdRng,
    tracked: Vec<Tensor>,
    parameters: Vec<(String, Parameter)>,
}

impl Inputs {
    fn constant(&mut self, shape: &[usize]) -> Result<Tensor> {
        let values = (0..shape.iter().product()).map(|_| self.random.random_range(-1.0..1.0));
        let tensor = Tensor::new(Vec::<f32>::from_iter(values), shape)?;
        tensor.to_dtype(self.dtype)?.to_device(self.device)
    }

    /// Its gradient is compared.
    fn floats(&mut self, shape: &[usize]) -> Result<Tensor> {
        let tensor = self.constant(shape)?.tracked()?;
        self.tracked.push(tensor.clone());
        Ok(tensor)
    }

    fn examples(&mut self, shape: &[usize]) -> Result<Tensor> {
        self.floats(shape)?.with_rows(Rows::examples(shape[0]))
    }

    fn sequences(&mut self, width: usize) -> Result<Tensor> {
        self.floats(&[LENGTHS.iter().sum(), width])?.with_rows(Rows::sequences(LENGTHS)?)
    }

    fn ids(&mut self, count: usize, below: u32) -> Result<Tensor> {
        let ids = Vec::from_iter((0..count).map(|_| self.random.random_range(0..below)));
        Tensor::ids(ids, [count])
    }

    /// Its parameters' gradients are compared.
    fn layer<M: Module>(&mut self, layer: M) -> M {
        layer.prepare(self.device, 0);
        self.parameters.extend(layer.named_parameters());
        layer
    }

    fn gradients(&self) -> Result<Vec<Values>> {
        let mut results = Vec::new();
        for (index, gradient) in self.tracked.iter().filter_map(Tensor::gradient).enumerate() {
            results.push((format!("the gradient of input {index}"), gradient.to_vec()?));
        }
        // They are judged together, since some are zero but for rounding, as a key's bias is.
        let mut joined = Vec::new();
        for (_, parameter) in &self.parameters {
            joined.extend(parameter.gradient()?.map_or(Ok(Vec::new()), |found| found.to_vec())?);
        }
        results.push(("the weights' gradients".into(), joined));
        Ok(results)
    }
}

fn case(name: impl Into<String>, op: impl Fn(&mut Inputs) -> Result<Tensor> + 'static) -> Case {
    Case::new(name, move |device, precision| {
        let (dtype, random) = (precision.dtype(), StdRng::seed_from_u64(0));
        let mut inputs = Inputs { device, dtype, random, tracked: vec![], parameters: vec![] };
        Pass::training(0, 0).device(device).precision(precision).run(|| {
            let output = op(&mut inputs)?;
            let values = ("the output".into(), output.to_vec()?);
            let weighted = output.mul(&inputs.constant(output.shape())?)?;
            weighted.float()?.sum_all()?.backward()?;
            Ok([vec![values], inputs.gradients()?].concat())
        })
    })
}

pub(super) fn cases() -> Vec<Case> {
    [tensors(), layers(), attentions(), images()].into_iter().flatten().collect()
}

fn tensors() -> Vec<Case> {
    vec![
        case("arithmetic", |x| x.floats(&[37, 67])?.gelu()?.mul(&x.floats(&[67])?)),
        case("gate", |x| x.floats(&[37, 67])?.gated(Activation::Silu, &x.floats(&[37, 67])?)),
        case("transpose", |x| x.floats(&[5, 37, 19])?.transpose(0, 2)),
        case("sums", |x| x.floats(&[301, 35])?.sum(0)?.add(&x.floats(&[35, 301])?.sum(1)?)),
        case("sort", |x| x.floats(&[7, 101])?.topk(9, 1)?.0.cumsum(1)),
        case("product", |x| x.floats(&[2, 37, 72])?.matmul(&x.floats(&[2, 72, 40])?)),
        case("rows", |x| {
            let chosen = x.floats(&[31, 19])?.index_select(0, &x.ids(67, 31)?)?;
            x.floats(&[11, 19])?.index_add(0, &x.ids(67, 11)?, &chosen)
        }),
        case("dropout", |x| x.sequences(37)?.dropout(0.3)),
        case("rotary", |x| x.sequences(32)?.rotary(&RotaryOptions::new(16))),
        case("cross-entropy", |x| x.floats(&[19, 301])?.cross_entropy(&x.ids(19, 301)?)),
    ]
}

fn layers() -> Vec<Case> {
    let layer = |name: &str, width, build: fn() -> Sequential| {
        case(name, move |x| x.layer(build()).forward(&x.sequences(width)?))
    };
    let block = || EncoderBlock::new(32, 1, 48).dropout(0.1).attention_dropout(0.1);
    vec![
        layer("LSTM", 10, || Sequential::new().add(Lstm::new(10, 19))),
        layer("GRU", 10, || Sequential::new().add(Gru::new(10, 19))),
        layer("norms", 67, || Sequential::new().add(LayerNorm::new(67)).add(RmsNorm::new(67))),
        layer("feed-forward", 24, || Sequential::new().add(FeedForward::new(24, 40).dropout(0.1))),
        case("encoder block", move |x| x.layer(block()).forward(&x.sequences(32)?)),
        case("pre-norm block", move |x| x.layer(block().pre_norm()).forward(&x.sequences(32)?)),
        case("4-bit weights", |x| {
            let (folder, dense) = (tempfile::tempdir()?, || Dense::new(72, 37).frozen());
            let (path, loaded) = (folder.path().join("weights"), x.layer(dense()));
            x.layer(dense()).save(&path)?;
            loaded.load(&path)?;
            loaded.weight().quantize_to_nf4()?;
            loaded.forward(&x.sequences(72)?)
        }),
    ]
}

fn attentions() -> Vec<Case> {
    let plain = AttentionOptions::new(2).key_value_heads(1);
    // 16 bits have a kernel for each of the wider heads.
    let widths = [(12, plain.causal()), (32, plain), (64, plain.causal()), (128, plain.window(40))];
    let of_width = widths.map(|(width, options)| {
        case(format!("attention, heads of {width}"), move |x| {
            let (keys, values) = (x.sequences(width)?, x.sequences(width)?);
            x.sequences(2 * width)?.attention(&keys, &values, options.dropout(0.1))
        })
    });
    let others = [
        case("attention with a bias", move |x| {
            let (keys, values, bias) = (x.sequences(8)?, x.sequences(8)?, x.floats(&[2, 67, 67])?);
            x.sequences(16)?.attention_with_bias(&keys, &values, &bias, plain)
        }),
        case("attention with a cache", move |x| {
            let mut cache = KvCache::new();
            let mut attend = |tokens: usize| {
                let mut new = |width| x.constant(&[2, tokens, width]);
                cache.attend(&new(32)?, &new(16)?, &new(16)?, plain.causal())
            };
            attend(37)?;
            attend(1)?.mul(&x.floats(&[32])?)
        }),
    ];
    of_width.into_iter().chain(others).collect()
}

fn images() -> Vec<Case> {
    let convolution =
        |name, [channels, filters, side]: [usize; 3], groups, options: ConvOptions| {
            case(name, move |x| {
                let weight = x.floats(&[filters, channels / groups, side, side])?;
                let (images, bias) = (x.examples(&[3, channels, 11, 9])?, x.floats(&[filters])?);
                images.conv2d(&weight, Some(&bias), options.groups(groups))
            })
        };
    let (padded, images) = (ConvOptions::new().padding(1), [3, 6, 11, 9]);
    let window = PoolOptions::new(3).stride(2).padding(1);
    vec![
        convolution("convolution", [6, 10, 3], 2, padded.stride(2)),
        convolution("convolution, 1 × 1", [8, 16, 1], 1, ConvOptions::new()),
        convolution("convolution, with gaps", [4, 6, 2], 1, ConvOptions::new().stride(3)),
        convolution("convolution, depthwise", [5, 5, 3], 5, padded),
        case("max pool", move |x| x.examples(&images)?.max_pool2d(window)),
        case("average pool", move |x| x.examples(&images)?.avg_pool2d(window)),
        case("upsampling", move |x| x.examples(&images)?.upsample_bilinear2d([17, 13], false)),
        case("group norm", move |x| x.layer(GroupNorm::new(2, 6)).forward(&x.examples(&images)?)),
        case("batch norm", move |x| {
            let (norm, residual) = (x.layer(BatchNorm::new(6)), x.examples(&images)?);
            let fused = norm.fused().residual(&residual).activation(Activation::Silu);
            fused.forward(x.examples(&images)?)
        }),
    ]
}
