use tealight_core::{Error, Result};

/// Looks for the likeliest output by keeping the best few beginnings at each step.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct BeamSearch {
    width: usize,
    length_penalty: f64,
}

#[derive(Clone, Default)]
struct Hypothesis {
    ids: Vec<u32>,
    log_probability: f64,
}

impl BeamSearch {
    const WIDEST: usize = 1024;

    /// Keeps `width` beginnings, from 1 to 1,024. A width of 1 is greedy decoding.
    pub fn new(width: usize) -> Self {
        Self { width, length_penalty: 1.0 }
    }

    /// Outputs are ranked by their log probability divided by their length to this power, so 0
    /// favours short ones. Default: 1.
    pub fn length_penalty(self, length_penalty: f64) -> Self {
        Self { length_penalty, ..self }
    }

    /// The best output of at most `max_length` ids, without the marks.
    ///
    /// `step` is given, for each live beginning, which row of its previous call that one goes on
    /// from, and its last id. It returns their log probabilities, `[beginnings, vocabulary]`.
    pub fn run(
        &self,
        [start, stop]: [u32; 2],
        max_length: usize,
        mut step: impl FnMut(&[u32], &[u32]) -> Result<Vec<f32>>,
    ) -> Result<Vec<u32>> {
        if !(1..=Self::WIDEST).contains(&self.width) {
            return Err(Error::setting(
                "the beam's width",
                self.width,
                format!("from 1 to {}", Self::WIDEST),
            ));
        }
        let (mut live, mut parents, mut finished) =
            (vec![Hypothesis::default()], vec![0], Vec::new());
        for _ in 0..max_length {
            let last_ids = Vec::from_iter(
                live.iter().map(|beginning| *beginning.ids.last().unwrap_or(&start)),
            );
            let candidates =
                best_candidates(&live, &step(&parents, &last_ids)?, self.width - finished.len());
            let before = std::mem::take(&mut live);
            parents.clear();
            for (log_probability, parent, id) in candidates {
                let longer =
                    Hypothesis { ids: [&before[parent].ids[..], &[id]].concat(), log_probability };
                if id == stop {
                    finished.push(longer);
                } else {
                    live.push(longer);
                    parents.push(parent as u32);
                }
            }
            if live.is_empty() {
                break;
            }
        }
        let score = |output: &Hypothesis| {
            output.log_probability / (output.ids.len() as f64).powf(self.length_penalty)
        };
        let outputs = if finished.is_empty() { live } else { finished };
        let best =
            outputs.into_iter().min_by(|a, b| score(b).total_cmp(&score(a))).unwrap_or_default();
        Ok(best.ids.into_iter().take_while(|&id| id != stop).collect())
    }
}

/// The likeliest `count` ways to go on, as log probability, beginning and id.
fn best_candidates(
    live: &[Hypothesis],
    log_probabilities: &[f32],
    count: usize,
) -> Vec<(f64, usize, u32)> {
    let rows = log_probabilities
        .chunks((log_probabilities.len() / live.len()).max(1))
        .zip(live)
        .enumerate();
    let all = rows.flat_map(|(parent, (row, beginning))| {
        row.iter()
            .zip(0..)
            .map(move |(&own, id)| (beginning.log_probability + f64::from(own), parent, id))
    });
    let mut candidates = Vec::from_iter(all.filter(|candidate| candidate.0.is_finite()));
    candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
    candidates.truncate(count);
    candidates
}

#[cfg(test)]
mod tests {
    use super::*;

    const STOP: u32 = 0;
    const START: u32 = 3;

    /// The likelier first id, 1, leads nowhere likely.
    fn garden_path(_: &[u32], last_ids: &[u32]) -> Result<Vec<f32>> {
        let next = |&id: &u32| match id {
            START => [0.0f32, 0.6, 0.4],
            1 => [0.4, 0.3, 0.3],
            _ => [0.9, 0.05, 0.05],
        };
        Ok(last_ids.iter().flat_map(next).map(f32::ln).collect())
    }

    #[test]
    fn a_wider_beam_finds_what_greedy_decoding_misses() -> Result<()> {
        assert_eq!(BeamSearch::new(1).run([START, STOP], 9, garden_path)?, [1]);
        assert_eq!(BeamSearch::new(2).run([START, STOP], 9, garden_path)?, [2]);
        Ok(())
    }

    #[test]
    fn an_output_that_never_stops_is_cut_off() -> Result<()> {
        let endless =
            |_: &[u32], last_ids: &[u32]| Ok([f32::NEG_INFINITY, 0.0].repeat(last_ids.len()));
        assert_eq!(BeamSearch::new(3).run([START, STOP], 4, endless)?, [1; 4]);
        Ok(())
    }
}
