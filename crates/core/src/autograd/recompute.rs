//! Activation checkpointing, and running a block on groups of examples. Both need a forward pass
//! without side effects, and random numbers that can be replayed.

use std::ops::Range;
use std::sync::Arc;

use crate::MemoryKind::Activations;
use crate::autograd::tape::{self, Op, Saved};
use crate::context::dry_run;
use crate::context::scope::{Observing, Scope, ScopeSnapshot};
use crate::context::threads::is_forked;
use crate::memory::array::Array;
use crate::memory::dry_run_activation_bytes;
use crate::ops::Head;
use crate::parameter::store::{PendingDownload, Store, StoreLocation};
use crate::{Device, Error, Parameter, Result, Rows, Tensor, Tier};

/// A computation that the library may call when and as often as it likes.
pub type Forward = Arc<dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync>;

/// An input that is saved for recomputation.
enum SavedInput {
    Saved(Saved),
    /// With its shape and its device.
    Offloaded(Store, Vec<usize>, Device),
}

/// A copy that has begun, and where it goes.
type Offload = (PendingDownload, StoreLocation);

impl SavedInput {
    /// Starts offloading an input, if `tier` asks for it. The copy overlaps with the forward pass.
    fn start_offload(input: &Tensor, tier: Tier) -> Result<Option<Offload>> {
        let location = tier.location(input.device());
        let stays = location == StoreLocation::Memory(input.device())
            || !input.dtype().is_float()
            || input.as_parameter().is_some()
            || input.is_recomputable();
        Ok(if stays {
            None
        } else {
            Some((PendingDownload::begin(input.load()?, location)?, location))
        })
    }

    fn new(input: &Tensor, offload: Option<Offload>) -> Result<Self> {
        let Some((download, location)) = offload else { return input.save().map(Self::Saved) };
        let mut store = Store::new(location, Activations, input.dtype(), input.shape())?;
        download.finish(&mut store, 0)?;
        Ok(Self::Offloaded(store, input.shape().into(), input.device()))
    }

    fn into_array(self) -> Result<Array> {
        match self {
            Self::Saved(saved) => saved.load(),
            Self::Offloaded(store, shape, device) => store.fetch(0, &shape, device, Activations),
        }
    }
}

/// Runs `forward` and saves only its inputs, in the tier that `input_tier` gives for their device.
/// The backward pass runs `forward` again.
pub fn recompute(
    inputs: &[Tensor],
    parameters: &[Parameter],
    input_tier: impl Fn(Device) -> Tier,
    forward: Forward,
) -> Result<Vec<Tensor>> {
    if !Scope::read(|scope| scope.records) {
        return forward(inputs);
    }
    let op = Op::new("recompute", inputs)?.always_recorded();
    let offload = |input: &Tensor| SavedInput::start_offload(input, input_tier(input.device()));
    let offloads: Vec<_> = inputs.iter().map(offload).collect::<Result<_>>()?;
    let start = ScopeSnapshot::now();
    let (outputs, heads) = {
        let _unrecorded = Scope::change(|scope| scope.records = false);
        remove_heads(forward(inputs)?)
    };

    let save = |(input, offload)| Ok((SavedInput::new(input, offload)?, input.rows().cloned()));
    let saved: Vec<_> = inputs.iter().zip(offloads).map(save).collect::<Result<_>>()?;
    let parameters = parameters.iter().chain(inputs.iter().filter_map(Tensor::as_parameter));
    let parameters: Vec<_> = parameters.map(Saved::parameter).collect();
    let values = outputs.iter().map(Tensor::load).collect::<Result<_>>()?;
    let recorded = op.finish_all(values, move |incoming, gradients| {
        parameters.iter().try_for_each(Saved::expect_unchanged)?;
        let mut inputs = Vec::new();
        for (index, (saved, rows)) in saved.into_iter().enumerate() {
            // The gradient goes straight to the parameter, so that a sparse gradient stays sparse.
            if let SavedInput::Saved(Saved::Parameter(parameter, _)) = &saved {
                inputs.push(parameter.tensor().with_rows_unchecked(rows));
                continue;
            }
            let input = Tensor::constant(saved.into_array()?).with_rows_unchecked(rows);
            inputs.push(if gradients.wants(index) { input.tracked()? } else { input });
        }
        start.replay(|| {
            let _repeated = Scope::change(|scope| {
                (scope.tracer, scope.observing) = (None, scope.observing.max(Observing::Repeated));
            });
            let (outputs, _) = remove_heads(forward(&inputs)?);
            let roots = outputs.into_iter().zip(incoming);
            let roots = roots.filter_map(|(output, gradient)| Some((output, gradient?)));
            tape::backward(roots.collect(), &mut |_| Ok(()))
        })?;
        for (index, input) in inputs.into_iter().enumerate() {
            let gradient = input.gradient().map(|gradient| gradient.load()).transpose()?;
            drop(input);
            gradient.map_or(Ok(()), |gradient| gradients.add(index, gradient))?;
        }
        Ok(())
    })?;
    let restore = |(recorded, output): (Tensor, &Tensor)| recorded.with_metadata_of(output);
    restore_heads(recorded.into_iter().zip(&outputs).map(restore).collect(), heads)
}

/// Runs a block. A dry run notes what recomputing it would save and cost.
pub fn observe_block(call: impl FnOnce() -> Result<Vec<Tensor>>) -> Result<Vec<Tensor>> {
    let call = || {
        let outputs = call().map_err(|error| match error {
            // A thread without the context does not know which layer started it.
            Error::Thread { layer, problem } if !layer.is_layer() => Error::thread(problem),
            other => other,
        })?;
        outputs.iter().try_for_each(|output| output.creator.expect_usable()).map(|()| outputs)
    };
    if !dry_run::is_running() {
        return call();
    }
    // While other threads run, the block accounts only for this thread's share.
    let is_forked = is_forked();
    let totals = || match is_forked {
        true => dry_run::own_totals(),
        false => (dry_run_activation_bytes() as isize, dry_run::flop()),
    };
    let (bytes_before, flop_before) = totals();
    dry_run::note_block(call, |outputs| {
        let ((bytes, flop), output_bytes) = (totals(), outputs.iter().map(Tensor::stored_bytes));
        let grown_bytes = bytes.saturating_sub(bytes_before).max(0) as usize;
        (grown_bytes.saturating_sub(output_bytes.sum()), flop - flop_before)
    })
}

/// Runs `forward` on `examples` examples at a time, and concatenates the results.
///
/// An input without [`Rows`] is passed whole each time.
pub fn in_groups(
    examples: usize,
    inputs: &[Tensor],
    forward: impl Fn(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    const NAME: &str = "feeding a few examples at a time";
    if examples == 0 {
        return Err(Error::setting("the number of examples at a time", 0, "at least 1"));
    }
    let counts: Vec<usize> =
        inputs.iter().filter_map(Tensor::rows).map(|rows| rows.example_count()).collect();
    let &count = counts.first().ok_or_else(|| Error::missing_rows(NAME))?;
    if counts.iter().any(|&other| other != count) {
        let problem = format!("was given inputs with {counts:?} examples; they must agree");
        return Err(Error::shape(NAME, problem));
    }
    if count <= examples {
        return forward(inputs);
    }

    let start = ScopeSnapshot::now();
    let (mut groups, mut heads, mut end) = (Vec::new(), Vec::new(), start.clone());
    for first in (0..count).step_by(examples) {
        // Every group draws the random numbers that the whole batch would.
        let group = || run_on_examples(first..count.min(first + examples), inputs, &forward);
        let outputs;
        (outputs, end) = start.clone().replay(|| (group(), ScopeSnapshot::now()));
        let (outputs, own_heads) = remove_heads(outputs?);
        heads = own_heads;
        outputs.iter().try_for_each(|output| output.expect_rows(NAME).map(drop))?;
        groups.push(outputs);
    }
    start.skip_to(&end)?;
    let join = |index: usize| {
        Tensor::concatenate(&Vec::from_iter(groups.iter().map(|outputs| &outputs[index])), 0)
    };
    restore_heads((0..heads.len()).map(join).collect::<Result<_>>()?, heads)
}

/// Runs `forward` on some of the examples in `inputs`, counted from their first.
pub(crate) fn run_on_examples(
    examples: Range<usize>,
    inputs: &[Tensor],
    forward: impl Fn(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    let part = |input: &Tensor| match input.rows() {
        Some(rows) => Ok(input
            .slice(0, rows.offset(examples.start)..rows.offset(examples.end))?
            .with_rows_unchecked(Some(rows.slice(examples.clone())?))),
        None => Ok(input.clone()),
    };
    let parts: Vec<_> = inputs.iter().map(part).collect::<Result<_>>()?;
    let first = parts.iter().find_map(Tensor::rows).map_or(0, Rows::first_example);
    let _group = Scope::change(|scope| scope.examples = Some(first..first + examples.len()));
    forward(&parts)
}

/// Replaces lazy logits with their head's input, so that the logits are never computed.
pub(crate) fn remove_heads(outputs: Vec<Tensor>) -> (Vec<Tensor>, Vec<Option<Head>>) {
    let split = |output: Tensor| match output.as_logits() {
        Some(logits) if logits.head.is_made_of_parameters() => {
            (logits.input.clone(), Some(logits.head.clone()))
        }
        _ => (output, None),
    };
    outputs.into_iter().map(split).unzip()
}

pub(crate) fn restore_heads(outputs: Vec<Tensor>, heads: Vec<Option<Head>>) -> Result<Vec<Tensor>> {
    let join = |(output, head): (Tensor, Option<Head>)| match head {
        Some(head) => head.recording_as_now().apply(&output),
        None => Ok(output),
    };
    outputs.into_iter().zip(heads).map(join).collect()
}
