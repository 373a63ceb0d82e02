//! An image model's predictions as CSV.

use std::io::{Write, stdout};
use std::path::PathBuf;

use tealight::Result;
use tealight::data::{Files, ImagePaths, csv_cell};
use tealight::jobs::ImageModel;

use super::Arguments;
use super::encoder::{on_hardware, warn};

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    let model = on_hardware!(arguments, ImageModel::open(&arguments.model)?);
    let skips = arguments.encoder.skip_bad_rows;
    let mut header = "path,label,probability\n";
    let mut predict = |paths: Vec<PathBuf>| -> Result<()> {
        for (path, outcome) in paths.iter().zip(model.try_classify(&paths)?) {
            let prediction = match outcome {
                Ok(prediction) => prediction,
                Err(error) if skips => {
                    warn(&format!("skipped {error}"));
                    continue;
                }
                Err(error) => {
                    let advice = "Replace it, or skip such pictures (--skip-bad-rows)";
                    return Err(error.kind().error(format!("{error}. {advice}")));
                }
            };
            for (label, probability) in prediction.labels() {
                let [path, label] = [&*path.to_string_lossy(), label].map(csv_cell);
                writeln!(
                    stdout(),
                    "{}{path},{label},{probability:.4}",
                    std::mem::take(&mut header)
                )?;
            }
        }
        Ok(())
    };
    let Some(input) = arguments.input() else {
        return arguments.for_each_batch(&[], 1, |rows| {
            predict(rows.iter().flat_map(|row| &row.texts).map(PathBuf::from).collect())
        });
    };
    let inputs = [PathBuf::from(input)].into_iter().chain(arguments.more_inputs.iter().cloned());
    let mut waiting = Vec::new();
    let outcome = ImagePaths::new(Files::new(inputs).encoding(arguments.encoding.as_deref()))
        .image_column(arguments.encoder.image_column.as_deref())
        .skip_bad_rows(skips)
        .read(|path| {
            waiting.push(path);
            let is_full = waiting.len() >= arguments.batch_size;
            if is_full { predict(std::mem::take(&mut waiting)) } else { Ok(()) }
        });
    // The pictures before a bad row still get their results.
    predict(waiting).and(outcome)
}
