//! The tables and the schema that the flags name.

use tealight::data::{DataError, Schema, TableBuilder};
use tealight::prelude::*;

use crate::{Arguments, SCHEMA_FILE};

pub struct Data {
    pub train: Dataset,
    pub validation: Dataset,
    pub rows: Option<usize>,
    pub summary: String,
}

/// The options for every table of a run.
pub fn reader(arguments: &Arguments, schema: Option<&Schema>) -> TableBuilder {
    let reader = Table::builder()
        .label_column(arguments.label_column.as_deref())
        .ignore(&arguments.ignore)
        .categories(&arguments.categories)
        .numbers(&arguments.numbers)
        .header((arguments.header || arguments.no_header).then_some(arguments.header))
        .decimal_comma(arguments.decimal_mark.as_ref().map(|mark| mark == "comma"))
        .regression(arguments.regression)
        .skip_bad_rows(arguments.flags.skip_bad_rows());
    schema.into_iter().fold(reader, TableBuilder::schema)
}

pub fn read(arguments: &Arguments, saved: Option<Schema>) -> Result<(Data, Schema)> {
    let flags = &arguments.flags;
    let open = |reader: TableBuilder, (files, targets): (Files, Option<Files>)| {
        targets.into_iter().fold(reader, TableBuilder::targets).open(files)
    };
    let validation_files =
        flags.validation_files().map(|files| (files, flags.validation_target_files()));
    let files = match flags.files() {
        Some(files) => (files, flags.target_files()),
        // To only evaluate a saved model, read the validation file and not the built-in table.
        None => validation_files
            .clone()
            .filter(|_| flags.model().is_some())
            .unwrap_or((Files::from_text(include_str!("../data/candles.csv")), None)),
    };
    let mut first_reader = reader(arguments, saved.as_ref());
    // Only tealight 0.1 wrote checkpoints without a schema.
    if saved.is_none() && flags.checkpoints().map_or(Ok(false), |own| own.will_resume())? {
        first_reader = first_reader.schema_version(1);
    }
    let is_resumed = saved.is_some() && flags.model().is_none();
    let table = open(first_reader, files).map_err(|error| match error {
        DataError::BadFile { .. } | DataError::BadRow { .. } if is_resumed => {
            Error::other(format!(
                "the training data has changed since the run began, or its flags have: {error}"
            ))
        }
        error => error.into(),
    })?;
    let (train, mut validation, schema) = table.split(flags.validation_fraction())?;
    if let Some(files) = validation_files {
        validation = open(reader(arguments, Some(&schema)), files)?.examples();
    }
    let (rows, summary) = (table.examples().len(), table.summary()?);
    Ok((Data { train, validation, rows, summary }, schema))
}

/// The schema of `--model`, or else of the run that is resumed.
pub fn saved_schema(arguments: &Arguments) -> Result<Option<Schema>> {
    let flags = &arguments.flags;
    let schema = match flags.model_file(SCHEMA_FILE)? {
        Some(path) => Schema::load(path)?,
        None => match flags.checkpoints().map_or(Ok(None), |own| own.attached(SCHEMA_FILE))? {
            Some(json) => Schema::from_json(&json)?,
            None => return Ok(None),
        },
    };
    let by_name = arguments.label_column.as_deref().filter(|label| label.parse::<usize>().is_err());
    let letters = |name: &str| name.to_lowercase().replace(|it: char| !it.is_alphanumeric(), "");
    let is_other =
        by_name.zip(schema.label_name()).is_some_and(|(new, old)| letters(new) != letters(old));
    if is_other || (arguments.regression && schema.classes().is_some()) {
        return Err(Error::other(
            "a saved model or run keeps its label: leave --label-column and --regression out",
        ));
    }
    Ok(Some(schema))
}
