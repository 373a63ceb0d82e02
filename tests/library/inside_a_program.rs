//! What a server or a window needs: error kinds, notices, a stop flag and its own signal handlers.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread;

use tealight::models::{Hub, Pretrained};
use tealight::prelude::*;
use tealight::train::TrainError;
use tealight::{ErrorKind, NoticeLevel, Notices, send_notices_to};

use crate::process::{alone, is_alone, output_alone};
use crate::support::{language_model, lines, weights};

const EPOCHS: usize = 2;
const STEPS: usize = 6;

fn data() -> Dataset {
    lines(&[3, 8, 1, 5, 2, 6])
}

fn trainer(model: &Sequential) -> Trainer<'_, Sequential> {
    Trainer::new(model, Adam::new(0.05)).batch_size(2).validation(&data()).progress(false)
}

#[test]
fn a_trainer_that_owns_its_model_moves_between_threads_and_trains_the_same() -> Result<()> {
    let stayed = language_model(0.1);
    trainer(&stayed).fit(&data(), EPOCHS)?;

    let moved = Arc::new(language_model(0.1));
    let trainer = Trainer::shared(moved.clone(), Adam::new(0.05), Classification::new());
    let mut trainer = trainer.batch_size(2).validation(&data()).progress(false);
    for _ in 0..EPOCHS {
        let worker = thread::spawn(move || trainer.fit(&data(), 1).map(|_| trainer));
        trainer = worker.join().unwrap()?;
    }

    assert_eq!(weights(&*moved), weights(&stayed));
    Ok(())
}

/// Calls a function after one step.
struct AtStep<F>(usize, F);

impl<F: FnMut() + Send> Callback for AtStep<F> {
    fn after_step(&mut self, run: &mut Run<'_>) -> Result<()> {
        if run.history().steps() == self.0 {
            self.1();
        }
        Ok(())
    }
}

#[track_caller]
fn kind<T>(outcome: Result<T, impl Into<Error>>) -> ErrorKind {
    outcome.err().expect("an error").into().kind()
}

#[test]
fn each_failure_has_its_kind() -> Result<()> {
    let (folder, model) = (tempfile::tempdir()?, language_model(0.0));
    assert_eq!(kind(Table::open(Files::from_text("a,b\n1,x\n2,y\n3\n"))), ErrorKind::Data);
    assert_eq!(kind(trainer(&model).fit(&lines(&[0]), 1)), ErrorKind::Data);
    assert_eq!(kind(model.load(folder.path().join("missing"))), ErrorKind::File);
    assert_eq!(kind(Table::open(folder.path().join("missing"))), ErrorKind::File);
    let offline = Hub::new(folder.path()).offline(true);
    assert_eq!(kind(Pretrained::open_with(&offline, "owner/not-cached")), ErrorKind::Hub);
    assert_eq!(kind(trainer(&model).learning_rate(-1.0).fit(&data(), 1)), ErrorKind::Setting);
    assert_eq!(kind(Tensor::new([1.0; 6], [2, 3])?.reshape([4])), ErrorKind::Model);
    assert_eq!(kind(Device::cuda(99)), ErrorKind::Device);
    assert_eq!(kind(trainer(&model).memory("1MiB").fit(&data(), 1)), ErrorKind::OutOfMemory);

    let nan = Sequential::new().add(language_model(0.0)).add(Lambda::new(|x| x.scale(f32::NAN)));
    assert_eq!(kind(trainer(&nan).fit(&data(), 1)), ErrorKind::NotFinite);
    Ok(())
}

#[test]
fn a_users_error_comes_back_whole_and_a_bug_is_another_kind() {
    let model = language_model(0.0);
    let mut failing = trainer(&model).validator(|_, _| Err(Error::other(std::fmt::Error)));
    let error = failing.fit(&data(), 1).unwrap_err();
    assert_eq!((error.kind(), error.downcast_ref()), (ErrorKind::User, Some(&std::fmt::Error)));
    assert_eq!(Error::from("a message").kind(), ErrorKind::User);

    let bug = tealight_kernels::Error::Contract { kernel: "copy", problem: "no room".into() };
    assert_eq!(Error::from(bug).kind(), ErrorKind::Bug);
}

#[test]
fn the_planner_does_not_hide_a_bug_that_its_dry_run_meets() {
    let failing = |kind: ErrorKind| {
        // In a dry run, every tensor reads as zeros.
        let fail_on_zeros = Lambda::new(move |input: &Tensor| match input.to_vec()?[0] {
            0.0 => Err(kind.error("the input is zero")),
            _ => Ok(input.clone()),
        });
        let model = Sequential::new().add(language_model(0.0)).add(fail_on_zeros);
        trainer(&model).fit(&data(), 1).err().map(|error| error.kind())
    };
    assert_eq!(failing(ErrorKind::User), None);
    assert_eq!(failing(ErrorKind::Bug), Some(ErrorKind::Bug));
}

/// Fits with a flag that is set after `step`. Returns the trainer and the checkpoint's path.
fn stop_after(
    trainer: Trainer<'_, Sequential>,
    step: usize,
) -> (Trainer<'_, Sequential>, Option<std::path::PathBuf>) {
    let flag = Arc::new(AtomicBool::new(step == 0));
    let shared = flag.clone();
    let mut trainer =
        trainer.stop_flag(flag.clone()).callback(AtStep(step, move || shared.store(true, SeqCst)));
    let error = trainer.fit(&data(), EPOCHS).unwrap_err();
    flag.store(false, SeqCst);
    assert_eq!(error.kind(), ErrorKind::Stopped);
    let Some(TrainError::Stopped { step: stopped, checkpoint, .. }) = error.downcast_ref() else {
        panic!("{error}")
    };
    assert_eq!(*stopped, step);
    (trainer, checkpoint.clone())
}

#[test]
fn a_run_that_a_flag_stops_at_any_step_continues_to_the_same_bits() -> Result<()> {
    for workers in [1, 2] {
        let (devices, unbroken) = (vec![Device::cpu(); workers], language_model(0.3));
        let expected = trainer(&unbroken).devices(devices.clone()).fit(&data(), EPOCHS)?;
        for step in 0..=STEPS {
            let model = language_model(0.3);
            let (mut trainer, saved) = stop_after(trainer(&model).devices(devices.clone()), step);
            let history = trainer.fit(&data(), EPOCHS)?;
            assert_eq!((history.losses(), saved), (expected.losses(), None), "step {step}");
            assert_eq!(history.epochs(), expected.epochs());
            assert_eq!(weights(&model), weights(&unbroken));
        }
    }
    Ok(())
}

fn resuming<'a>(model: &'a Sequential, folder: &Path) -> Trainer<'a, Sequential> {
    trainer(model).checkpoints(Checkpoints::new(folder).resume(true))
}

#[test]
fn a_run_that_a_flag_stops_saves_a_checkpoint_to_resume_from() -> Result<()> {
    let (folder, [unbroken, stopped, resumed]) =
        (tempfile::tempdir()?, [0.3; 3].map(language_model));
    let (first, checkpoint) = stop_after(resuming(&stopped, folder.path()), 4);
    drop(first);
    assert!(checkpoint.unwrap().ends_with("step-0000000004.safetensors"));

    resuming(&resumed, folder.path()).fit(&data(), EPOCHS)?;
    trainer(&unbroken).fit(&data(), EPOCHS)?;
    assert_eq!(weights(&resumed), weights(&unbroken));
    Ok(())
}

#[test]
fn threads_that_share_a_model_predict_as_one_thread_does() -> Result<()> {
    let model = language_model(0.3);
    trainer(&model).fit(&data(), 1)?;
    let predict = |first: u32| {
        let line = Tensor::ids([first, 2, 3], [3])?.with_rows(Rows::sequences([3])?)?;
        Pass::inference().run(|| model.forward(&line)?.softmax(1)?.to_vec())
    };
    thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|first| (first, scope.spawn(move || predict(first))));
        for (first, thread) in threads {
            assert_eq!(thread.join().unwrap()?, predict(first)?);
        }
        Ok(())
    })
}

// The manual's table of thread safety, checked by the compiler.
const _: () = {
    const fn moves<T: Send>() {}
    const fn is_shared<T: Send + Sync>() {}
    moves::<(Trainer<'_, Sequential>, Optimizer)>();
    is_shared::<(Sequential, Tensor, Parameter, Dataset, Pass, Device, Error)>();
};

const WARNING: &str = "there are only 1 of the 3 checkpoints to average";
const PROGRESS: &str = "epoch 1/1, step 3/3";

/// A run that shows its progress and gives [`WARNING`].
fn fit_with_a_warning() -> Result<()> {
    let (folder, model) = (tempfile::tempdir()?, language_model(0.0));
    let checkpoints = Checkpoints::new(folder.path()).average(3);
    trainer(&model).checkpoints(checkpoints).progress(true).fit(&data(), 1).map(drop)
}

#[test]
fn notices_go_to_standard_error_by_default() -> Result<()> {
    if is_alone() {
        return fit_with_a_warning();
    }
    let output = output_alone(&[]);
    assert!(output.contains(&format!("tealight: warning: {WARNING}")) && output.contains(PROGRESS));
    Ok(())
}

static RECEIVED: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Expects lines that start with these texts in [`RECEIVED`], and nothing on standard error.
fn assert_redirected(redirect: impl FnOnce(), [warning, info]: [&str; 2]) -> Result<()> {
    if !is_alone() {
        let output = output_alone(&[]);
        assert!(!output.contains("tealight:") && !output.contains("epoch"), "{output}");
        return Ok(());
    }
    redirect();
    fit_with_a_warning()?;
    let received = RECEIVED.lock().unwrap();
    for expected in [format!("{warning} {WARNING}"), format!("{info} {PROGRESS}")] {
        assert!(received.iter().any(|line| line.starts_with(&expected)), "{received:?}");
    }
    Ok(())
}

#[test]
fn a_sink_takes_all_notices_and_progress() -> Result<()> {
    let sink =
        |level: NoticeLevel, text: &str| RECEIVED.lock().unwrap().push(format!("{level:?} {text}"));
    assert_redirected(|| send_notices_to(Notices::sink(sink)), ["Warning", "Info"])
}

#[test]
fn the_log_crate_takes_all_notices_and_progress() -> Result<()> {
    struct Logger;

    impl log::Log for Logger {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }

        fn log(&self, record: &log::Record<'_>) {
            let line = format!("{} {} {}", record.target(), record.level(), record.args());
            RECEIVED.lock().unwrap().push(line);
        }

        fn flush(&self) {}
    }

    let redirect = || {
        log::set_logger(&Logger).unwrap();
        log::set_max_level(log::LevelFilter::Info);
        send_notices_to(Notices::Log);
    };
    assert_redirected(redirect, ["tealight WARN", "tealight INFO"])
}

/// Signal handlers belong to the whole process, so each test runs in a process of its own.
#[cfg(unix)]
#[allow(unsafe_code)]
mod signals {
    use std::ffi::c_int;
    use std::sync::atomic::AtomicUsize;

    use libc::{SIG_DFL, SIG_IGN, SIGINT, SIGTERM, sighandler_t};

    use super::*;

    static CALLS: AtomicUsize = AtomicUsize::new(0);
    static COUNT_CALL: extern "C" fn(c_int) = count_call;

    extern "C" fn count_call(_: c_int) {
        CALLS.fetch_add(1, SeqCst);
    }

    /// Returns the handler that it replaces.
    fn set_handler(signal: c_int, handler: sighandler_t) -> sighandler_t {
        // SAFETY: the handler is `count_call`, `SIG_DFL` or `SIG_IGN`.
        unsafe { libc::signal(signal, handler) }
    }

    fn raise(signal: c_int) {
        // SAFETY: the call takes any value, and signals only this thread.
        unsafe { libc::raise(signal) };
    }

    /// The outcome of a run with checkpoints that calls `during` after its second step.
    fn fit(during: impl FnMut() + Send) -> Result<History> {
        let (folder, model) = (tempfile::tempdir()?, language_model(0.0));
        resuming(&model, folder.path()).callback(AtStep(2, during)).fit(&data(), EPOCHS)
    }

    #[test]
    fn a_run_restores_the_previous_handlers_however_it_ends() -> Result<()> {
        alone(&[], || {
            let endings: [fn(); 3] = [|| (), || raise(SIGTERM), || panic!("a callback panics")];
            for handler in [SIG_DFL, SIG_IGN, COUNT_CALL as sighandler_t] {
                for (index, ending) in endings.into_iter().enumerate() {
                    let replace = |new| [SIGINT, SIGTERM].map(|signal| set_handler(signal, new));
                    replace(handler);
                    let outcome = std::panic::catch_unwind(|| fit(ending).err().map(|e| e.kind()));
                    assert_eq!(
                        outcome.ok(),
                        [Some(None), Some(Some(ErrorKind::Stopped)), None][index]
                    );
                    assert_eq!(replace(SIG_DFL), [handler; 2]);
                }
            }
            Ok(())
        })
    }

    #[test]
    fn the_programs_handler_sees_the_signal_that_stops_a_run() -> Result<()> {
        alone(&[], || {
            set_handler(SIGINT, COUNT_CALL as sighandler_t);
            let error = fit(|| raise(SIGINT)).unwrap_err();
            let details = error.downcast_ref();
            assert!(matches!(
                details,
                Some(TrainError::Interrupted { step: 2, signal: SIGINT, .. })
            ));
            assert_eq!(CALLS.load(SeqCst), 1);
            assert_eq!(fit(|| ())?.steps(), STEPS, "the signal must not stop the next run");
            Ok(())
        })
    }

    #[test]
    fn a_handler_that_the_program_installs_during_a_run_stays() -> Result<()> {
        alone(&[], || {
            fit(|| _ = set_handler(SIGINT, COUNT_CALL as sighandler_t))?;
            assert_eq!(set_handler(SIGINT, SIG_DFL), COUNT_CALL as sighandler_t);
            Ok(())
        })
    }

    #[test]
    fn a_run_that_ends_leaves_the_handler_for_another_that_goes_on() -> Result<()> {
        alone(&[], || {
            set_handler(SIGTERM, SIG_DFL);
            let outer = fit(|| {
                thread::spawn(|| fit(|| ())).join().unwrap().unwrap();
                raise(SIGTERM);
            });
            assert_eq!((kind(outer), set_handler(SIGTERM, SIG_DFL)), (ErrorKind::Stopped, SIG_DFL));
            Ok(())
        })
    }
}
