//! A small dense net on a table of numbers and categories.

mod arguments;
mod tables;

use std::io::stdout;

use arguments::Arguments;
use tables::Data;
use tealight::cli;
use tealight::prelude::*;

const SCHEMA_FILE: &str = "schema.json";
const WIDTH: usize = 128;

fn main() -> std::process::ExitCode {
    cli::main(run)
}

fn run(arguments: Arguments) -> Result<()> {
    let Arguments { flags, predict, .. } = &arguments;
    if flags.is_synthetic() || flags.vocabulary_size().is_some() {
        return Err(Error::other(
            "a table has no --synthetic or --vocab. Without --data there is a built-in one",
        ));
    }
    let saved = tables::saved_schema(&arguments)?;
    let (data, schema) = match (flags.should_fit(predict.is_some())?, saved) {
        (false, Some(schema)) => (None, schema),
        (_, saved) => tables::read(&arguments, saved).map(|(data, schema)| (Some(data), schema))?,
    };
    let unlabelled =
        |path| tables::reader(&arguments, Some(&schema)).unlabelled(true).open(flags.input(path));
    let new_rows = predict.as_ref().map(unlabelled).transpose()?;

    let dropout = flags.dropout().unwrap_or(0.1);
    let body = Sequential::new()
        .add(Dense::new(schema.input_width(), WIDTH).activation(Activation::Relu))
        .add(Dropout::new(dropout))
        .add(Dense::new(WIDTH, WIDTH).activation(Activation::Relu))
        .add(Dropout::new(dropout));
    let model = match schema.target_mean_and_deviation() {
        Some((mean, deviation)) => body.add(Dense::new(WIDTH, 1)).add(Units { mean, deviation }),
        None => body.add(SoftmaxHead::new(WIDTH, schema.classes().map_or(0, <[_]>::len))),
    };
    flags.load(&model)?;
    let mut trainer = flags.configure(Trainer::new(&model, Adam::new(1e-3)));
    if schema.classes().is_none() {
        // Squared errors of large targets, such as prices, overflow float16.
        trainer = trainer.task(Regression::new()).precision(flags.precision().unwrap_or_default());
    }

    if let Some(Data { train, validation, rows, summary }) = data {
        trainer = trainer.validation(&validation).keep_best(Monitor::default());
        if let Some(own) = flags.checkpoints() {
            trainer = trainer.checkpoints(own.attach(SCHEMA_FILE, schema.to_json()));
        }
        let job = cli::Job::new(&train).epochs(30).examples(rows).data_summary(summary);
        let job = job.leave_stdout(predict.is_some());
        flags.fit(&mut trainer, job.save(|folder| Ok(schema.save(folder.join(SCHEMA_FILE))?)))?;
    }
    let Some(table) = new_rows else { return Ok(()) };
    let mut writer = table.prediction_writer(stdout().lock())?;
    trainer.predict_each(&table.examples(), |answers| {
        Ok(answers.to_vec()?.chunks(answers.shape()[1]).try_for_each(|row| writer.write(row))?)
    })?;
    Ok(writer.finish()?)
}

/// Converts a standardised output to the target's own units.
#[derive(Module)]
struct Units {
    mean: f32,
    deviation: f32,
}

impl Layer for Units {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.to_dtype(DType::F32)?.affine(self.deviation, self.mean)
    }
}
