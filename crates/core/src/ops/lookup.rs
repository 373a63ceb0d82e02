//! Picking rows by id, in place of a product with a one-hot matrix.

use super::begin_op;
use crate::MemoryKind::Activations;
use crate::autograd::tensor::checked_rank;
use crate::context::dry_run;
use crate::context::scope::Scope;
use crate::memory::array::element_count;
use crate::parameter::RowGroups;
use crate::{DType, Error, Result, Tensor};

impl Tensor {
    /// The rows of this table `[vocabulary, ..]` that `ids` name, in the pass's precision.
    ///
    /// The lookup runs on the table's device. A parameter's gradient holds only those rows.
    pub fn look_up(&self, ids: &Self) -> Result<Self> {
        self.pick("look_up", ids, Scope::current().precision.dtype())
    }

    /// The rows at these indices of the first dimension, in this tensor's type.
    pub fn select_rows(&self, indices: &Self) -> Result<Self> {
        self.pick("select_rows", indices, self.dtype())
    }

    pub(super) fn pick(&self, name: &'static str, ids: &Self, dtype: DType) -> Result<Self> {
        let Some((&count, row_shape)) =
            self.shape().split_first().filter(|(_, row)| !row.contains(&0))
        else {
            return Err(Error::shape(name, format!("finds no rows to pick in {:?}", self.shape())));
        };
        let shape = [ids.shape(), row_shape].concat();
        let mut indices = ids.read_ids_below((name, "id"), count, None)?;
        let (_span, op, _) = begin_op(name, [self])?;
        if let Some(table) = self.as_parameter().filter(|_| dry_run::is_running()) {
            table.state().usage.make_ids_worst_case(&mut indices, count);
        }
        let output = match self.as_parameter() {
            Some(table) => table.gather(&indices, dtype)?,
            None => self.load()?.gather(Activations, dtype, &indices)?,
        };
        let output = output.reshaped(checked_rank(name, &shape)?);
        let provenance = Scope::is_traced().then(|| {
            let picked =
                self.provenance(name).selected(0, indices.len(), |at| indices[at] as usize);
            let ids = ids.provenance(name).reshaped(&[indices.len(), 1]);
            picked.reshaped(&[indices.len(), element_count(row_shape)]).merged(ids)
        });
        let output = op.finish(output, move |incoming, gradients| {
            gradients.add_rows(0, &RowGroups::new(&indices), &incoming)
        })?;
        let output = output.with_rows_unchecked(ids.rows().cloned()).with_probabilities_of(self);
        Ok(provenance.into_iter().fold(output, |output, own| output.with_source(own.source)))
    }
}
