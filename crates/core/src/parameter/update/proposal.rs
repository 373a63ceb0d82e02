//! Updates that a user's code computes with tensor ops.
//!
//! That code may allocate and fail, so it runs before the commit point and only proposes values.
//! Each proposal waits in the same tier as the tensor that it replaces, so applying it needs no memory.

use std::iter::{once, zip};

use super::measure;
use crate::DType::F32;
use crate::MemoryKind::Scratch;
use crate::autograd::tensor::checked_rank;
use crate::context::scope::{Mode, Scope, ScopeSnapshot};
use crate::parameter::store::{Store, StoreLocation, runs_of};
use crate::parameter::{Gradient, ParameterExt};
use crate::{Device, Error, ErrorKind, Parameter, Phase, Result, Span, Tensor};

/// From the weights, the gradient and the state to the new weights. It replaces the state's tensors.
type Propose<'a> = dyn Fn(Tensor, Tensor, &mut [Tensor]) -> Result<Tensor> + 'a;

/// One parameter's update by a custom rule.
pub struct CustomUpdate<'a> {
    /// It must have a gradient.
    pub parameter: &'a Parameter,
    /// [Optimizer states](ParameterExt::new_optimizer_state_of) of any shape.
    pub moments: &'a [Parameter],
    /// The rule's name, for errors.
    pub name: &'a str,
    /// Which of the parameter's updates this is. It seeds the rule's noise.
    pub count: u64,
    /// The rule.
    pub propose: Box<Propose<'a>>,
}

/// New values for a parameter or for one of its states.
pub(super) struct Proposal<'a> {
    target: &'a Parameter,
    values: Store,
    /// The rows that `values` holds, unless that is all of them.
    rows: Option<Vec<u32>>,
}

/// Runs the rules, checks what they return, and allocates all that applying it needs.
pub(super) fn propose<'a>(
    updates: &[CustomUpdate<'a>],
    gradient_scale: f32,
) -> Result<Vec<Proposal<'a>>> {
    let (mut proposals, mut sums, mut makers) = (Vec::new(), Vec::new(), Vec::new());
    for update in updates {
        for (index, (proposal, sum)) in update.run(gradient_scale)?.into_iter().enumerate() {
            proposals.push(proposal);
            sums.push(sum);
            makers.push((update, index));
        }
    }
    let totals = measure(&[], &sums)?.totals;
    if let Some(((update, index), _)) = zip(makers, totals).find(|(_, sum)| !sum.is_finite()) {
        return Err(ErrorKind::NotFinite.error(format!(
            "{} gave NaN or infinity for {}, so no weight has changed. Look for a division by zero \
             in it, or lower the learning rate",
            update.name,
            update.describe(index)
        )));
    }
    // This comes last, because a proposal may share its memory with the old values.
    proposals.iter().try_for_each(|proposal| proposal.target.make_writable())?;
    Ok(proposals)
}

impl<'a> CustomUpdate<'a> {
    /// The proposals for the weights and then the states, each with the sum of its values.
    fn run(&self, gradient_scale: f32) -> Result<Vec<(Proposal<'a>, Tensor)>> {
        let identity = self.parameter.state().identity.clone();
        let (mode, device) =
            (Mode::Training(identity.key().with(self.count)), self.parameter.device());
        let scope = Scope { mode, device: Some(device), records: false, ..Scope::default() };
        ScopeSnapshot::start_of_pass(scope).replay(|| {
            let (_layer, _span) = (identity.enter(), Span::of(Phase::Update, Span::OPTIMIZER));
            let (gradient, rows) = self.gradient(device, gradient_scale)?;
            if gradient.element_count() == 0 {
                return Ok(Vec::new());
            }
            self.moments.iter().for_each(|moment| moment.colocate_with(self.parameter));
            let read = |source| read(source, rows.as_deref(), device);
            let mut state = self.moments.iter().map(read).collect::<Result<Vec<_>>>()?;
            let weights = (self.propose)(read(self.parameter)?, gradient, &mut state)?;

            let proposed =
                zip(once(self.parameter).chain(self.moments), once(weights).chain(state));
            let keep = |(index, (target, values)): (usize, (&'a Parameter, Tensor))| {
                let (found, expected) = (values.shape(), shape_of(target, rows.as_deref()));
                if found != expected {
                    let (name, what) = (self.name, self.describe(index));
                    let problem =
                        format!("{name} gave {found:?} for {what}, which is {expected:?}");
                    return Err(Error::shape("the optimizer", problem));
                }
                values.expect_floats("the optimizer")?;
                let values = values.to_dtype(F32)?;
                Ok((Proposal::new(target, &values, rows.clone())?, values.sum_all()?))
            };
            proposed.enumerate().map(keep).collect()
        })
    }

    /// The unscaled and clipped gradient. For a row-wise parameter it has only the rows of these ids.
    fn gradient(&self, device: Device, scale: f32) -> Result<(Tensor, Option<Vec<u32>>)> {
        let (shape, is_row_wise) = (self.parameter.shape(), self.parameter.is_row_wise());
        let (values, rows) = match self.parameter.state().gradient.get() {
            Some(Gradient::Rows { ids, values }) if is_row_wise => {
                (values.clone(), Some(ids.clone()))
            }
            Some(gradient) => (gradient.to_dense(shape, device)?, None),
            None => return Err(ErrorKind::Bug.error("an update has no gradient")),
        };
        if let Some(other) = self.moments.iter().find(|own| rows.is_some() && own.shape() != shape)
        {
            return Err(Error::shape(
                "the optimizer",
                format!(
                    "cannot update `{}` row-wise, because {} keeps state of {:?} for its {shape:?}. Turn \
                 `row_wise` off, or put it in a group with another algorithm",
                    self.parameter.name(),
                    self.name,
                    other.shape()
                ),
            ));
        }
        let gradient = Tensor::constant(values);
        Ok((if scale == 1.0 { gradient } else { gradient.scale(scale)? }, rows))
    }

    /// Names the weights, which have index 0, or a state.
    fn describe(&self, index: usize) -> String {
        match index.checked_sub(1) {
            None => format!("`{}`", self.parameter.name()),
            Some(state) => format!("state {state} of `{}`", self.parameter.name()),
        }
    }
}

fn shape_of(parameter: &Parameter, rows: Option<&[u32]>) -> Vec<usize> {
    rows.map_or_else(|| parameter.shape().to_vec(), |ids| parameter.shape_of_rows(ids.len()))
}

/// The values on `device`. Unlike an op's read, it leaves no copy there and prefetches nothing.
fn read(source: &Parameter, rows: Option<&[u32]>, device: Device) -> Result<Tensor> {
    checked_rank("the optimizer", source.shape())?;
    let values =
        source.with_store(&mut source.state(), |store| match (rows, store.on(device)) {
            (None, _) => store.fetch(0, source.shape(), device, Scratch),
            (Some(ids), Some(table)) => table.gather(Scratch, F32, ids),
            (Some(ids), None) => store.gather(ids, source.row_len())?.to_device(Scratch, device),
        })?;
    Ok(Tensor::constant(values.reshaped(&shape_of(source, rows))))
}

impl<'a> Proposal<'a> {
    fn new(target: &'a Parameter, values: &Tensor, rows: Option<Vec<u32>>) -> Result<Self> {
        let (values, location) = (values.load()?, target.state().storage.placement.location());
        let values = match location {
            StoreLocation::Disk if rows.is_none() => Store::of(&values, location, Scratch)?,
            _ => Store::Memory(
                values.to_device(Scratch, location.device().unwrap_or(Device::cpu()))?,
            ),
        };
        Ok(Self { target, values, rows })
    }

    pub fn apply(self) -> Result<()> {
        let mut state = self.target.state();
        let store = state.storage.store_mut().expect("made writable before the commit point");
        match (self.values, self.rows) {
            (Store::Memory(values), Some(ids)) => {
                let runs = runs_of(&ids, self.target.row_len());
                store.write_runs(&runs, values.view(), values.device())
            }
            // Copied, because a CUDA graph holds the address of the weights.
            (Store::Memory(values), None) => store.write(0, values.view(), values.device()),
            (on_disk, _) => {
                *store = on_disk;
                Ok(())
            }
        }
    }
}
