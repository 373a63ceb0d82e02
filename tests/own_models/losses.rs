//! Losses as people write them, of outputs `[examples, CLASSES]`, a weight and the batch.

use tealight::CrossEntropyOptions;
use tealight::loss::squared_error;
use tealight::prelude::*;

use crate::support::{CLASSES, labels};

pub type LossOf = fn(&Tensor, &Tensor, &Batch) -> Result<Tensor>;

fn plain(output: &Tensor, batch: &Batch) -> Result<Tensor> {
    output.cross_entropy(&batch.target(0)?)
}

fn squares(values: &Tensor) -> Result<Tensor> {
    values.mul(values)?.sum_all()
}

fn one_hot(batch: &Batch) -> Result<Tensor> {
    let row = |&label: &u32| (0..CLASSES as u32).map(move |class| f32::from(class == label));
    Tensor::new(Vec::from_iter(labels(batch).iter().flat_map(row)), [batch.len(), CLASSES])
}

pub fn in_batch_negatives(output: &Tensor, _: &Tensor, batch: &Batch) -> Result<Tensor> {
    let places = Tensor::ids(Vec::from_iter(0..batch.len() as u32), [batch.len()])?;
    output.matmul(&output.tanh()?.transpose(0, 1)?)?.cross_entropy(&places)
}

/// Two examples make no triplet, so together and apart they have the same loss.
pub fn triplets(output: &Tensor, _: &Tensor, batch: &Batch) -> Result<Tensor> {
    let (count, labels) = (batch.len(), labels(batch));
    let is_triplet = |at: usize| {
        let (anchor, like, unlike) = (at / count / count, at / count % count, at % count);
        f32::from(
            anchor != like && labels[anchor] == labels[like] && labels[anchor] != labels[unlike],
        )
    };
    let mask = Tensor::new(Vec::from_iter((0..count.pow(3)).map(is_triplet)), [count; 3])?;
    let likeness = output.matmul(&output.transpose(0, 1)?)?;
    likeness
        .unsqueeze(1)?
        .sub(&likeness.unsqueeze(2)?)?
        .affine(1.0, 0.5)?
        .relu()?
        .mul(&mask)?
        .sum_all()
}

pub const SEPARATE: [LossOf; 11] = [
    |output, _, batch| plain(output, batch),
    |output, _, batch| squared_error(output, &one_hot(batch)?),
    |output, _, batch| output.log_softmax(1)?.mul(&one_hot(batch)?)?.sum(0)?.sum(0)?.neg(),
    |output, _, batch| plain(output, batch)?.add(&output.abs()?.mean(1)?.sum(0)?.scale(0.1)?),
    |output, _, batch| {
        let wanted = batch.target(0)?.one_hot(CLASSES)?;
        let signs = (batch.target(0)?.eq(0)? * 2.0)?.affine(1.0, -1.0)?;
        loss::kl_div(&output.log_softmax(1)?, &wanted)?
            + loss::l1(output, &wanted)? / 3.0
            + loss::cosine_embedding(output, &wanted, &signs, 0.1)?
    },
    |output, _, batch| output.mul(output)?.mean_all()?.scale(batch.len() as f32),
    |output, weight, batch| {
        plain(output, batch)?.add(&squares(weight)?.scale(0.01 * batch.len() as f32)?)
    },
    |output, weight, batch| plain(output, batch)?.mul(&squares(weight)?.affine(0.1, 1.0)?),
    |output, _, batch| {
        let noise = Tensor::normal_noise(&Rows::examples(batch.len()), [CLASSES])?;
        squared_error(output, &noise)
    },
    |output, _, batch| {
        let own = |at: usize| {
            output.slice(0, at..at + 1)?.cross_entropy(&Tensor::ids([labels(batch)[at]], [1])?)
        };
        (1..batch.len()).try_fold(own(0)?, |sum, at| sum.add(&own(at)?))
    },
    |output, _, batch| {
        let chosen =
            Vec::from_iter((0..batch.len() as u32).filter(|&at| labels(batch)[at as usize] == 0));
        let of_first_class = output.select_rows(&Tensor::ids(&chosen, [chosen.len()])?)?;
        plain(output, batch)?.add(&squares(&of_first_class)?)
    },
];

pub const MIXING: [LossOf; 15] = [
    in_batch_negatives,
    triplets,
    |output, _, _| output.mul(output)?.mean_all(),
    |output, _, batch| plain(output, batch)?.scale(1.0 / batch.len() as f32),
    |output, _, batch| squares(&output.scale(1.0 / batch.len() as f32)?),
    |output, _, _| squares(output)?.sqrt(),
    |output, weight, batch| plain(output, batch)?.add(&squares(weight)?),
    |output, _, batch| plain(output, batch)?.add(&squares(&output.softmax(1)?.mean(0)?)?),
    |output, _, _| squares(&output.slice(0, 0..1)?),
    |output, _, batch| {
        let places = Vec::from_iter((1..=batch.len()).map(|place| place as f32));
        squares(&output.mul(&Tensor::new(places, [batch.len(), 1])?)?)
    },
    |output, _, batch| {
        let mean = output.to_vec()?.iter().sum::<f32>() / output.element_count() as f32;
        plain(&output.scale(1.0 + mean.abs())?, batch)
    },
    |output, _, batch| {
        let count = |class| labels(batch).iter().filter(|&&label| label == class).count().max(1);
        let weights = [0, 1, 2].map(|class| batch.len() as f32 / (CLASSES * count(class)) as f32);
        let options = CrossEntropyOptions::new().class_weights(&weights[..]);
        Ok(output.classify(&batch.target(0)?, options)?.loss)
    },
    // Its value is twice the first loss in every split, and only its gradient differs.
    |output, _, batch| {
        let (first, second) = (plain(output, batch)?, squares(output)?);
        first.add(&second.scale(first.to_scalar()? / second.to_scalar()?.max(1e-9))?)
    },
    |output, _, batch| {
        let mean = labels(batch).iter().sum::<u32>() as f32 / batch.len() as f32;
        squares(&output.affine(1.0, -mean)?)
    },
    |output, _, batch| plain(output, batch)? / batch.len() as f32,
];
