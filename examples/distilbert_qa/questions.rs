//! The training and validation questions, and the limit on an answer's length.

use tealight::cli::Flags;
use tealight::data::Squad;
use tealight::models::Answerer;
use tealight::prelude::*;

/// The checkpoint attachment that stores the limit on an answer's tokens.
const ANSWER_LIMIT: &str = "max_answer_tokens";

pub struct Questions {
    pub all: Squad,
    pub train: Squad,
    pub validation: Squad,
    resumed_limit: Option<usize>,
    /// Version 0.1 stored no limit and accepted fewer answers. Its runs resume with those rules.
    is_old_run: bool,
}

impl Questions {
    pub fn open(flags: &Flags) -> Result<Self> {
        let (resumes, attached) = match flags.checkpoints() {
            Some(run) => (run.will_resume()?, run.attached(ANSWER_LIMIT)?),
            None => (false, None),
        };
        let is_old_run = resumes && attached.is_none();
        let resumed_limit = attached.and_then(|tokens| tokens.parse().ok());

        let squad =
            Squad::builder().skip_bad_rows(flags.skip_bad_rows()).strict_answers(is_old_run);
        let built_in = || Files::from_text(include_str!("../data/questions.json"));
        let all = squad.open(flags.files().unwrap_or_else(built_in))?;
        let (train, held_out) = all.split(flags.validation_fraction())?;
        let validation = flags.validation_files().map_or(Ok(held_out), |own| squad.open(own))?;
        Ok(Self { all, train, validation, resumed_limit, is_old_run })
    }

    /// The limit on an answer's tokens from this run's data, or `None` to keep the model's.
    pub fn answer_limit(&self, answerer: &Answerer, trains: bool) -> Result<Option<usize>> {
        match self.resumed_limit {
            None if trains && !self.is_old_run => {
                answerer.max_answer_tokens_for(&self.train).map(Some)
            }
            known => Ok(known),
        }
    }

    /// The checkpoint options, with `limit` attached.
    pub fn checkpoints(&self, flags: &Flags, limit: Option<usize>) -> Option<Checkpoints> {
        let limit = limit.map_or(String::new(), |tokens| tokens.to_string());
        flags.checkpoints().filter(|_| !self.is_old_run).map(|run| run.attach(ANSWER_LIMIT, limit))
    }
}
