//! Parameter groups and custom schedules.

use tealight::prelude::*;

use super::{built_in, data, plain, resuming};
use crate::support::{assert_close, assert_refused, weights};

/// What one step takes off each parameter's first weight, when every gradient is 1.
fn changes(model: &impl Module, mut optimizer: Optimizer) -> Result<Vec<f32>> {
    let firsts =
        || Vec::from_iter(model.parameters().iter().map(|own| own.tensor().to_vec().unwrap()[0]));
    let before = firsts();
    for parameter in model.parameters() {
        optimizer.backward(&parameter.tensor().sum_all()?, 1)?;
    }
    optimizer.step()?;
    Ok(before.iter().zip(firsts()).map(|(before, after)| before - after).collect())
}

#[test]
fn each_parameter_takes_its_first_groups_rate_under_one_clipping_norm() -> Result<()> {
    let model = (0..12).fold(Sequential::new(), |model, _| model.add(Dense::new(1, 1)));
    model.prepare(Device::cpu(), 0);
    let grouped = || {
        let is_late =
            |name: &str, own: &Parameter| name.starts_with("11") && own.shape().len() == 2;
        Optimizer::new(Sgd::new(1.0), model.parameters())
            .group(ParameterGroup::named("1"), Sgd::new(2.0))
            .group(ParameterGroup::named("*.bias"), Sgd::new(3.0))
            .group(ParameterGroup::matching(is_late), Sgd::new(4.0))
            .group(ParameterGroup::listed(model.parameters().into_iter().take(1)), Sgd::new(0.0))
    };
    let rates = [&[0.0, 3.0, 2.0, 2.0], &[1.0, 3.0].repeat(9)[..], &[4.0, 3.0]].concat();
    let times = |factor: f32| Vec::from_iter(rates.iter().map(|rate| rate * factor));
    assert_close("rates", &changes(&model, grouped())?, &rates, 1e-6);
    assert_close(
        "clipped",
        &changes(&model, grouped().clip_norm(1.0))?,
        &times(24f32.powf(-0.5)),
        1e-5,
    );

    let mut slowed =
        grouped().schedule(Schedule::constant().warm_up(2)).schedule_with("half", |_| 0.5);
    [0.0, 0.5].into_iter().for_each(|rate| slowed.set_learning_rate(rate));
    assert_close("scheduled", &changes(&model, slowed)?, &times(0.125), 1e-5);
    Ok(())
}

#[test]
fn a_group_with_the_same_algorithm_changes_no_bit_and_may_be_added_on_resuming() -> Result<()> {
    let (folder, [expected, first, resumed]) = (tempfile::tempdir()?, [(); 3].map(|()| plain()));
    built_in(&expected).fit(&data(), 2)?;
    built_in(&first).checkpoints(resuming(folder.path())).fit(&data(), 1)?;
    let grouped = |algorithm: Algorithm| {
        built_in(&resumed)
            .group(ParameterGroup::named("1"), algorithm)
            .checkpoints(resuming(folder.path()))
            .fit(&data(), 2)
    };
    assert_refused(grouped(RmsProp::new(0.02).into()), &["the optimizer of `1.weight`", "RMSprop"]);
    grouped(AdamW::new(0.02).into())?;
    assert_eq!(weights(&resumed), weights(&expected));
    Ok(())
}

#[test]
fn a_group_without_parameters_or_with_a_bad_rate_is_refused() {
    let (model, sgd) = (plain(), Sgd::new(0.1));
    let unprepared = Optimizer::new(sgd, model.parameters());
    assert_refused(
        unprepared.group(ParameterGroup::matching(|_, _| true), sgd).step(),
        &["prepare"],
    );

    let fit = |group, algorithm| {
        built_in(&model)
            .group(ParameterGroup::named("3"), sgd)
            .group(group, algorithm)
            .fit(&data(), 1)
    };
    assert_refused(
        fit(ParameterGroup::named("encoder"), sgd),
        &["\"encoder\"", "none", "`0.weight`"],
    );
    assert_refused(fit(ParameterGroup::of(&Dense::new(1, 1)), sgd), &["of a Dense", "none"]);
    assert_refused(fit(ParameterGroup::named("3.bias"), sgd), &["earlier groups"]);
    assert_refused(fit(ParameterGroup::named("1"), Sgd::new(-1.0)), &["learning rate", "-1"]);
}

#[test]
fn a_closure_gives_the_built_in_schedules_bits_and_is_asked_only_about_the_run() -> Result<()> {
    let (expected, found) = (plain(), plain());
    built_in(&expected).schedule(Schedule::linear()).fit_steps(&data(), 2)?;
    built_in(&found).schedule_with("table", |update| [1.0, 0.5][update]).fit_steps(&data(), 2)?;
    assert_eq!(weights(&found), weights(&expected));
    assert_refused(built_in(&found).schedule_with("bad", |_| f64::NAN).fit(&data(), 1), &["NaN"]);
    Ok(())
}

#[cfg(feature = "cli")]
#[test]
fn the_shared_flags_scale_every_groups_rate_and_keep_the_rules() -> Result<()> {
    use tealight::cli::clap::{self, Parser};

    use super::mixed;

    #[derive(Parser)]
    struct Arguments {
        #[command(flatten)]
        flags: tealight::cli::Flags,
    }
    let words = "train --learning-rate 0.01 --optimizer-bits 8 --shard-optimizer --device cpu";
    let Arguments { flags } = Arguments::parse_from(words.split(' '));
    let (expected, found) = (plain(), plain());
    let halved = |update| 0.5 * 0.9f64.powi(update as i32);
    mixed(&expected).schedule_with("halved", halved).fit(&data(), 1)?;
    flags.configure(mixed(&found)).fit(&data(), 1)?;
    assert_close("the weights", &weights(&found), &weights(&expected), 1e-6);
    Ok(())
}
