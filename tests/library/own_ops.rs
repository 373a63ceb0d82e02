//! Ops of the user's own: of tensor ops, of loops on the host, and of candle functions.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tealight::candle_core::{D, Tensor as Candle};
use tealight::prelude::*;
use tealight::{GradientCheck, candle_nn};

use crate::support::{assert_close, assert_refused, devices, random, sequences, weights};

const WIDTH: usize = 3;

/// Takes hidden values `[examples, WIDTH]`, a weight `[WIDTH]` and the labels.
type Middle = Arc<dyn Fn(&Tensor, &Tensor, &Tensor) -> Result<Tensor> + Send + Sync>;

fn middle(
    op: impl Fn(&Tensor, &Tensor, &Tensor) -> Result<Tensor> + Send + Sync + 'static,
) -> Middle {
    Arc::new(op)
}

#[derive(Module)]
struct Body {
    dense: Dense,
    gain: Parameter,
    #[module(skip)]
    middle: Middle,
}

#[derive(Module)]
struct Net {
    body: Block<Body>,
    head: SoftmaxHead,
}

impl Model for Net {
    fn run(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let run = |body: &Body, [input, labels]: [&Tensor; 2]| {
            let hidden = body.dense.forward(input)?;
            Ok([(body.middle)(&hidden, &body.gain.tensor(), labels)?])
        };
        let [hidden] = self.body.call([&inputs[0], &inputs[1]], run)?;
        self.head.forward(&hidden)
    }
}

#[derive(Clone, Copy, Debug)]
enum Way {
    Whole,
    MicroBatches,
    Recomputed,
    TwoWorkers,
    Bf16,
}

fn trained(middle: &Middle, device: Device, way: Way) -> Result<Vec<f32>> {
    let gain = Parameter::new([WIDTH], Initializer::Constant(0.7));
    let body = Block::new(Body { dense: Dense::new(2, WIDTH), gain, middle: middle.clone() });
    let body = if matches!(way, Way::Recomputed) { body.recomputed() } else { body };
    let net = Net { body, head: SoftmaxHead::new(WIDTH, 2) };
    let labels = Field::id_rows([0, 1, 1, 0, 1, 0]);
    let inputs = Field::float_rows(random(&[6, 2], 3).to_vec()?, &[2])?;
    let data = Dataset::from_arrays([inputs, labels.clone()], [labels])?;
    let trainer = Trainer::new(&net, Sgd::new(0.5)).device(device).progress(false);
    let mut trainer = match way {
        Way::MicroBatches => trainer.micro_batch(4),
        Way::TwoWorkers => trainer.devices([Device::cpu(); 2]),
        Way::Bf16 => trainer.device(Device::cpu()).precision(Precision::MixedBf16),
        Way::Whole | Way::Recomputed => trainer,
    };
    trainer.fit_steps(&data, 2)?;
    assert!(trainer.current_plan().is_some());
    Ok(weights(&net))
}

fn assert_trains_as(own: &Middle, built_in: &Middle) -> Result<()> {
    for device in devices() {
        let expected = trained(built_in, device, Way::Whole)?;
        for way in [Way::Whole, Way::MicroBatches, Way::Recomputed, Way::TwoWorkers, Way::Bf16] {
            let tolerance = if matches!(way, Way::Bf16) { 2e-2 } else { 1e-5 };
            assert_close(&format!("{way:?}"), &trained(own, device, way)?, &expected, tolerance);
        }
    }
    Ok(())
}

/// A split must be refused in the op's name, or else be exact.
fn assert_never_split_inexactly(name: &str, middle: &Middle) -> Result<()> {
    let whole = trained(middle, Device::cpu(), Way::Whole)?;
    for way in [Way::MicroBatches, Way::TwoWorkers] {
        match trained(middle, Device::cpu(), way) {
            Ok(split) => assert_close(name, &split, &whole, 1e-5),
            refusal => assert_refused(refusal, &["would change the result", name]),
        }
    }
    Ok(())
}

fn built_in_scaled_tanh() -> Middle {
    middle(|x, gain, _| x.mul(gain)?.tanh())
}

/// `tanh(x · gain)`.
fn scaled_tanh() -> CustomOp {
    let backward = |saved: &[Tensor], gradient: &Tensor| {
        let [x, gain, output] = saved else { unreachable!() };
        let inner = gradient.mul(&output.mul(output)?.affine(-1.0, 1.0)?)?;
        Ok(vec![inner.mul(gain)?, inner.mul(x)?.sum(0)?.reshape(gain.shape())?])
    };
    CustomOp::new("scaled_tanh", |x| x[0].mul(&x[1])?.tanh(), backward).save_output(true)
}

fn scaled_tanh_on_host() -> HostOp {
    HostOp::new(
        "on_host",
        |shapes| Ok(shapes[0].to_vec()),
        |x, out| {
            (0..out.len()).for_each(|at| out[at] = (x[0][at] * x[1][at % WIDTH]).tanh());
            Ok(())
        },
        |x, gradient, out| {
            for (at, gradient) in gradient.iter().enumerate() {
                let inner = gradient * (1.0 - (x[0][at] * x[1][at % WIDTH]).tanh().powi(2));
                out[0][at] = inner * x[1][at % WIDTH];
                out[1][at % WIDTH] += inner * x[0][at];
            }
            Ok(())
        },
    )
}

fn identity_with(backward: fn(&Tensor) -> Result<Tensor>) -> CustomOp {
    CustomOp::new("own", |x| Ok(x[0].clone()), move |_, gradient| Ok(vec![backward(gradient)?]))
}

#[test]
fn gradient_check_accepts_right_backward_passes_and_finds_wrong_ones() -> Result<()> {
    for device in devices() {
        let inputs = [sequences(&[2, 0, 3], WIDTH, 1), random(&[WIDTH], 2)];
        let inputs = inputs.map(|input| input.to_device(device).unwrap());
        let check = GradientCheck::new();
        check.run(&inputs, |x| scaled_tanh().apply(&[&x[0], &x[1]]))?;
        check.run(&inputs, |x| scaled_tanh_on_host().apply(&[&x[0], &x[1]]))?;
        check.run(&inputs, |x| scaled_tanh_on_host().per_example().apply(&[&x[0], &x[1]]))?;

        let reversed = check.run(&inputs[..1], |x| identity_with(Tensor::neg).apply(&[&x[0]]));
        assert!(matches!(reversed, Err(Error::WrongGradient { .. })));
        let copy = |x: &[tealight::HostFloats<'_>], out: &mut [f32]| {
            out.copy_from_slice(&x[0]);
            Ok(())
        };
        let lost = HostOp::new("lost", |shapes| Ok(shapes[0].to_vec()), copy, |_, _, _| Ok(()));
        let lost = check.run(&inputs[..1], |x| lost.apply(&[&x[0]]));
        assert!(matches!(lost, Err(Error::WrongGradient { .. })));
    }
    Ok(())
}

#[test]
fn own_ops_train_as_built_in_ones_however_the_step_is_run() -> Result<()> {
    let (custom, host) = (scaled_tanh(), scaled_tanh_on_host().per_example());
    let candle = CandleOp::new(|x| x[1].broadcast_mul(&x[0])?.tanh());
    for own in [
        middle(move |x, gain, _| custom.apply(&[x, gain])),
        middle(move |x, gain, _| host.apply(&[x, gain])),
        middle(move |x, gain, _| candle.apply(&[gain, x])),
    ] {
        assert_trains_as(&own, &built_in_scaled_tanh())?;
    }
    Ok(())
}

#[test]
fn a_straight_through_estimator_works_on_examples_and_on_weights() -> Result<()> {
    let through =
        CustomOp::new("through", |x| x[0].tanh(), |_, gradient| Ok(vec![gradient.clone()]));
    let through = through.save_inputs(false);
    let by_detaching = |x: &Tensor| x.add(&x.tanh()?.sub(x)?.detach()?);
    assert_trains_as(
        &middle(move |x, gain, _| through.apply(&[x])?.mul(&through.apply(&[gain])?)),
        &middle(move |x, gain, _| by_detaching(x)?.mul(&by_detaching(gain)?)),
    )
}

#[test]
fn mixing_in_either_pass_of_an_own_op_never_changes_the_result() -> Result<()> {
    let centred = |x: &Tensor| x.sub(&x.mean(0)?);
    let by_host = |x: &Tensor| {
        let total = x.to_vec()?.iter().sum::<f32>();
        x.affine(1.0, -total / x.element_count() as f32)
    };
    let passing = |_: &[Tensor], gradient: &Tensor| Ok(vec![gradient.clone()]);
    for (name, op) in [
        ("`mean`", CustomOp::new("own", move |x| centred(&x[0]), passing)),
        ("`own`", CustomOp::new("own", move |x| by_host(&x[0]), passing)),
        ("`own`", identity_with(centred)),
        ("`own`", identity_with(by_host)),
    ] {
        assert_never_split_inexactly(name, &middle(move |x, _, _| op.apply(&[x])))?;
    }
    // A weight's gradient is a sum over the examples, and this is not linear in it.
    let squashed = identity_with(|gradient| gradient.scale(30.0)?.tanh());
    let of_weight = middle(move |x, gain, _| x.mul(&squashed.apply(&[gain])?));
    assert_never_split_inexactly("`own`", &of_weight)?;

    let host = scaled_tanh_on_host();
    assert_never_split_inexactly("`on_host`", &middle(move |x, gain, _| host.apply(&[x, gain])))?;
    let attends = CandleOp::new(|x| x[0].matmul(&x[1].t()?)?.matmul(&x[1]));
    assert_never_split_inexactly("candle", &middle(move |x, _, _| attends.apply(&[x, &x.tanh()?])))
}

#[test]
fn a_backward_pass_runs_unrecorded_in_the_scope_of_its_forward_pass() -> Result<()> {
    let weight = Parameter::new([1], Initializer::Constant(1.0));
    let backward = move |_: &[Tensor], gradient: &Tensor| {
        assert!(Pass::is_training() && Pass::current_step() == 5);
        let scaled = gradient.mul(&weight.tensor())?;
        assert!(matches!(scaled.sum_all()?.backward(), Err(Error::NothingToDifferentiate)));
        Ok(vec![scaled.dropout(0.5)?])
    };
    let dropout = CustomOp::new("own_dropout", |x| x[0].dropout(0.5), backward);
    let x = Tensor::new([1.0; 24], [4, 6])?.with_rows(Rows::examples(4))?.tracked()?;
    let output = Pass::training(1, 5).run(|| dropout.apply(&[&x]))?;
    output.sum_all()?.backward()?;
    assert_eq!(x.gradient().unwrap().to_vec()?, output.to_vec()?);
    assert!(output.to_vec()?.contains(&0.0) && output.to_vec()?.contains(&2.0));
    Ok(())
}

#[test]
fn wrong_gradients_and_hidden_inputs_are_refused() -> Result<()> {
    let (x, ids) = (random(&[2, 3], 1).tracked()?, Tensor::ids([1, 0], [2])?);
    let differentiate = |gradients: fn(&Tensor) -> Vec<Option<Tensor>>| {
        let op = CustomOp::new("own", |x| Ok(x[0].clone()), move |_, own| Ok(gradients(own)));
        op.apply(&[&x, &ids])?.sum_all()?.backward()
    };
    differentiate(|gradient| vec![Some(gradient.clone()), None])?;
    assert_refused(differentiate(|own| vec![Some(own.clone())]), &["own", "1 gradients for 2"]);
    assert_refused(differentiate(|_| vec![None, None]), &["own", "no gradient for input 0"]);
    let transposed = differentiate(|own| vec![own.transpose(0, 1).ok(), None]);
    assert_refused(transposed, &["own", "[3, 2]", "[2, 3]"]);

    let weight = Parameter::new([3], Initializer::Constant(1.0));
    let forward = move |x: &[Tensor]| x[0].mul(&weight.tensor());
    let hiding = CustomOp::new("hiding", forward, |_, gradient| Ok(vec![gradient.clone()]));
    assert_refused(hiding.apply(&[&x]), &["hiding", "not among its inputs"]);
    assert_refused(hiding.apply(&[]), &["hiding", "at least one input"]);
    assert_refused(scaled_tanh_on_host().apply(&[&x, &ids]), &["on_host", "floats"]);
    assert_refused(scaled_tanh_on_host().per_example().apply(&[&x, &x]), &["on_host"]);
    Ok(())
}

#[test]
fn a_host_op_may_pool_each_example_and_dry_runs_do_not_call_it() -> Result<()> {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let total = HostOp::new(
        "total",
        |shapes| Ok(vec![1, shapes[0][1]]),
        |x, out| {
            CALLS.fetch_add(1, Relaxed);
            x[0].iter().enumerate().for_each(|(at, value)| out[at % x[0].shape()[1]] += value);
            Ok(())
        },
        |_, _, _| Err("a dry run called the backward loop".into()),
    );
    let (total, x) = (total.per_example(), sequences(&[2, 0, 3], WIDTH, 1));
    let (pooled, expected) = (total.apply(&[&x])?, x.sum_sequences()?);
    assert_close("totals", &pooled.to_vec()?, &expected.to_vec()?, 1e-6);
    assert_eq!((pooled.rows(), CALLS.load(Relaxed)), (expected.rows(), 3));

    let model = Sequential::new()
        .add(Embedding::new(crate::support::WORDS, WIDTH))
        .add(Lambda::new(move |x| total.apply(&[x])))
        .add(SoftmaxHead::new(WIDTH, 2));
    let example = |length| Example::new(Field::id_sequence(vec![1; length]), Field::id(1));
    let data = Dataset::from_examples([2, 1, 3].map(example))?;
    Trainer::new(&model, Sgd::new(0.1)).plan(&data)?;
    assert_eq!(CALLS.load(Relaxed), 3);
    Ok(())
}

#[test]
fn a_candle_function_takes_ids_and_several_tensors_of_examples() -> Result<()> {
    // Scales each example by the feature that its label picks from a second tensor.
    let pick = CandleOp::new(|x| x[0].broadcast_mul(&x[2].gather(&x[1].unsqueeze(1)?, 1)?));
    let one_hot = |labels: &Tensor| Tensor::new([1., 0., 0., 0., 1., 0.], [2, 3])?.look_up(labels);
    assert_trains_as(
        &middle(move |x, gain, labels| pick.apply(&[x, labels, &x.mul(gain)?])),
        &middle(move |x, gain, labels| {
            x.mul(&x.mul(gain)?.mul(&one_hot(labels)?)?.sum(1)?.reshape([x.shape()[0], 1])?)
        }),
    )
}

#[test]
fn a_candle_function_has_the_checks_of_a_candle_layer() -> Result<()> {
    let (x, y) = (random(&[5, 4], 1).tracked()?, random(&[5, 4], 2).tracked()?);
    let run =
        |op: CandleOp| Pass::training(0, 0).run(|| op.apply(&[&x, &y])?.sum_all()?.backward());
    let half_lost =
        |x: &[Candle]| (&x[0] + &x[1])? + candle_nn::ops::softmax_last_dim(&x[1])? * 5.0;
    assert_refused(run(CandleOp::new(half_lost)), &["no gradient, or a wrong one", "input 1"]);
    run(CandleOp::new(half_lost).trust_gradients())?;
    run(CandleOp::new(|x| &x[0] + candle_nn::ops::softmax(&x[1], D::Minus1)?))?;
    assert_refused(run(CandleOp::new(|x| &x[0] + x[1].detach()).trust_gradients()), &["input 1"]);
    let noisy = CandleOp::new(|x| (&x[0] + &x[1])? + x[0].rand_like(0.0, 1.0)?);
    assert_refused(run(noisy), &["another result each time"]);
    assert_refused(CandleOp::new(|x| Ok(x[0].clone())).apply(&[]), &["at least one input"]);
    Ok(())
}
