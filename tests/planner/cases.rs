//! Seeded random models, data and recipes, with dropout on.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tealight::prelude::*;
use tealight::train::Algorithm;

pub const STEPS: usize = 3;

#[derive(Module)]
pub struct RandomModel {
    embedding: Embedding,
    body: Sequential,
    head: SoftmaxHead,
}

impl Layer for RandomModel {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        self.head.forward(&self.body.forward(&self.embedding.forward(ids)?)?)
    }
}

pub struct Case {
    pub model: RandomModel,
    pub data: Dataset,
    algorithm: Algorithm,
    batch_size: usize,
    micro_batch: Option<usize>,
}

impl Case {
    /// Widths and vocabularies are up to `scale` times their smallest.
    pub fn new(seed: u64, scale: usize) -> Result<Self> {
        let random = &mut StdRng::seed_from_u64(seed);
        let (width, words) =
            (4 * random.random_range(2..=2 * scale), random.random_range(30..=scale.pow(2) * 30));
        let embedding = Embedding::new(words, width).row_wise(random.random());
        let head = if random.random_bool(0.3) {
            SoftmaxHead::tied_to(&embedding)
        } else {
            SoftmaxHead::new(width, words)
        };
        let mut body = Sequential::new();
        for _ in 0..random.random_range(1..=3) {
            body = match random.random_range(0..5) {
                0 => body.add(Lstm::new(width, width)),
                1 => body.add(Bidirectional::new(Gru::new(width, width / 2))),
                2 => body.add(EncoderBlock::new(width, 2, 4 * width).dropout(0.1)),
                3 => body.add(FeedForward::new(width, 8 * width).frozen()),
                _ => body.add(Dense::new(width, width).activation(Activation::Tanh)),
            }
            .add(Dropout::new(0.2));
        }

        let (batch_size, longest) =
            (random.random_range(1..=scale + 4), random.random_range(2..=2 * scale + 4));
        let line = |_| {
            let length = random.random_range(1..=longest);
            let ids = Vec::from_iter((0..=length).map(|_| random.random_range(0..words as u32)));
            Example::new(Field::id_sequence(&ids[..length]), Field::id_sequence(&ids[1..]))
        };
        let data = Dataset::from_examples((0..2 * batch_size).map(line))?;
        let algorithms: [Algorithm; 4] = [
            AdamW::new(1e-3).into(),
            RmsProp::new(1e-3).into(),
            Sgd::new(0.1).momentum(0.9).into(),
            Sgd::new(0.1).into(),
        ];
        let (algorithm, micro_batch) = (
            algorithms[random.random_range(0..4)].clone(),
            random.random_bool(0.2).then_some(batch_size),
        );
        Ok(Self {
            model: RandomModel { embedding, body, head },
            data,
            algorithm,
            batch_size,
            micro_batch,
        })
    }

    pub fn trainer(&self) -> Trainer<'_, RandomModel> {
        let trainer = Trainer::new(&self.model, self.algorithm.clone()).batch_size(self.batch_size);
        trainer.micro_batch(self.micro_batch).clip_norm(0.5).validation(&self.data).progress(false)
    }

    /// Asserts that a run of this case had the losses of one without any plan.
    #[track_caller]
    pub fn assert_same_result(seed: u64, scale: usize, history: &History) -> Result<()> {
        let case = Self::new(seed, scale)?;
        let expected = case.trainer().planned(false).fit_steps(&case.data, STEPS)?;
        let losses = |history: &History| {
            [history.losses(), &[history.validation().unwrap().loss() as f32]].concat()
        };
        let (found, expected) = (losses(history), losses(&expected));
        let is_close = found.len() == expected.len()
            && found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-4);
        assert!(is_close, "case {seed}: {found:?} for {expected:?}");
        Ok(())
    }
}
