//! `tealight train images`.

use tealight::Result;
use tealight::data::Images;
use tealight::jobs::ImageTraining;
use tealight::layers::BatchStatistics;

use super::encoder::EncoderFlags;
use super::synthetic;

#[derive(clap::Args)]
#[command(
    override_usage = "tealight train images --model <NAME|DIR> --data <PATH>... [OPTIONS]",
    mut_arg("model", |flag| flag.help("A ResNet or a ViT on the Hugging Face hub, a model's folder, or a run to train on from")),
    mut_arg("lora", |flag| flag.help("Train LoRA adapters of this rank and the head of a ViT, and freeze the rest. Default: all weights")),
    mut_arg("data", |flag| flag.help("A folder with a folder for each class, or with train and test folders of those; or a CSV or other table of paths and labels")),
    mut_arg("validation", |flag| flag.help("A folder or a table to validate on, or the fraction of the data to hold out (0 for none). Default: the validation or test folder in --data, or else 0.2")),
    mut_arg("skip_bad_rows", |flag| flag.help("Skip and name the pictures and rows that cannot be read, and do not stop at the first")),
    mut_arg("epochs", |flag| flag.help("Passes over the data, counted from the run's start. Default: enough to see 10,000 pictures, from 3 to 30")),
    mut_arg("batch_size", |flag| flag.help("Pictures in each update. Default: 16, or 32 from 2,000 pictures on")),
    mut_arg("learning_rate", |flag| flag.help("The optimizer's largest step size, for all weights. Default: by the size of a ResNet's weights, 1e-4 for ViT base, and ten times that for the head")),
    mut_arg("seed", |flag| flag.help("Fixes the new head, the order of the pictures, and their crops and flips. Default: 0")),
    mut_arg("synthetic", |flag| flag.hide(false).conflicts_with("max_length")),
    mut_arg("vocab", |flag| flag.requires("synthetic").conflicts_with("model")),
    mut_arg("max_length", |flag| flag.hide(true)),
)]
pub struct Arguments {
    #[command(flatten)]
    shared: EncoderFlags,
    /// Train without random crops and flips, as pictures of digits or writing need
    #[arg(long, help_heading = "Data")]
    no_augment: bool,
    /// A table's column of paths. Default: the one that names pictures
    #[arg(long, value_name = "NAME", help_heading = "Data")]
    image_column: Option<String>,
    /// A table's column of labels. Default: found by its name
    #[arg(long, value_name = "NAME", help_heading = "Data")]
    label_column: Option<String>,
    /// Batch norm's statistics: the whole batch's, the model's frozen ones, or those of groups of N pictures. The last two change the numbers, and let a batch be split. Default: whole
    #[arg(long, value_name = "whole|frozen|N", help_heading = "Model")]
    batch_norm: Option<BatchStatistics>,
}

impl Arguments {
    pub fn run(&self) -> Result<()> {
        let flags = self.shared.flags();
        if flags.is_synthetic() {
            let statistics = self.batch_norm.unwrap_or_default();
            return synthetic::time_image_classifier(&self.shared.shared, statistics);
        }
        // The pictures are decoded before there is a trainer.
        flags.threads().into_iter().for_each(tealight::set_threads);
        let reader = Images::builder()
            .image_column(self.image_column.as_deref())
            .label_column(self.label_column.as_deref());
        let builder = ImageTraining::builder()
            .reader(reader)
            .augment(self.no_augment.then_some(false))
            .batch_size(flags.batch_size())
            .learning_rate(flags.with_resumed_defaults()?.learning_rate())
            .batch_statistics(self.batch_norm);
        let builder = flags.memory().into_iter().fold(builder, |own, budget| own.memory(budget));
        self.shared
            .train("runs/images", builder, |builder, model, files| builder.open(model, files))
    }
}
