//! A classifier's predictions as CSV.

use std::io::{Write, stdout};

use tealight::Result;
use tealight::data::{LabelType, csv_cell};
use tealight::jobs::{Classifier, Prediction};

use super::Arguments;
use super::encoder::{on_hardware, warn};

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    let model = on_hardware!(arguments, Classifier::open(&arguments.model)?);
    let columns = model.schema().map_or(&[][..], |schema| &schema.text_columns);
    let asked =
        arguments.encoder.text_column.len().max(1 + usize::from(arguments.encoder.pair.is_some()));
    let texts_per_row = if columns.is_empty() { asked } else { columns.len() };

    let (mut text, mut cut) = (format!("line,{}\n", header(&model).join(",")), 0);
    arguments.for_each_batch(columns, texts_per_row, |rows| {
        let predictions = model.classify_rows::<String>(rows.iter().map(|row| &row.texts))?;
        for (row, prediction) in rows.iter().zip(predictions) {
            cut += usize::from(prediction.is_cut());
            text += &format!("{},{}\n", row.line, cells(&model, &prediction).join(","));
        }
        Ok(stdout().write_all(std::mem::take(&mut text).as_bytes())?)
    })?;
    if cut > 0 {
        warn(&format!("texts that were cut to the model's length: {cut}"));
    }
    Ok(())
}

fn header(model: &Classifier) -> Vec<String> {
    let name = match model.schema().map(|schema| &schema.label_columns[..]) {
        Some([only]) => csv_cell(only),
        _ => "prediction".into(),
    };
    let labels = model.labels().iter().map(|label| csv_cell(label));
    match (model.label_type(), labels.len()) {
        (LabelType::Class, _) => vec![name, "probability".into()],
        (LabelType::Several, _) => [name].into_iter().chain(labels).collect(),
        (LabelType::Number, 1) => vec![name],
        (LabelType::Number, _) => labels.collect(),
    }
}

fn cells(model: &Classifier, prediction: &Prediction) -> Vec<String> {
    let separator = model.schema().and_then(|schema| schema.separator.as_deref()).unwrap_or("|");
    let (labels, probabilities): (Vec<_>, Vec<_>) = prediction.labels().into_iter().unzip();
    let probabilities = match model.label_type() {
        LabelType::Class => &probabilities,
        LabelType::Several => prediction.scores(),
        LabelType::Number => return prediction.scores().iter().map(f32::to_string).collect(),
    };
    let probabilities = probabilities.iter().map(|probability| format!("{probability:.4}"));
    [csv_cell(&labels.join(separator))].into_iter().chain(probabilities).collect()
}
