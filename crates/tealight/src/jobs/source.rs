//! What a model's name stands for: a run, an adapter folder, a model folder or a model on the hub.

use std::path::{Path, PathBuf};

use tealight_sys::checksum;

use super::finished::expect_finished;
use super::record::{Record, Tuning};
use crate::{Error, ErrorKind, FileError, Result, SavedAdapters};

/// Where a run keeps its adapters.
pub(super) const ADAPTER_FOLDER: &str = "adapter";
const ADAPTER_WEIGHTS_FILE: &str = "adapter_model.safetensors";

/// The parts of a model, before any architecture has looked at them.
pub(super) struct Source {
    /// The pretrained weights: a folder, or a name on the hub.
    pub base: PathBuf,
    pub adapters: Option<AdapterFolder>,
    pub record: Option<Record>,
}

pub(super) struct AdapterFolder {
    pub path: PathBuf,
    pub saved: SavedAdapters,
}

impl Source {
    /// `moved_base` takes the place of the base that adapters name.
    pub fn find(name: &Path, moved_base: Option<&Path>, resumes: bool) -> Result<Self> {
        let (mut record, mut adapters) = (None, None);
        if name.is_dir() {
            expect_finished(name, resumes)?;
            (record, adapters) = (Record::load(name)?, AdapterFolder::find(name)?);
        }
        let is_lora = record.as_ref().is_some_and(|own| own.tuning != Tuning::Full);
        if is_lora && adapters.is_none() && !name.join("config.json").exists() {
            return Err(ErrorKind::File.error(format!(
                "the run in {} has lost its `{ADAPTER_FOLDER}` folder. Repeat its command with --resume \
                 to write that again",
                name.display()
            )));
        }
        let base = match (&adapters, moved_base) {
            (None, None) => name.into(),
            (None, Some(base)) => {
                let expected =
                    format!("left out, since {} has no adapters that need a base", name.display());
                return Err(Error::setting("--base", base.display(), expected));
            }
            (Some(_), Some(base)) => base.into(),
            (Some(adapters), None) => adapters.base(record.as_ref())?,
        };
        Ok(Self { base, adapters, record })
    }

    /// 4 if the adapters were trained on an NF4 base.
    pub fn base_bits(&self) -> Option<u8> {
        self.adapters.as_ref().and_then(|own| own.saved.is_base_nf4().then_some(4))
    }
}

impl AdapterFolder {
    /// A folder that is a whole model has its adapters merged already, even if it keeps them too.
    fn find(folder: &Path) -> Result<Option<Self>> {
        let inner = (!folder.join("config.json").exists()).then(|| folder.join(ADAPTER_FOLDER));
        let path =
            [folder.into()].into_iter().chain(inner).find(|path| SavedAdapters::exists_in(path));
        path.map(|path| Ok(Self { saved: SavedAdapters::open(&path)?, path })).transpose()
    }

    /// The record comes first, because it also has the hub's commit.
    fn base(&self, record: Option<&Record>) -> Result<PathBuf> {
        let refusal = |problem: &str| {
            let path = self.path.display();
            ErrorKind::File
                .error(format!("the adapters in {path} {problem}. Say where it is with --base"))
        };
        match record.map(|record| record.base.as_str()).or(self.saved.base_model()).map(Path::new) {
            None => Err(refusal("do not name their base model")),
            Some(base) if base.is_absolute() && !base.exists() => Err(refusal(&format!(
                "need the base model {}, which is no longer there",
                base.display()
            ))),
            Some(base) => Ok(base.into()),
        }
    }

    pub fn checksum(&self) -> Result<String> {
        let path = self.path.join(ADAPTER_WEIGHTS_FILE);
        path.canonicalize().and_then(|file| checksum(&file)).map_err(FileError::io("read", &path))
    }
}
