//! A model's base: the frozen weights that [`TensorFile::attach`] has left in their files. A saved
//! file names the base, and holds only the other weights.
//!
//! What `Module::load` reads is no base, because a program may save over that file.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tealight_core::internal::ParameterExt;
use tealight_core::{Parameter, Result};
use xxhash_rust::xxh3::Xxh3;

use super::stack::split_index;
use super::{FileError, TensorFile};

/// What a file records of the base that it leaves out.
#[doc(hidden)]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BaseIdentity {
    /// For messages only, since a base may move.
    folder: String,
    /// Of each tensor's name, shape and stored bytes, and so the same in any shards.
    checksum: String,
    nf4_tensors: usize,
}

impl BaseIdentity {
    /// The metadata key.
    pub const KEY: &str = "tealight_base";

    /// Whether a parameter belongs to its model's base.
    pub fn includes(parameter: &Parameter) -> bool {
        parameter.file_tensor().is_some_and(|file| file.is_base())
    }

    /// The parameters that are not in the base.
    pub fn others(parameters: &[(String, Parameter)]) -> Vec<(String, Parameter)> {
        parameters.iter().filter(|(_, own)| !Self::includes(own)).cloned().collect()
    }

    /// The base among `parameters`, if there is one. Only the first call reads its files.
    pub fn of(parameters: &[(String, Parameter)]) -> Result<Option<Self>> {
        Self::of_files(parameters.iter().filter(|(_, own)| Self::includes(own)))
    }

    fn of_files<'a>(base: impl Iterator<Item = &'a (String, Parameter)>) -> Result<Option<Self>> {
        let mut base =
            Vec::from_iter(base.filter_map(|(name, own)| Some((name, own, own.file_tensor()?))));
        base.sort_by_key(|&(name, ..)| name);
        let Some((_, _, first)) = base.first() else { return Ok(None) };
        let folder = first.path().parent().unwrap_or(Path::new("")).join(".");
        let folder = folder.canonicalize().unwrap_or(folder).display().to_string();
        let mut checksum = Xxh3::new();
        for (name, parameter, file) in &base {
            let tensor = json!([name, parameter.shape(), file.checksum()?]);
            checksum.update(tensor.to_string().as_bytes());
        }
        let nf4_tensors = base.iter().filter(|(_, own, _)| own.is_nf4()).count();
        Ok(Some(Self { folder, checksum: format!("{:016x}", checksum.digest()), nf4_tensors }))
    }

    /// A file of the base among `parameters` that is `path`, or is directly in that folder.
    pub fn file_at(parameters: &[(String, Parameter)], path: &Path) -> Option<PathBuf> {
        let path = path.canonicalize().ok()?;
        let base = parameters.iter().filter(|(_, own)| Self::includes(own));
        let files = base.filter_map(|(_, own)| Some(own.file_tensor()?.path().to_owned()));
        BTreeSet::from_iter(files).into_iter().find(|file| {
            let linked = file.canonicalize().unwrap_or_default();
            let folder = file.parent().and_then(|folder| folder.canonicalize().ok());
            [Some(&*linked), linked.parent(), folder.as_deref()].contains(&Some(&*path))
        })
    }

    /// The value of [`KEY`](Self::KEY).
    pub fn to_metadata(&self) -> String {
        json!(self).to_string()
    }

    pub(crate) fn is_nf4(&self) -> bool {
        self.nf4_tensors > 0
    }

    fn difference_from(&self, here: Option<&Self>) -> Option<String> {
        let Some(here) = here else {
            return Some("this model has no frozen weights in a file. Load that base first".into());
        };
        if here.checksum != self.checksum {
            let found = match here.folder == self.folder {
                true => "the weights there have changed".into(),
                false => format!("the frozen weights in {} are others", here.folder),
            };
            return Some(format!(
                "{found}: their checksum is {}, and not {}. Give the same base again, from any \
                 folder",
                here.checksum, self.checksum
            ));
        }
        (here.nf4_tensors != self.nf4_tensors).then(|| {
            format!(
                "{} of its tensors were in 4 bits (NF4), and now {} are. Load it as it was then \
                 (--base-bits)",
                self.nf4_tensors, here.nf4_tensors
            )
        })
    }
}

/// All that two bases must have in common.
impl fmt::Display for BaseIdentity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "checksum {} with {} tensors in NF4", self.checksum, self.nf4_tensors)
    }
}

impl TensorFile {
    /// The base that this file leaves out, if there is one.
    pub(crate) fn base(&self) -> Result<Option<BaseIdentity>> {
        let base = self.metadata(BaseIdentity::KEY).map(serde_json::from_str).transpose();
        base.map_err(|error| FileError::damaged(&self.open.path, error))
    }

    /// As [`read_into`](Self::read_into), but a parameter that has those values in another file
    /// stays there, so that a resumed run has the same plan.
    #[doc(hidden)]
    pub fn restore_into(&self, name: &str, parameter: &Parameter) -> Result<()> {
        if parameter.is_in_file() {
            let (source, mut stored) = (self.source_for(name, parameter)?, Vec::new());
            let (mut start, mut is_same) = (0, true);
            parameter.read_pieces(|own| {
                stored.resize(own.len(), 0.0);
                source(start, &mut stored)?;
                start += own.len();
                is_same &=
                    bytemuck::cast_slice::<_, u32>(own) == bytemuck::cast_slice::<_, u32>(&stored);
                Ok(())
            })?;
            if is_same {
                return Ok(());
            }
        }
        self.read_into(name, parameter)
    }

    /// Checks that the parameters which this file leaves out are the base that it names, and
    /// returns the others. The file has their names after `prefix`.
    #[doc(hidden)]
    pub fn expect_base(
        &self,
        prefix: &str,
        parameters: &[(String, Parameter)],
    ) -> Result<Vec<(String, Parameter)>> {
        let Some(base) = self.base()? else { return Ok(parameters.into()) };
        let is_left_out = |(name, own): &(String, Parameter)| {
            let stored = format!("{prefix}{name}");
            let stack = split_index(&stored).and_then(|(whole, _)| self.shape(whole));
            BaseIdentity::includes(own) && self.shape(&stored).or(stack).is_none()
        };
        let (left_out, held): (Vec<_>, _) = parameters.iter().cloned().partition(is_left_out);
        match base.difference_from(BaseIdentity::of_files(left_out.iter())?.as_ref()) {
            None => Ok(held),
            Some(problem) => {
                let (path, base) = (self.open.path.clone(), base.folder.into());
                Err(FileError::OtherBase { path, base, problem }.into())
            }
        }
    }
}
