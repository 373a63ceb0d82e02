use std::iter::zip;

use tealight_core::{Error, Result, Rows, Tensor};

/// Searches for the likeliest output by keeping the best few hypotheses at each step.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct BeamSearch {
    width: usize,
    length_penalty: f64,
    excluded: Vec<u32>,
}

/// The live hypotheses that a step of [`BeamSearch::run`] extends.
///
/// Both tensors are ids `[beams]`, whose [`Rows`] say how many beams belong to each search. A
/// finished search has none.
#[derive(Debug)]
pub struct Beams {
    parents: Tensor,
    last_ids: Tensor,
    length: usize,
}

impl Beams {
    /// Each beam's parent among the previous step's beams. At first, the index of its search.
    pub fn parents(&self) -> &Tensor {
        &self.parents
    }

    /// Each beam's last id. At first, the start token.
    pub fn last_ids(&self) -> &Tensor {
        &self.last_ids
    }

    /// The number of ids in each beam, without the start token.
    pub fn length(&self) -> usize {
        self.length
    }
}

#[derive(Default)]
struct Hypothesis {
    ids: Vec<u32>,
    log_probability: f64,
    parent: u32,
}

/// The search for one output.
struct Search {
    live: Vec<Hypothesis>,
    finished: Vec<Hypothesis>,
    max_length: usize,
}

impl BeamSearch {
    const MAX_WIDTH: usize = 1024;

    /// Keeps `width` hypotheses, from 1 to 1,024. A width of 1 is greedy decoding.
    pub fn new(width: usize) -> Self {
        Self { width, length_penalty: 1.0, excluded: Vec::new() }
    }

    /// Outputs are ranked by their log probability divided by their length to this power, so 0
    /// favours short ones. Default: 1.
    pub fn length_penalty(self, length_penalty: f64) -> Self {
        Self { length_penalty, ..self }
    }

    /// Never outputs these ids, such as padding and the unknown token. Default: only the start
    /// token is excluded, unless it is also the stop token.
    pub fn excluding(mut self, ids: impl IntoIterator<Item = u32>) -> Self {
        self.excluded.extend(ids);
        self
    }

    pub(crate) fn width(&self) -> usize {
        self.width
    }

    /// Runs one search for each of `max_lengths`, as one batch. Returns each search's best output
    /// of at most that many ids, without the start and stop tokens.
    ///
    /// `step` returns the logits of each beam's next id, `[beams, vocabulary]`. Those of a
    /// `SoftmaxHead` are never built whole.
    pub fn run(
        &self,
        start_and_stop: [u32; 2],
        max_lengths: &[usize],
        mut step: impl FnMut(&Beams) -> Result<Tensor>,
    ) -> Result<Vec<Vec<u32>>> {
        self.check()?;
        let [start, stop] = start_and_stop;
        let excluded = [&self.excluded[..], (start != stop).then_some(start).as_slice()].concat();
        let mut searches = Vec::from_iter(zip(0.., max_lengths).map(|(parent, &max_length)| {
            let live = vec![Hypothesis { parent, ..Hypothesis::default() }];
            Search { live, finished: Vec::new(), max_length }
        }));
        for length in 0.. {
            let rows = Rows::sequences(searches.iter().map(|search| search.beams(length).len()))?;
            if rows.row_count() == 0 {
                break;
            }
            let of_each = |id: &dyn Fn(&Hypothesis) -> u32| {
                let ids = searches.iter().flat_map(|search| search.beams(length)).map(id);
                Tensor::ids(Vec::from_iter(ids), [rows.row_count()])?.with_rows(rows.clone())
            };
            let last_ids = of_each(&|beam| beam.ids.last().copied().unwrap_or(start))?;
            let logits = step(&Beams { parents: of_each(&|beam| beam.parent)?, last_ids, length })?;
            let mut choices = logits.likeliest(self.width + excluded.len())?;
            if choices.len() != rows.row_count() {
                let (shape, beams) = (logits.shape(), rows.row_count());
                let problem = format!("was given logits {shape:?} for {beams} beams");
                return Err(Error::shape("beam search", problem));
            }
            choices.iter_mut().for_each(|own| own.retain(|(id, _)| !excluded.contains(id)));
            for (index, search) in searches.iter_mut().enumerate() {
                let own = rows.rows_of(index);
                if !own.is_empty() {
                    search.advance(&choices[own.clone()], own.start, self.width, stop);
                }
            }
        }
        Ok(searches.into_iter().map(|search| search.best(self.length_penalty, stop)).collect())
    }

    pub(crate) fn check(&self) -> Result<()> {
        if !(1..=Self::MAX_WIDTH).contains(&self.width) {
            let expected = format!("from 1 to {}", Self::MAX_WIDTH);
            return Err(Error::setting("the beam's width", self.width, expected));
        }
        if !self.length_penalty.is_finite() {
            let expected = "a finite number";
            return Err(Error::setting("the length penalty", self.length_penalty, expected));
        }
        Ok(())
    }
}

impl Search {
    /// The hypotheses to extend at this length.
    fn beams(&self, length: usize) -> &[Hypothesis] {
        if length < self.max_length { &self.live } else { &[] }
    }

    /// Keeps the likeliest of the beams' `choices`. Each finished output reduces the width by one.
    fn advance(&mut self, choices: &[Vec<(u32, f32)>], first_beam: usize, width: usize, stop: u32) {
        let before = std::mem::take(&mut self.live);
        let mut candidates = Vec::new();
        for (beam, (hypothesis, choices)) in zip(&before, choices).enumerate() {
            let longer =
                |&(id, own): &(u32, f32)| (hypothesis.log_probability + f64::from(own), beam, id);
            candidates.extend(choices.iter().map(longer));
        }
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
        candidates.truncate(width - self.finished.len());
        for (log_probability, beam, id) in candidates {
            let (ids, parent) =
                ([&before[beam].ids[..], &[id]].concat(), (first_beam + beam) as u32);
            let kept = if id == stop { &mut self.finished } else { &mut self.live };
            kept.push(Hypothesis { ids, log_probability, parent });
        }
    }

    fn best(self, length_penalty: f64, stop: u32) -> Vec<u32> {
        let score = |output: &Hypothesis| {
            output.log_probability / (output.ids.len() as f64).powf(length_penalty)
        };
        let outputs = if self.finished.is_empty() { self.live } else { self.finished };
        let best =
            outputs.into_iter().min_by(|a, b| score(b).total_cmp(&score(a))).unwrap_or_default();
        best.ids.into_iter().take_while(|&id| id != stop).collect()
    }
}
