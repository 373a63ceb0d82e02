//! What a resumed run has stored: the limit on an answer's length.

use tealight::cli::Flags;
use tealight::data::Squad;
use tealight::models::Answerer;
use tealight::prelude::*;

/// The checkpoint attachment that stores the limit on an answer's tokens.
const ANSWER_LIMIT: &str = "max_answer_tokens";

pub struct StoredRun {
    limit: Option<usize>,
    /// Version 0.1 stored no limit and accepted fewer answers. Its runs resume with those rules.
    pub is_old: bool,
}

impl StoredRun {
    pub fn find(flags: &Flags) -> Result<Self> {
        let (resumes, attached) = match flags.checkpoints() {
            Some(run) => (run.will_resume()?, run.attached(ANSWER_LIMIT)?),
            None => (false, None),
        };
        let is_old = resumes && attached.is_none();
        Ok(Self { limit: attached.and_then(|tokens| tokens.parse().ok()), is_old })
    }

    /// The limit on an answer's tokens from this run's data, or `None` to keep the model's.
    pub fn answer_limit(
        &self,
        answerer: &Answerer,
        train: &Squad,
        trains: bool,
    ) -> Result<Option<usize>> {
        match self.limit {
            None if trains && !self.is_old => answerer.max_answer_tokens_for(train).map(Some),
            known => Ok(known),
        }
    }

    /// The checkpoint options, with `limit` attached.
    pub fn checkpoints(&self, flags: &Flags, limit: Option<usize>) -> Option<Checkpoints> {
        let limit = limit.map_or(String::new(), |tokens| tokens.to_string());
        flags.checkpoints().filter(|_| !self.is_old).map(|run| run.attach(ANSWER_LIMIT, limit))
    }
}
