//! A whole recurrent layer as one op: the input's product for all steps at once, then one product
//! with pre-packed weights and one fused kernel for each step.

mod backward;
mod forward;
mod relay;
mod schedule;

use tealight_kernels::{Matrix, Pack, Product, View, ViewMut};

use self::forward::History;
use self::schedule::Schedule;
use super::op_device;
use crate::MemoryKind::{Activations, Scratch};
use crate::autograd::mixing::Provenance;
use crate::autograd::tape::{Op, Saved};
use crate::context::scope::Scope;
use crate::memory::array::Array;
use crate::{DType, Error, Result, Rows, Span, Tensor};

const NAME: &str = "a recurrent layer";
const OP: &str = "recurrence";

/// The op's inputs, by their position on the tape.
const INPUT: usize = 0;
const INPUT_WEIGHT: usize = 1;
const HIDDEN_WEIGHT: usize = 2;
const INPUT_BIAS: usize = 3;
const HIDDEN_BIAS: usize = 4;
const INITIAL_HIDDEN: usize = 5;
const INITIAL_CELL: usize = 6;

/// The kind of a recurrent layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    /// Its state is a hidden state and a cell state.
    Lstm,
    /// Its state is a hidden state.
    Gru,
}

impl Cell {
    /// How many blocks of `width` rows each weight has.
    pub fn gates(self) -> usize {
        match self {
            Self::Lstm => 4,
            Self::Gru => 3,
        }
    }

    fn states(self) -> usize {
        match self {
            Self::Lstm => 2,
            Self::Gru => 1,
        }
    }
}

/// One run of a recurrent layer over packed sequences.
pub struct Recurrence<'a> {
    /// LSTM or GRU.
    pub cell: Cell,
    /// PyTorch's `weight_ih`, `weight_hh`, `bias_ih` and `bias_hh`.
    pub weights: [Tensor; 4],
    /// The parts of the state before the first step, each `[examples, width]`; none for zeros.
    pub initial: &'a [&'a Tensor],
    /// Whether each sequence is read from its end.
    pub is_reversed: bool,
    /// Whether to return the hidden state at every position.
    pub wants_sequence: bool,
    /// Whether to return the state after each sequence's last step.
    pub wants_state: bool,
}

/// The outputs that a [`Recurrence`] asked for.
pub struct RecurrentOutput {
    /// `[tokens, width]`.
    pub sequence: Option<Tensor>,
    /// The parts of the final state, each `[examples, width]`.
    pub state: Vec<Tensor>,
}

/// The input in step order.
enum OrderedInput {
    Floats(Array),
    OneHot(Vec<u32>),
}

/// All that the backward pass needs.
struct SavedRecurrence {
    cell: Cell,
    schedule: Schedule,
    ordered: OrderedInput,
    input_weight: Saved,
    hidden_weight: Saved,
    history: History,
}

impl Recurrence<'_> {
    /// Runs over floats `[tokens, inputs]`, or over ids `[tokens]` that stand for one-hot rows.
    pub fn run(&self, input: &Tensor) -> Result<RecurrentOutput> {
        let _span = Span::forward(OP);
        let (rows, inputs) = self.check(input)?;
        let device = op_device(&[&self.weights[0]]);
        let dtype = Scope::current().precision.dtype();
        let is_one_hot = !input.dtype().is_float();
        let mut operands =
            vec![if is_one_hot { input.clone() } else { input.operand(NAME, device, dtype)? }];
        let dtypes = [dtype, dtype, DType::F32, DType::F32, dtype, DType::F32];
        for (tensor, dtype) in self.weights.iter().chain(self.initial.iter().copied()).zip(dtypes) {
            operands.push(tensor.operand(NAME, device, dtype)?);
        }

        let schedule = Schedule::new(rows, device, self.is_reversed, !self.initial.is_empty());
        let ordered = if is_one_hot {
            let ids = input.read_ids_below((NAME, "id"), inputs, None)?;
            let id_of = |&token: &u32| ids[token as usize];
            OrderedInput::OneHot(schedule.token_of_slot.iter().map(id_of).collect())
        } else {
            let values = operands[INPUT].load()?;
            OrderedInput::Floats(values.gather(Activations, dtype, &schedule.token_of_slot)?)
        };
        let history = History::unroll(self.cell, &schedule, &ordered, &operands, dtype)?;

        let mut outputs = Vec::new();
        if self.wants_sequence {
            outputs.push(history.hidden.gather(Activations, dtype, &schedule.state_of_token())?);
        }
        if self.wants_state {
            for part in [&history.hidden, &history.memory].into_iter().take(self.cell.states()) {
                outputs.push(part.gather(Activations, part.dtype(), &schedule.final_state)?);
            }
        }
        let (input_weight, hidden_weight) =
            (operands[INPUT_WEIGHT].save()?, operands[HIDDEN_WEIGHT].save()?);
        let saved = SavedRecurrence {
            cell: self.cell,
            schedule,
            ordered,
            input_weight,
            hidden_weight,
            history,
        };
        let wants_sequence = self.wants_sequence;
        let outputs = Op::new(OP, &operands)?.finish_all(outputs, move |incoming, gradients| {
            let mut incoming = incoming.into_iter();
            let sequence = wants_sequence.then(|| incoming.next().flatten()).flatten();
            let state = [incoming.next().flatten(), incoming.next().flatten()];
            saved.backward(sequence, state, gradients)
        })?;

        let of_sequences = || {
            let states =
                self.initial.iter().map(|part| part.provenance(OP).by_sequence(&rows.pooled()));
            let as_whole =
                |own: &Tensor| own.provenance(OP).reshaped(&[own.element_count()]).reduced(0);
            let weights = self.weights.iter().map(as_whole);
            states.chain(weights).fold(input.provenance(OP).by_sequence(rows), Provenance::merged)
        };
        let over = |output: Tensor, rows: Rows| {
            let shape = output.shape().to_vec();
            output
                .traced(|| of_sequences().over_rows(&rows, &shape))
                .with_rows_unchecked(Some(rows))
        };
        let mut outputs = outputs.into_iter();
        let sequence = wants_sequence.then(|| outputs.next()).flatten();
        Ok(RecurrentOutput {
            sequence: sequence.map(|sequence| over(sequence, rows.clone())),
            state: outputs.map(|part| over(part, rows.pooled())).collect(),
        })
    }

    /// Returns the input's rows and the layer's number of inputs.
    fn check<'a>(&self, input: &'a Tensor) -> Result<(&'a Rows, usize)> {
        let shapes = self.weights.each_ref().map(Tensor::shape);
        let (inputs, width) = match shapes {
            [&[a, inputs @ (1..)], &[b, width @ (1..)], &[c], &[d]]
                if [a, b, c, d] == [self.cell.gates() * width; 4] =>
            {
                (inputs, width)
            }
            _ => {
                let problem = format!("cannot have weights of {shapes:?}. No size may be 0");
                return Err(Error::shape(NAME, problem));
            }
        };
        if input.shape().len() != 1 + usize::from(input.dtype().is_float()) {
            let problem =
                format!("takes floats [tokens, {inputs}] or ids [tokens], but was given {input:?}");
            return Err(Error::shape(NAME, problem));
        }
        if input.dtype().is_float() {
            input.load()?.expect_width(NAME, inputs)?;
        }
        let rows = input.expect_rows(NAME)?;
        let expected = [rows.example_count(), width];
        let is_whole = self.initial.is_empty() || self.initial.len() == self.cell.states();
        if !is_whole || self.initial.iter().any(|part| part.shape() != expected) {
            let problem =
                format!("takes an initial state of {expected:?}, but was given {:?}", self.initial);
            return Err(Error::shape(NAME, problem));
        }
        Ok((rows, inputs))
    }
}

/// The right-hand side of every step's product, packed once if there are enough steps.
struct StepWeights {
    weight: Array,
    is_transposed: bool,
    packed: Option<Array>,
}

impl StepWeights {
    /// With fewer products than this, packing costs as much as it saves.
    const MIN_STEPS_TO_PACK: usize = 3;

    fn new(weight: Array, is_transposed: bool, steps: usize) -> Result<Self> {
        let mut weights = Self { weight, is_transposed, packed: None };
        let (matrix, backend) = (weights.matrix(), weights.weight.backend());
        if let Some(len) = backend
            .packed_len(matrix.rows, matrix.columns)
            .filter(|_| steps >= Self::MIN_STEPS_TO_PACK)
        {
            let mut packed = weights.weight.new_empty(Scratch, DType::F32, &[len])?;
            backend.pack(Pack { matrix, out: packed.view_mut() })?;
            weights.packed = Some(packed);
        }
        Ok(weights)
    }

    fn matrix(&self) -> Matrix<'_> {
        if self.is_transposed { self.weight.matrix().transpose() } else { self.weight.matrix() }
    }

    /// `upcoming` is what the next step's kernel reads or writes.
    fn multiply(
        &self,
        left: Matrix<'_>,
        out: ViewMut<'_>,
        accumulate: bool,
        upcoming: [Option<View<'_>>; 3],
    ) -> Result<()> {
        let packed_right = self.packed.as_ref().map(Array::view);
        let product = Product::new(left, self.matrix(), out);
        let product = Product { packed_right, accumulate, upcoming, ..product };
        Ok(self.weight.backend().product(product)?)
    }
}
