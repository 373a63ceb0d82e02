use tealight_data::Question;

/// An [`Answerer`](crate::Answerer)'s scores on a set of questions. They are NaN for an empty set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SquadScores {
    questions: usize,
    exact_matches: usize,
    f1_sum: f64,
    windows: usize,
    loss_sum: f64,
}

impl SquadScores {
    /// The number of questions.
    pub fn questions(&self) -> usize {
        self.questions
    }

    /// The share of answers that are [exactly right](Question::is_exact_match), from 0 to 100.
    pub fn exact_match(&self) -> f64 {
        100.0 * self.exact_matches as f64 / self.questions as f64
    }

    /// The mean [F1](Question::f1), from 0 to 100.
    pub fn f1(&self) -> f64 {
        100.0 * self.f1_sum / self.questions as f64
    }

    /// The training loss, as a mean over the windows.
    pub fn loss(&self) -> f64 {
        self.loss_sum / self.windows as f64
    }

    /// The loss, exact match and F1 by name, for `Metrics::from_means` in a trainer's `validator`.
    pub fn means(&self) -> [(&'static str, f64); 3] {
        [("loss", self.loss()), ("exact_match", self.exact_match()), ("f1", self.f1())]
    }

    pub(crate) fn add(&mut self, question: &Question, guess: &str, window_losses: &[f64]) {
        self.questions += 1;
        self.exact_matches += usize::from(question.is_exact_match(guess));
        self.f1_sum += question.f1(guess);
        self.windows += window_losses.len();
        self.loss_sum += window_losses.iter().sum::<f64>();
    }
}
