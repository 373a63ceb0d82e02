//! A top-2 mixture of experts with a load-balancing loss.

use tealight::prelude::*;

pub fn data(count: u32) -> Result<Dataset> {
    Ok(Dataset::from_examples((0..count).map(|i| {
        let x: Vec<f32> = (1..9).map(|j| ((i * j) as f32).sin()).collect();
        let label = u32::from(x[0] * x[1] > 0.0) + 2 * u32::from(x[2] > 0.0);
        Example::new(Field::floats(x), Field::id(label))
    }))?)
}

#[derive(Module)]
pub struct Mixture {
    router: Dense,
    experts: [Sequential; 4],
    head: Dense,
}

pub fn model() -> Mixture {
    let hidden = || Dense::new(8, 32).activation(Activation::Gelu);
    let experts = std::array::from_fn(|_| Sequential::new().add(hidden()).add(Dense::new(32, 8)));
    Mixture { router: Dense::new(8, 4), experts, head: Dense::new(8, 4) }
}

impl Mixture {
    fn forward(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {
        let probabilities = self.router.forward(x)?.softmax(1)?;
        let (gates, chosen) = probabilities.topk(2, 1)?;
        let gates = (&gates / gates.sum_keepdim(1)?)?;
        let mut mixed = x.zeros_like()?;
        for (id, expert) in (0u32..).zip(&self.experts) {
            let [rows, slots] = chosen.eq(id)?.nonzero_tuple()?;
            let gate = gates.index_select(0, &rows)?.gather(1, &slots.unsqueeze(1)?)?;
            let answer = expert.forward(&x.index_select(0, &rows)?)?;
            mixed = mixed.index_add(0, &rows, &(answer * gate)?)?;
        }
        let load = chosen.one_hot(4)?.sum(1)?.mean(0)?;
        let balance = (4.0 * (load * probabilities.mean(0)?)?.sum_all()?)?;
        Ok((self.head.forward(&(x + mixed)?)?, balance))
    }
}

struct Balanced;

impl Task<Mixture> for Balanced {
    fn target_count(&self, batch: &Batch) -> Result<usize> {
        Ok(batch.len())
    }

    fn score(&self, model: &Mixture, batch: &Batch) -> Result<Score> {
        let (logits, balance) = model.forward(&batch.input(0)?)?;
        let loss = logits.cross_entropy(&batch.target(0)?)?;
        Ok(Score::new((loss + 0.01 * batch.len() as f32 * balance)?))
    }
}

pub fn trainer(model: &Mixture) -> Trainer<'_, Mixture> {
    Trainer::with_task(model, AdamW::new(1e-2).weight_decay(0.01), Balanced)
}

pub fn train() -> Result<History> {
    trainer(&model()).fit(&data(256)?, 10)
}
