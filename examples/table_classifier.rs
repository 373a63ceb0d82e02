//! A small dense net on a table of numbers and categories.

use std::{io::stdout, path::PathBuf};

use tealight::{DType, cli, data::Schema, prelude::*};

const SCHEMA_FILE: &str = "schema.json";
const WIDTH: usize = 128;

/// Trains a classifier on a table, and labels new rows.
#[derive(clap::Parser)]
struct Arguments {
    /// The column to predict, by name or by number from 1. Default: the last
    #[arg(long, value_name = "COLUMN")]
    label_column: Option<String>,
    /// Columns to leave out, such as names and row numbers
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    ignore: Vec<String>,
    /// Columns of numbers to read as categories, such as postal codes
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    categories: Vec<String>,
    /// Predict a number, and not a class
    #[arg(long)]
    regression: bool,
    /// Write predictions for this table's rows to standard output, as CSV
    #[arg(long, value_name = "FILE")]
    predict: Option<PathBuf>,
    #[command(flatten)]
    flags: cli::Flags,
}

fn main() -> std::process::ExitCode {
    cli::main(run)
}

fn run(arguments: Arguments) -> Result<()> {
    let Arguments { flags, predict, .. } = &arguments;
    if flags.synthetic || flags.vocabulary().is_some() {
        return Err(Error::other(
            "a table has no --synthetic or --vocab. Without --data there is a built-in one",
        ));
    }
    let saved = flags.model_file(SCHEMA_FILE)?.map(Schema::load).transpose()?;
    if let Some(schema) = &saved {
        let by_name =
            arguments.label_column.as_deref().filter(|label| label.parse::<usize>().is_err());
        let is_other = by_name
            .zip(schema.label_name())
            .is_some_and(|(new, old)| !new.trim().eq_ignore_ascii_case(old));
        if is_other || (arguments.regression && schema.classes().is_some()) {
            return Err(Error::other(
                "a saved model keeps its label: leave --label-column and --regression out",
            ));
        }
    }
    let (data, schema) = match (flags.should_fit(predict.is_some())?, saved) {
        (false, Some(schema)) => (None, schema),
        (_, saved) => {
            read_tables(&arguments, saved.as_ref()).map(|(data, schema)| (Some(data), schema))?
        }
    };
    let unlabelled =
        Table::builder().schema(&schema).unlabelled(true).skip_bad_rows(flags.skip_bad_rows);
    let new_rows = predict.as_ref().map(|path| unlabelled.open(path)).transpose()?;

    let dropout = flags.dropout.unwrap_or(0.1);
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
    let mut trainer =
        flags.configure(Trainer::new(&model, Adam::new(flags.learning_rate.unwrap_or(1e-3))));
    if schema.classes().is_none() {
        // The squares of prices and the like are beyond float16.
        trainer = trainer.task(Regression::new()).precision(flags.precision.unwrap_or_default());
    }

    if let Some(Data { train, validation, rows }) = data {
        trainer = trainer.validation(&validation);
        let job = cli::Job::new(&train).epochs(30).examples(rows).leave_stdout(predict.is_some());
        flags.fit(&mut trainer, job.save(|folder| Ok(schema.save(folder.join(SCHEMA_FILE))?)))?;
    }
    let Some(table) = new_rows else { return Ok(()) };
    let mut writer = table.prediction_writer(stdout().lock())?;
    trainer.predict_each(&table.examples(), |answers| {
        Ok(answers.to_vec()?.chunks(answers.shape()[1]).try_for_each(|row| writer.write(row))?)
    })?;
    Ok(writer.finish()?)
}

/// Turns an output near zero into the target's own units.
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

struct Data {
    train: Dataset,
    validation: Dataset,
    rows: Option<usize>,
}

fn read_tables(arguments: &Arguments, saved: Option<&Schema>) -> Result<(Data, Schema)> {
    let flags = &arguments.flags;
    let open = |files: Files, targets: Option<Files>, schema: Option<&Schema>| {
        let reader = Table::builder()
            .label_column(arguments.label_column.as_deref())
            .ignore(&arguments.ignore)
            .categories(&arguments.categories)
            .regression(arguments.regression)
            .skip_bad_rows(flags.skip_bad_rows);
        let reader = schema.into_iter().fold(reader, |reader, schema| reader.schema(schema));
        targets.into_iter().fold(reader, |reader, targets| reader.targets(targets)).open(files)
    };
    let validation_file = flags
        .validation_file()
        .map(|path| (path.into(), flags.validation_targets.as_ref().map(Files::from)));
    let (files, targets) = match flags.files() {
        Some(files) => (files, flags.target_files()),
        // A saved model that is only evaluated knows nothing of the built-in table.
        None => validation_file
            .clone()
            .filter(|_| saved.is_some())
            .unwrap_or((Files::from_text(include_str!("data/candles.csv")), None)),
    };
    let table = open(files, targets, saved)?;
    let (train, mut validation, schema) = table.split(flags.validation_fraction())?;
    if let Some((files, targets)) = validation_file {
        validation = open(files, targets, Some(&schema))?.examples();
    }
    Ok((Data { train, validation, rows: table.examples().len() }, schema))
}
