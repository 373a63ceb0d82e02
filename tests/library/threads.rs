//! A `forward` that starts threads gives the serial result with a `Context`, and is refused without.

use std::sync::{Barrier, Mutex, mpsc};
use std::thread;

use tealight::prelude::*;
use tealight::{Context, MemoryKind, Phase, Profiler};

use crate::process::alone;
use crate::support::{
    WORDS, assert_close, assert_refused, lines, sequences, take_gradients, weights,
};

const WIDTH: usize = 8;

/// How [`Towers`] runs its two towers.
#[derive(Clone, Copy, Debug)]
enum Schedule {
    Serial,
    Together,
    /// On threads, the left tower to its end before the right one starts.
    LeftFirst,
    RightFirst,
    /// The left tower on a thread, beside the right one on the calling thread.
    BesideCaller,
    WithoutContext,
}

const THREADED: [Schedule; 3] = [Schedule::Together, Schedule::LeftFirst, Schedule::RightFirst];

impl Schedule {
    fn run(
        self,
        left: impl Fn() -> Result<Tensor> + Sync,
        right: impl Fn() -> Result<Tensor> + Sync,
    ) -> Result<Tensor> {
        if let Self::Serial = self {
            return left()?.add(&right()?);
        }
        let context = Context::current();
        let (left, right) = thread::scope(|scope| {
            let [start_left, start_right] = [&left as &(dyn Fn() -> _ + Sync), &right]
                .map(|tower| (tower, &context))
                .map(|(tower, context)| move || scope.spawn(move || context.run(tower)));
            let join = |thread: thread::ScopedJoinHandle<'_, _>| thread.join().unwrap();
            match self {
                Self::LeftFirst => (join(start_left()), join(start_right())),
                Self::RightFirst => {
                    let right = join(start_right());
                    (join(start_left()), right)
                }
                Self::BesideCaller => {
                    let (left, right) = (start_left(), right());
                    (join(left), right)
                }
                Self::WithoutContext => (join(scope.spawn(&left)), right()),
                _ => {
                    let (left, right) = (start_left(), start_right());
                    (join(left), join(right))
                }
            }
        });
        left?.add(&right?)
    }
}

/// Both towers start with one shared layer, and each uses its input twice, so that the order of
/// the backward pass shows in the last bits of the gradients.
#[derive(Module)]
struct Towers {
    shared: Dense,
    left: Block<Sequential>,
    right: Block<Sequential>,
    #[module(skip)]
    schedule: Schedule,
}

type Setting = fn(Block<Sequential>) -> Block<Sequential>;

impl Towers {
    fn new(schedule: Schedule, hidden: usize, setting: Setting) -> Self {
        let tower = || {
            let layers =
                Sequential::new().add(Dense::new(WIDTH, hidden).activation(Activation::Gelu));
            setting(Block::new(layers.add(Dropout::new(0.3)).add(Dense::new(hidden, WIDTH))))
        };
        Self { shared: Dense::new(WIDTH, WIDTH), left: tower(), right: tower(), schedule }
    }
}

impl Layer for Towers {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let tower = |tower: &Block<Sequential>| {
            let start = self.shared.forward(input)?;
            // Twice, so that each dropout layer has to count its calls.
            tower.forward(&tower.forward(&start)?)?.add(&start.mul(input)?)
        };
        self.schedule.run(|| tower(&self.left), || tower(&self.right))
    }
}

fn model(middle: impl Layer) -> Sequential {
    Sequential::new()
        .add(Embedding::new(WORDS, WIDTH))
        .add(middle)
        .add(SoftmaxHead::new(WIDTH, WORDS))
}

fn towers(schedule: Schedule) -> Towers {
    Towers::new(schedule, 16, |tower| tower)
}

fn trainer(model: &Sequential) -> Trainer<'_, Sequential> {
    Trainer::new(model, Sgd::new(0.1)).device(Device::cpu()).batch_size(6).progress(false)
}

type Options = fn(Trainer<'_, Sequential>) -> Trainer<'_, Sequential>;

/// Each step's loss, and then the final weights.
fn train(model: &Sequential, options: Options) -> Result<Vec<f32>> {
    let history = options(trainer(model)).fit(&lines(&[3, 5, 2, 4, 6, 1]), 3)?;
    Ok([history.losses(), &weights(model)].concat())
}

#[test]
fn threads_in_any_order_give_the_bits_of_the_serial_code() -> Result<()> {
    let all_options: [Options; 4] = [
        |trainer| trainer,
        |trainer| trainer.precision(Precision::MixedBf16),
        |trainer| trainer.micro_batch(2),
        |trainer| trainer.devices([Device::cpu(); 2]),
    ];
    for (case, options) in all_options.into_iter().enumerate() {
        let expected = train(&model(towers(Schedule::Serial)), options)?;
        for schedule in THREADED {
            assert_eq!(train(&model(towers(schedule)), options)?, expected, "{case}, {schedule:?}");
        }
    }
    Ok(())
}

#[test]
fn the_calling_thread_may_compute_beside_its_threads() -> Result<()> {
    let run = |schedule| train(&model(towers(schedule)), |trainer| trainer);
    let first = run(Schedule::BesideCaller)?;
    assert_close("beside the caller", &first, &run(Schedule::Serial)?, 1e-5);
    (0..5).try_for_each(|_| run(Schedule::BesideCaller).map(|again| assert_eq!(again, first)))
}

#[test]
fn blocks_around_and_inside_threads_can_be_recomputed_grouped_and_streamed() -> Result<()> {
    let builders: [fn(Schedule) -> Sequential; 5] = [
        |schedule| model(towers(schedule).recomputed()),
        |schedule| model(towers(schedule).recomputed().examples_at_a_time(2)),
        |schedule| model(Towers::new(schedule, 16, Block::recomputed)),
        |schedule| model(Towers::new(schedule, 16, |tower| tower.examples_at_a_time(2))),
        |schedule| model(Towers::new(schedule, 16, Block::streamed)),
    ];
    let plain = train(&model(towers(Schedule::Serial)), |trainer| trainer)?;
    for (case, build) in builders.into_iter().enumerate() {
        let expected = train(&build(Schedule::Serial), |trainer| trainer)?;
        assert_close("the serial code", &expected, &plain, 1e-5);
        for schedule in THREADED {
            assert_eq!(
                train(&build(schedule), |trainer| trainer)?,
                expected,
                "{case}, {schedule:?}"
            );
        }
    }
    Ok(())
}

#[test]
fn a_budget_gives_one_plan_for_every_order_of_the_threads_and_holds() -> Result<()> {
    const LIMIT_BYTES: usize = 3 << 20;
    alone(&[], || {
        let fit = |schedule| {
            let model = model(Towers::new(schedule, 2048, |tower| tower));
            let mut trainer = trainer(&model).batch_size(32);
            let history = trainer.fit(&lines(&[8; 32]), 2)?;
            Ok::<_, Error>((history, trainer.current_plan().unwrap().measures().join("; ")))
        };
        let (whole, _) = fit(Schedule::Serial)?;
        Device::cpu().limit_memory(Some(tealight::MemoryLimit::bytes(LIMIT_BYTES)))?;
        let (first, plan) = fit(Schedule::Together)?;
        assert!(!plan.is_empty());
        assert_close("under a budget", first.losses(), whole.losses(), 1e-4);
        for schedule in THREADED {
            let (history, own_plan) = fit(schedule)?;
            assert_eq!((history.losses(), &own_plan), (first.losses(), &plan), "{schedule:?}");
            assert_eq!(history.recoveries(), 0, "{schedule:?}");
        }
        Ok(())
    })
}

#[test]
fn mixing_on_a_thread_is_found() -> Result<()> {
    let centred = || {
        model(Lambda::new(|input| {
            Schedule::Together.run(|| input.tanh(), || input.sub(&input.mean(0)?))
        }))
    };
    let whole = train(&centred(), |trainer| trainer)?;
    assert_close("results", &train(&centred(), |trainer| trainer.micro_batch(2))?, &whole, 1e-4);
    Ok(())
}

#[test]
fn a_profile_has_the_layers_and_phases_of_threads() -> Result<()> {
    alone(&[], || {
        let profile = |schedule| {
            let (model, profiler) = (model(towers(schedule).recomputed()), Profiler::start()?);
            train(&model, |trainer| trainer)?;
            let profile = profiler.finish();
            let ops = profile.ops().iter();
            let mut ops =
                Vec::from_iter(ops.map(|op| (op.layer.clone(), op.op, op.phase, op.calls)));
            ops.sort();
            Ok::<_, Error>(ops)
        };
        let ops = profile(Schedule::Together)?;
        assert!(ops.iter().any(|(_, op, phase, _)| (*op, *phase) == ("dropout", Phase::Backward)));
        assert_eq!(ops, profile(Schedule::Serial)?);
        Ok(())
    })
}

#[test]
fn a_thread_without_the_context_is_refused_before_any_weight_is_made() -> Result<()> {
    alone(&[], || {
        let words = ["layer `1.shared` (Dense)", "Context::current()", "context.run"];
        let careless = model(towers(Schedule::WithoutContext));
        assert_refused(train(&careless, |trainer| trainer), &words);
        assert_eq!(Device::cpu().memory().bytes_of(MemoryKind::Weights), 0);
        assert_refused(train(&careless, |trainer| trainer.planned(false)), &words);
        assert_refused(trainer(&careless).evaluate(&lines(&[2, 3])), &words);

        let bare =
            Lambda::new(|input| Schedule::WithoutContext.run(|| input.tanh(), || input.abs()));
        assert_refused(
            train(&model(bare), |trainer| trainer),
            &["layer `1` (Lambda)", "context.run"],
        );
        Ok(())
    })
}

#[test]
fn a_layer_that_ran_without_the_context_on_a_plain_input_is_refused_by_its_result() {
    let input = sequences(&[2, 3], WIDTH, 0);
    for layer in [Dense::new(WIDTH, WIDTH), Dense::new(WIDTH, WIDTH).frozen()] {
        let forward =
            || Schedule::WithoutContext.run(|| layer.forward(&input)?.relu(), || input.tanh());
        assert_refused(Pass::inference().run(forward), &["Context::current()"]);
    }
}

#[test]
fn a_layer_on_a_thread_that_takes_and_returns_plain_numbers_is_refused_in_training() {
    #[derive(Module)]
    struct NumbersOnly(Dense);
    impl Layer for NumbersOnly {
        fn forward(&self, input: &Tensor) -> Result<Tensor> {
            let values = input.to_vec()?;
            let work = || self.0.forward(&Tensor::new(values, input.shape())?)?.to_vec();
            let values = thread::scope(|scope| scope.spawn(work).join().unwrap())?;
            input.add(&Tensor::new(values, input.shape())?)
        }
    }
    let model = model(NumbersOnly(Dense::new(WIDTH, WIDTH)));

    assert_refused(trainer(&model).fit(&lines(&[3, 5]), 1), &["Context::current()"]);
}

#[test]
fn a_second_trainer_is_refused_while_another_thread_trains_the_model() -> Result<()> {
    let (model, data) = (model(Dense::new(WIDTH, WIDTH)), lines(&[3, 5]));
    let second = || trainer(&model).fit(&data, 1);
    trainer(&model)
        .validator(|_, _| {
            let meanwhile = thread::scope(|scope| scope.spawn(second).join().unwrap());
            assert_refused(meanwhile, &["another thread is training"]);
            Ok(Metrics::default())
        })
        .fit(&data, 1)?;

    thread::scope(|scope| scope.spawn(second).join().unwrap()).map(drop)
}

#[test]
fn what_would_depend_on_the_order_of_the_threads_is_refused() {
    let input = sequences(&[2, 3], WIDTH, 0);
    let (dropout, statistic) = (Dropout::new(0.5), Parameter::new([1], Initializer::ZEROS));
    let propose =
        || statistic.set_at_next_step(&Tensor::new([1.0], [1])?).and_then(|()| input.abs());
    let differentiate = || input.tracked()?.sum_all()?.backward().and_then(|()| input.abs());
    let uses: [(&(dyn Fn() -> Result<Tensor> + Sync), _); 3] = [
        (&|| dropout.forward(&input), "two threads"),
        (&propose, "two threads"),
        (&differentiate, "`backward`"),
    ];
    for (work, words) in uses {
        for schedule in THREADED.into_iter().chain([Schedule::BesideCaller]) {
            assert_refused(Pass::training(0, 0).run(|| schedule.run(work, work)), &[words]);
        }
    }

    let context = Pass::inference().run(|| Ok(Context::current())).unwrap();
    assert_refused(context.run(|| input.abs()), &["has ended"]);
}

#[test]
fn a_threaded_layer_can_be_called_again_in_one_pass() -> Result<()> {
    let run = |schedule| {
        let (towers, input) = (towers(schedule), sequences(&[2, 3], WIDTH, 0));
        towers.prepare(Device::cpu(), 0);
        let loss =
            Pass::training(0, 0).run(|| towers.forward(&towers.forward(&input)?)?.sum_all())?;
        loss.backward()?;
        Ok::<_, Error>((loss.to_scalar()?, take_gradients(&towers)))
    };
    assert_eq!(run(Schedule::RightFirst)?, run(Schedule::Serial)?);
    Ok(())
}

#[test]
fn independent_passes_share_a_model_a_plain_input_and_finished_results() -> Result<()> {
    let (towers, input) = (towers(Schedule::Together), sequences(&[2, 3], WIDTH, 0));
    towers.prepare(Device::cpu(), 0);
    let earlier = Pass::inference().run(|| towers.forward(&input))?;
    let answer = || towers.forward(&input)?.add(&earlier);
    let expected = Pass::inference().run(answer)?.to_vec()?;

    let (all_inside, answers) = (Barrier::new(3), Mutex::new(Vec::new()));
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let answer = Pass::inference().run(|| (all_inside.wait(), answer()).1);
                answers.lock().unwrap().push(answer);
            });
        }
    });
    let mut answers = answers.into_inner().unwrap().into_iter();
    answers.try_for_each(|answer| answer?.to_vec().map(|values| assert_eq!(values, expected)))
}

#[test]
fn inference_passes_share_a_tensor_that_one_of_them_has_cached() -> Result<()> {
    let answer = Pass::inference().run(|| {
        let cached = Tensor::new([1.0, -2.0], [2])?.abs()?;
        let other_request = || Pass::inference().run(|| cached.scale(2.0)?.to_vec());
        thread::scope(|scope| scope.spawn(other_request).join().unwrap())
    })?;
    assert_eq!(answer, [2.0, 4.0]);
    Ok(())
}

#[test]
fn a_running_pass_takes_data_that_another_thread_prepares() -> Result<()> {
    let (sender, receiver) = mpsc::channel();
    let output = Pass::inference().run(|| {
        thread::spawn(move || {
            sender.send(Tensor::new([1.0, -2.0], [2]).and_then(|raw| raw.abs())).unwrap();
        });
        receiver.recv().unwrap()?.scale(2.0)
    })?;
    assert_eq!(output.to_vec()?, [2.0, 4.0]);
    Ok(())
}
