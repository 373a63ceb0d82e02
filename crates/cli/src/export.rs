//! `tealight export`.

use std::io::{Write, stderr};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use tealight::jobs::{ChatModel, JobKind, export_encoder};
use tealight::models::GgufType;
use tealight::{DType, Error, MemoryLimit, Result};

use crate::progress;

#[derive(clap::Args)]
pub struct Arguments {
    /// A run, an adapter folder, a model's folder, or a model on the Hugging Face hub
    #[arg(value_name = "DIR|NAME")]
    model: PathBuf,
    /// Where to write. Only an earlier export is replaced
    #[arg(value_name = "FOLDER|FILE.gguf")]
    to: PathBuf,
    /// The weights' type: f16, q8_0 or q4_0 for GGUF, and f32, f16 or bf16 for a folder. Default: f16 for GGUF, and for a folder one that loses nothing
    #[arg(long = "type", value_name = "TYPE")]
    weight_type: Option<String>,
    /// Where the base of the adapters is, if it has moved
    #[arg(long, value_name = "NAME|DIR")]
    base: Option<PathBuf>,
    /// A budget for the process's memory, such as 256MiB
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// CPU threads. Default: all that the process may use
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

enum Target {
    Folder(Option<DType>),
    Gguf(GgufType),
}

impl Arguments {
    pub fn run(&self) -> Result<()> {
        if let Some(threads) = self.threads {
            tealight::set_threads(threads.get());
        }
        let target = self.target()?;
        let job = JobKind::of(&self.model)?;
        if job != JobKind::Chat {
            return self.export_encoder(job, target);
        }
        let model = ChatModel::builder().base(self.base.clone()).open(&self.model)?;
        let bar = progress::bar("exporting");
        let shown = bar.clone();
        let export = model.export().progress(move |done, all| {
            shown.set_length(all);
            shown.set_position(done);
        });
        let export = self.memory.iter().fold(export, |export, budget| export.memory(budget));
        match target {
            Target::Folder(None) => export.merged(&self.to),
            Target::Folder(Some(dtype)) => export.dtype(dtype).merged(&self.to),
            Target::Gguf(weight_type) => export.gguf(&self.to, weight_type),
        }?;
        bar.finish_and_clear();
        let system =
            model.system().map(|text| format!(". Give other programs its system prompt, {text:?}"));
        let _ = writeln!(stderr(), "wrote {}{}", self.to.display(), system.unwrap_or_default());
        Ok(())
    }

    /// It copies files, so it keeps to any budget that the process can start in.
    fn export_encoder(&self, job: JobKind, target: Target) -> Result<()> {
        self.memory.iter().try_for_each(|budget| budget.parse::<MemoryLimit>().map(drop))?;
        let problem = match target {
            Target::Gguf(_) => "GGUF is for chat models. Export it to a folder",
            Target::Folder(Some(DType::F16 | DType::BF16)) => {
                "it is exported in f32. Leave --type out"
            }
            _ if self.base.is_some() => "it needs no base. Leave --base out",
            Target::Folder(_) => {
                export_encoder(&self.model, &self.to)?;
                let _ = writeln!(stderr(), "wrote {}", self.to.display());
                return Ok(());
            }
        };
        Err(Error::other(format!(
            "{} is a model of the job {job}: {problem}",
            self.model.display()
        )))
    }

    fn target(&self) -> Result<Target> {
        let name = self.weight_type.as_deref().map(str::to_ascii_lowercase);
        if self.to.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("gguf")) {
            return Ok(Target::Gguf(
                name.map(|name| name.parse()).transpose()?.unwrap_or_default(),
            ));
        }
        Ok(Target::Folder(match name.as_deref() {
            None => None,
            Some("f32") => Some(DType::F32),
            Some("f16") => Some(DType::F16),
            Some("bf16") => Some(DType::BF16),
            Some(other) => {
                let expected = "f32, f16 or bf16 for a folder. A GGUF file's name ends in .gguf";
                return Err(Error::setting("--type", other, expected));
            }
        }))
    }
}
