//! An op whose two passes are written with tensor ops.

use std::fmt;
use std::iter::zip;
use std::sync::Arc;

use super::expect_inputs;
use crate::MemoryKind::Scratch;
use crate::autograd::cut;
use crate::autograd::mixing::{Origin, Provenance, Source, reading_examples};
use crate::autograd::tape::{Op, Saved};
use crate::context::dry_run;
use crate::context::scope::{Scope, ScopeSnapshot};
use crate::memory::array::Array;
use crate::{DryRun, Error, Pass, Result, Span, Tensor};

type Forward = dyn Fn(&[Tensor]) -> Result<Tensor> + Send + Sync;
type Backward = dyn Fn(&[Tensor], &Tensor) -> Result<Vec<Option<Tensor>>> + Send + Sync;

/// An op with a backward pass of your own, both passes written with tensor ops.
///
/// ```
/// # use tealight_core::{CustomOp, Tensor};
/// let reverse = CustomOp::new("reverse", |x| Ok(x[0].clone()), |_, gradient| Ok(vec![gradient.neg()?]));
///
/// let x = Tensor::new([1.0, 2.0], [2])?.tracked()?;
/// reverse.apply(&[&x])?.sum_all()?.backward()?;
/// assert_eq!(x.gradient().unwrap().to_vec()?, [-1.0, -1.0]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct CustomOp {
    name: &'static str,
    forward: Arc<Forward>,
    backward: Arc<Backward>,
    saves_inputs: bool,
    saves_output: bool,
}

impl CustomOp {
    /// `forward` takes the inputs. `backward` takes the saved tensors and the output's gradient, and
    /// returns a gradient for each input, of that input's shape. Return `Option`s if an input has
    /// none, as ids do.
    ///
    /// Neither may have side effects. `backward` runs with the layer, precision, step and random
    /// numbers that `forward` began with, and nothing in it is recorded.
    pub fn new<G: Into<Option<Tensor>>>(
        name: &'static str,
        forward: impl Fn(&[Tensor]) -> Result<Tensor> + Send + Sync + 'static,
        backward: impl Fn(&[Tensor], &Tensor) -> Result<Vec<G>> + Send + Sync + 'static,
    ) -> Self {
        let backward = Arc::new(move |saved: &[Tensor], gradient: &Tensor| {
            Ok(backward(saved, gradient)?.into_iter().map(Into::into).collect())
        });
        Self { name, forward: Arc::new(forward), backward, saves_inputs: true, saves_output: false }
    }

    /// Whether the saved tensors start with the inputs. Without them the op keeps less memory.
    /// Default: `true`.
    pub fn save_inputs(self, saves_inputs: bool) -> Self {
        Self { saves_inputs, ..self }
    }

    /// Whether the saved tensors end with the output. Default: `false`.
    pub fn save_output(self, saves_output: bool) -> Self {
        Self { saves_output, ..self }
    }

    /// Runs the op. Every tensor that needs a gradient must be among `inputs`.
    pub fn apply(&self, inputs: &[&Tensor]) -> Result<Tensor> {
        expect_inputs(self.name, inputs)?;
        let _span = Span::forward(self.name);
        let (op, start) = (Op::new(self.name, inputs.iter().copied())?, ScopeSnapshot::now());
        let detached: Vec<_> = inputs.iter().map(|input| input.detach()).collect::<Result<_>>()?;
        let (output, has_read_examples) =
            reading_examples(|| cut::uncounted(|| (self.forward)(&detached)));
        let output = output?;
        // The inputs are detached, so only a captured tensor can have put the output on the tape.
        if Scope::read(|scope| scope.records) && output.edge()?.is_some() {
            let problem = "uses a parameter or a tensor that needs a gradient, and that is not \
                           among its inputs. Pass it to `apply`, or detach it";
            return Err(Error::shape(self.name, problem));
        }
        let output = output.detach()?;
        let mixing = match Scope::is_traced() {
            true => {
                cut::uncounted(|| self.find_mixing(&detached, &output, has_read_examples, &start))?
            }
            false => None,
        };
        drop(detached);

        let kept = self.saved(inputs.iter().copied(), &output).filter(|_| op.is_recorded());
        let saved: Vec<(Saved, _)> =
            kept.map(|own| Ok((own.save()?, own.rows().cloned()))).collect::<Result<_>>()?;
        let shapes = Vec::from_iter(inputs.iter().map(|input| input.shape().to_vec()));
        let (own, rows) = (self.clone(), output.rows().cloned());
        let recorded = op.finish(output.load()?, move |incoming, gradients| {
            let found = start.replay(|| {
                let _plain = Scope::change(|scope| (scope.records, scope.tracer) = (false, None));
                let load = |(saved, rows): (Saved, _)| {
                    Ok(Tensor::constant(saved.load()?).with_rows_unchecked(rows))
                };
                let saved: Vec<_> = saved.into_iter().map(load).collect::<Result<_>>()?;
                let found =
                    (own.backward)(&saved, &Tensor::constant(incoming).with_rows_unchecked(rows))?;
                own.check_gradients(&found, shapes.iter().map(Vec::as_slice))?;
                let wanted = (0..found.len()).filter(|&index| gradients.wants(index));
                let load = |index: usize| match &found[index] {
                    Some(gradient) => Ok((index, gradient.floats(own.name)?)),
                    None => Err(own.missing_gradient(index)),
                };
                wanted.map(load).collect::<Result<Vec<_>>>()
            })?;
            found.into_iter().try_for_each(|(index, gradient)| gradients.add(index, gradient))
        })?;
        let recorded = recorded.with_metadata_of(&output);
        let Some(effect) = mixing else { return Ok(recorded) };
        let origin = Origin::here(self.name);
        let mixed = Source::Mixed(origin.mixing(effect));
        Ok(recorded.traced(|| Provenance::new(mixed, output.shape(), origin)))
    }

    fn saved<'a>(
        &self,
        inputs: impl Iterator<Item = &'a Tensor>,
        output: &'a Tensor,
    ) -> impl Iterator<Item = &'a Tensor> {
        inputs.filter(|_| self.saves_inputs).chain(self.saves_output.then_some(output))
    }

    /// How the op mixes examples, where the provenance of `output` does not show it.
    fn find_mixing(
        &self,
        inputs: &[Tensor],
        output: &Tensor,
        has_read_examples: bool,
        start: &ScopeSnapshot,
    ) -> Result<Option<&'static str>> {
        const UNTRACED: &str = "computes with a batch's examples where they cannot be traced";
        let of_output = output.provenance(self.name);
        if matches!(of_output.source, Source::Mixed(_)) || output.element_count() == 0 {
            return Ok(None);
        }
        let has_examples = |own: &Tensor| own.provenance(self.name).source.is_of_examples();
        if has_read_examples || (inputs.iter().any(has_examples) && !has_examples(output)) {
            return Ok(Some(UNTRACED));
        }
        if !Pass::is_training() || !output.dtype().is_float() {
            return Ok(None);
        }

        // The real backward pass comes too late, so it is traced now, without memory or arithmetic.
        let _dry_run = (!dry_run::is_running()).then(DryRun::begin);
        start.clone().replay(|| {
            let _unrecorded = Scope::change(|scope| scope.records = false);
            let incoming = Array::new(output.device(), Scratch, output.dtype(), output.shape())?;
            let incoming = Tensor::constant(incoming)
                .with_rows_unchecked(output.rows().cloned())
                .with_source(of_output.source_of_gradient());
            let saved = Vec::from_iter(self.saved(inputs.iter(), output).cloned());
            let found = match reading_examples(|| (self.backward)(&saved, &incoming)) {
                (Err(error @ Error::Shape { .. }), _) => return Err(error),
                (Ok(found), false) => found,
                // It may have failed on a dry run's zeros.
                _ => return Ok(Some(UNTRACED)),
            };
            self.check_gradients(&found, inputs.iter().map(Tensor::shape))?;
            let is_exact = |(input, gradient): (&Tensor, &Option<Tensor>)| {
                let gradient = gradient.as_ref().filter(|_| input.dtype().is_float());
                gradient.is_none_or(|gradient| {
                    input.provenance(self.name).splits_exactly_with(gradient.provenance(self.name))
                })
            };
            let effect = "mixes the examples of a batch in its backward pass";
            Ok((!zip(inputs, &found).all(is_exact)).then_some(effect))
        })
    }

    fn check_gradients<'a>(
        &self,
        gradients: &[Option<Tensor>],
        shapes: impl ExactSizeIterator<Item = &'a [usize]>,
    ) -> Result<()> {
        if gradients.len() != shapes.len() {
            let (found, expected) = (gradients.len(), shapes.len());
            let problem =
                format!("gave {found} gradients for {expected} inputs. Give one for each");
            return Err(Error::shape(self.name, problem));
        }
        for (index, (gradient, shape)) in zip(gradients, shapes).enumerate() {
            if let Some(found) = gradient.as_ref().map(Tensor::shape).filter(|&own| own != shape) {
                let problem =
                    format!("gave a gradient of {found:?} for input {index}, which is {shape:?}");
                return Err(Error::shape(self.name, problem));
            }
        }
        Ok(())
    }

    fn missing_gradient(&self, input: usize) -> Error {
        let problem =
            format!("gave no gradient for input {input}, which needs one. Give one, or detach it");
        Error::shape(self.name, problem)
    }
}

impl fmt::Debug for CustomOp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "CustomOp({})", self.name)
    }
}
