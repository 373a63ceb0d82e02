//! A message-passing network that tells whether the edges of a graph skip a node.

use tealight::prelude::*;

fn graph(i: u32) -> Result<Example> {
    let (size, label) = (5 + i % 3, i % 2);
    let nodes: Vec<f32> =
        (i..i + size).flat_map(|n| [(n as f32).cos(), (n as f32).sin()]).collect();
    let senders = Field::id_sequence(Vec::from_iter(0..size));
    let receivers = Field::id_sequence(Vec::from_iter((0..size).map(|n| (n + 1 + label) % size)));
    let inputs = [Field::float_sequence(nodes, &[2])?, senders, receivers];
    Ok(Example::from_fields(inputs, [Field::id(label)]))
}

pub fn data(count: u32) -> Result<Dataset> {
    Ok(Dataset::from_examples((0..count).map(graph).collect::<Result<Vec<_>>>()?)?)
}

#[derive(Module)]
pub struct Network {
    embed: Dense,
    messages: [Dense; 2],
    head: Dense,
}

pub fn model() -> Network {
    let messages = std::array::from_fn(|_| Dense::new(32, 16));
    Network { embed: Dense::new(2, 16), messages, head: Dense::new(16, 2) }
}

impl Model for Network {
    fn run(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let mut h = self.embed.forward(&inputs[0])?;
        let (senders, receivers) = (inputs[1].offset_into(&h)?, inputs[2].offset_into(&h)?);
        for message in &self.messages {
            let (from, to) = (h.index_select(0, &senders)?, h.index_select(0, &receivers)?);
            let sent = message.forward(&Tensor::concatenate(&[&from, &to], 1)?)?.relu()?;
            h = h.index_add(0, &receivers, &sent)?;
        }
        self.head.forward(&h.mean_sequences()?)
    }
}

pub fn trainer(model: &Network) -> Trainer<'_, Network> {
    Trainer::new(model, Adam::new(1e-2))
}

pub fn train() -> Result<History> {
    trainer(&model()).fit(&data(256)?, 10)
}
