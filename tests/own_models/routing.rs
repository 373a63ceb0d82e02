//! Models whose shapes depend on values or on each example's own indices.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tealight::prelude::*;

use crate::process::alone;
use crate::support::{
    CLASSES, FEATURES, Loss, assert_close, assert_fails, rows_of_features, with_room,
};

const WIDTH: usize = 8;
const EXPERTS: usize = 5;
/// So wide that activations are most of the memory.
const HIDDEN: usize = 64;

#[derive(Module)]
struct Experts {
    router: Dense,
    experts: Vec<Sequential>,
}

impl Experts {
    fn new(dropout: f32) -> Self {
        let expert = |_| {
            let hidden = Dense::new(FEATURES, HIDDEN).activation(Activation::Tanh);
            Sequential::new()
                .add(hidden)
                .add(Dropout::new(dropout))
                .add(Dense::new(HIDDEN, CLASSES))
        };
        Self { router: Dense::new(FEATURES, EXPERTS), experts: (0..EXPERTS).map(expert).collect() }
    }

    /// The last expert never gets a row.
    fn scores(&self, x: &Tensor) -> Result<Tensor> {
        self.router.forward(x)?.add(&Tensor::new([0.0, 0.0, 0.0, 0.0, -100.0], [EXPERTS])?)
    }

    /// Runs every expert on every row, and weighs by gates that the host works out.
    fn densely(&self, x: &Tensor) -> Result<Tensor> {
        let scores = self.scores(x)?;
        let mut mask = Vec::new();
        for row in scores.to_vec()?.chunks(EXPERTS) {
            let rank = |score: f32| row.iter().filter(|&&other| other > score).count();
            mask.extend(row.iter().map(|&score| if rank(score) < 2 { 0.0 } else { -1e9 }));
        }
        let gates = scores.add(&Tensor::new(mask, scores.shape())?)?.softmax(1)?;
        let part = |at: usize| self.experts[at].forward(x)?.mul(&gates.slice(1, at..at + 1)?);
        (1..EXPERTS).try_fold(part(0)?, |sum, at| sum.add(&part(at)?))
    }
}

impl Layer for Experts {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (scores, chosen) = self.scores(x)?.topk(2, 1)?;
        let gates = scores.softmax(1)?;
        let mut output = Tensor::zeros([x.shape()[0], CLASSES], x.device())?;
        for (id, expert) in (0u32..).zip(&self.experts) {
            let [rows, slots] = chosen.eq(id)?.nonzero_tuple()?;
            let gate = gates.index_select(0, &rows)?.gather(1, &slots.unsqueeze(1)?)?;
            let answer = expert.forward(&x.index_select(0, &rows)?)?;
            output = output.index_add(0, &rows, &answer.mul(&gate)?)?;
        }
        output.with_rows_of(x)
    }
}

#[derive(Module)]
struct GraphNetwork {
    node: Dense,
    message: Sequential,
    head: Dense,
}

impl GraphNetwork {
    fn new(dropout: f32) -> Self {
        let hidden = Dense::new(2 * WIDTH, HIDDEN).activation(Activation::Tanh);
        let message = Sequential::new().add(hidden).add(Dropout::new(dropout));
        Self {
            node: Dense::new(FEATURES, WIDTH),
            message: message.add(Dense::new(HIDDEN, WIDTH)),
            head: Dense::new(WIDTH, CLASSES),
        }
    }

    /// The logits of each graph, given the senders' and receivers' nodes and a sum by receiver.
    fn logits(
        &self,
        nodes: &Tensor,
        ends: [Tensor; 2],
        sum: impl Fn(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let messages = self.message.forward(&Tensor::concatenate(&[&ends[0], &ends[1]], 1)?)?;
        self.head.forward(&nodes.add(&sum(&messages)?.tanh()?)?.mean_sequences()?)
    }

    fn loss(&self, batch: &Batch) -> Result<Tensor> {
        let nodes = self.node.forward(&batch.input(0)?)?;
        let senders = batch.input(1)?.offset_into(&nodes)?;
        let receivers = batch.input(2)?.offset_into(&nodes)?;
        let ends = [nodes.index_select(0, &senders)?, nodes.index_select(0, &receivers)?];
        let sum = |messages: &Tensor| nodes.zeros_like()?.index_add(0, &receivers, messages);
        self.logits(&nodes, ends, sum)?.cross_entropy(&batch.target(0)?)
    }

    /// The same by products with matrices `[edges, nodes]` of zeros and ones.
    fn loss_by_products(&self, batch: &Batch) -> Result<Tensor> {
        let nodes = self.node.forward(&batch.input(0)?)?;
        let (count, starts) = (nodes.shape()[0], batch.inputs()[0].offsets().unwrap());
        let incidence = |field: &Field| {
            let graph = |edge: u32| field.offsets().unwrap().partition_point(|&at| at <= edge) - 1;
            let row = |(edge, id): (u32, &u32)| {
                let end = id + starts[graph(edge)];
                (0..count as u32).map(move |node| f32::from(node == end))
            };
            let values = Vec::from_iter((0..).zip(field.as_ids().unwrap()).flat_map(row));
            Tensor::new(values, [field.row_count(), count])
        };
        let (from, to) = (incidence(&batch.inputs()[1])?, incidence(&batch.inputs()[2])?);
        let sum = |messages: &Tensor| to.transpose(0, 1)?.matmul(messages);
        let logits = self.logits(&nodes, [from.matmul(&nodes)?, to.matmul(&nodes)?], sum)?;
        logits.cross_entropy(&batch.target(0)?)
    }
}

/// The first graph is the smallest, and has an edge. Some have none, and many nodes receive none.
fn graphs(count: usize) -> Result<Dataset> {
    let mut random = StdRng::seed_from_u64(2);
    let graph = |index: usize| {
        let (nodes, edges) = (2 + index % 5, (3 + 7 * index) % 12);
        let features =
            Vec::from_iter((0..nodes * FEATURES).map(|_| random.random_range(-1.0..1.0)));
        let mut ends = || {
            Field::id_sequence(Vec::from_iter(
                (0..edges).map(|_| random.random_range(0..nodes as u32)),
            ))
        };
        let inputs = [Field::float_sequence(features, &[FEATURES]).unwrap(), ends(), ends()];
        Example::from_fields(inputs, [Field::id((index % CLASSES) as u32)])
    };
    Ok(Dataset::from_examples((0..count).map(graph))?)
}

type LossOf<M> = fn(&M, &Batch) -> Result<Tensor>;

struct Summed<M>(LossOf<M>);

impl<M> Task<M> for Summed<M> {
    fn target_count(&self, batch: &Batch) -> Result<usize> {
        Ok(batch.len())
    }

    fn score(&self, model: &M, batch: &Batch) -> Result<Score> {
        self.0(model, batch).map(Score::new)
    }
}

fn trainer<'a, M: Module>(model: &'a M, loss: LossOf<M>, data: &Dataset) -> Trainer<'a, M> {
    let trainer = Trainer::with_task(model, Sgd::new(0.5).momentum(0.9), Summed(loss));
    trainer.batch_size(data.len().unwrap()).shuffle(false).progress(false)
}

fn whole_losses<M: Module>(model: &M, loss: LossOf<M>, data: &Dataset) -> Result<Vec<f32>> {
    Ok(trainer(model, loss, data).planned(false).fit(data, 3)?.losses().to_vec())
}

fn expect_the_same_in_parts<M: Module>(
    new: fn() -> M,
    loss: LossOf<M>,
    data: &Dataset,
) -> Result<()> {
    let whole = whole_losses(&new(), loss, data)?;
    for examples in [1, 2, 5] {
        let model = new();
        let history = trainer(&model, loss, data).micro_batch(examples).fit(data, 3)?;
        assert_close(history.losses(), &whole);
    }
    let model = new();
    let history = trainer(&model, loss, data).devices([Device::cpu(); 2]).fit(data, 3)?;
    assert_close(history.losses(), &whole);
    Ok(())
}

fn expect_the_same_in_a_budget<M: Module>(
    new: fn() -> M,
    loss: LossOf<M>,
    data: &Dataset,
) -> Result<()> {
    let whole = whole_losses(&new(), loss, data)?;
    with_room(160_000, || {
        assert!(matches!(whole_losses(&new(), loss, data), Err(Error::OutOfMemory(_))));
        let model = new();
        let mut trainer = trainer(&model, loss, data);
        let history = trainer.fit(data, 3)?;
        assert_close(history.losses(), &whole);
        assert_eq!(history.recoveries(), 0);
        let plan = trainer.current_plan().unwrap().measures().join("; ");
        assert!(plan.contains("each pass"), "{plan}");
        Ok(())
    })
}

fn classified(model: &impl Layer, batch: &Batch) -> Result<Tensor> {
    model.forward(&batch.input(0)?)?.cross_entropy(&batch.target(0)?)
}

#[test]
fn routed_experts_learn_as_masked_dense_ones_do() -> Result<()> {
    let data = rows_of_features(13)?;
    let dense: LossOf<Experts> =
        |model, batch| model.densely(&batch.input(0)?)?.cross_entropy(&batch.target(0)?);
    let expected = whole_losses(&Experts::new(0.0), dense, &data)?;
    assert_close(&whole_losses(&Experts::new(0.0), classified, &data)?, &expected);

    let model = Block::new(Experts::new(0.0)).recomputed().examples_at_a_time(4);
    assert_close(&whole_losses(&model, classified, &data)?, &expected);

    let model = Experts::new(0.0);
    let narrow =
        trainer(&model, classified, &data).precision(Precision::MixedBf16).fit(&data, 1)?;
    assert!((narrow.losses()[0] - expected[0]).abs() < 0.03 * expected[0]);
    Ok(())
}

#[test]
fn a_mixture_of_experts_has_the_whole_batch_losses_in_every_split() -> Result<()> {
    alone(&[], || {
        let new = || Experts::new(0.2);
        expect_the_same_in_parts(new, classified, &rows_of_features(13)?)?;
        expect_the_same_in_a_budget(new, classified, &rows_of_features(400)?)
    })
}

#[test]
fn idle_experts_may_be_skipped_and_the_others_added_up() -> Result<()> {
    let loss: LossOf<Experts> = |model, batch| {
        let x = batch.input(0)?;
        let zeros = Tensor::zeros([batch.len(), CLASSES], x.device())?;
        let (chosen, mut output) = (model.scores(&x)?.argmax(1)?, zeros.clone());
        for (id, expert) in (0u32..).zip(&model.experts) {
            let [rows] = chosen.eq(id)?.nonzero_tuple()?;
            if rows.element_count() > 0 {
                let answer = expert.forward(&x.index_select(0, &rows)?)?;
                output = output.add(&zeros.index_add(0, &rows, &answer)?)?;
            }
        }
        output.cross_entropy(&batch.target(0)?)
    };
    expect_the_same_in_parts(|| Experts::new(0.2), loss, &rows_of_features(7)?)
}

#[test]
fn messages_by_index_learn_as_those_by_incidence_matrices_do() -> Result<()> {
    let data = graphs(13)?;
    let expected = whole_losses(&GraphNetwork::new(0.0), GraphNetwork::loss_by_products, &data)?;
    assert_close(&whole_losses(&GraphNetwork::new(0.0), GraphNetwork::loss, &data)?, &expected);
    Ok(())
}

#[test]
fn a_graph_network_has_the_whole_batch_losses_in_every_split() -> Result<()> {
    alone(&[], || {
        let new = || GraphNetwork::new(0.2);
        expect_the_same_in_parts(new, GraphNetwork::loss, &graphs(13)?)?;
        expect_the_same_in_a_budget(new, GraphNetwork::loss, &graphs(120)?)
    })
}

#[test]
fn edges_that_are_not_offset_are_found_to_mix_the_graphs() -> Result<()> {
    let data = graphs(13)?;
    let loss: LossOf<GraphNetwork> = |model, batch| {
        model.node.forward(&batch.input(0)?)?.index_select(0, &batch.input(1)?)?.sum_all()
    };
    let fit = |examples| {
        trainer(&GraphNetwork::new(0.0), loss, &data).micro_batch(examples).fit(&data, 2)
    };
    assert_close(fit(4)?.losses(), fit(13)?.losses());
    Ok(())
}

#[test]
fn sums_by_label_mix_even_if_the_first_labels_all_differ() -> Result<()> {
    let (model, data) = (Dense::new(FEATURES, CLASSES), rows_of_features(4)?);
    let task = Loss(|model: &Dense, batch: &Batch| {
        // Reading a weight rules out a cut, so that the finding shows as a refusal.
        model.parameters()[0].tensor().to_vec()?;
        let labels = &[2, 0, 3, 1][batch.first_example()..][..batch.len()];
        let labels = Tensor::ids(labels, [batch.len()])?;
        let zeros = Tensor::full(0.0, [4, CLASSES], Device::cpu())?;
        zeros.index_add(0, &labels, &model.forward(&batch.input(0)?)?)?.tanh()?.sum_all()
    });
    let trainer = Trainer::with_task(&model, Sgd::new(0.1), task).batch_size(4).progress(false);
    assert_fails(trainer.micro_batch(1).fit(&data, 1), &["`index_add`", "mixes the examples"]);
    Ok(())
}
