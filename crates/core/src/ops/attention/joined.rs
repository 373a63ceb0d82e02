//! Attention whose operands lie side by side in one tensor, as one product gives them.

use tealight_kernels::ColumnRange;

use super::flash;
use super::setup::{AttentionOptions, NAME, Setup, sequences_of};
use crate::{Error, Result, Tensor};

impl Tensor {
    /// [`attention`](Self::attention) of a tensor whose last dimension holds the queries, then the
    /// keys, then the values. Flash attention reads them in place; otherwise they are copied.
    ///
    /// ```
    /// # use tealight_core::{AttentionOptions, Tensor};
    /// let joined = Tensor::new([1.0, 1.0, 2.0, 1.0, 1.0, 4.0], [1, 2, 3])?;
    /// assert_eq!(joined.self_attention(AttentionOptions::new(1))?.to_vec()?, [3.0, 3.0]);
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn self_attention(&self, options: AttentionOptions) -> Result<Self> {
        let (rows, row_len) = (sequences_of(NAME, self)?, last_size(self));
        let [heads, key_heads] = options.head_counts();
        let all_heads = heads.saturating_add(key_heads.saturating_mul(2));
        if heads == 0 || row_len == 0 || !row_len.is_multiple_of(all_heads) {
            let problem = format!(
                "cannot share {row_len} features equally among {heads} heads of queries and \
                 {key_heads} each of keys and values"
            );
            return Err(Error::shape(NAME, problem));
        }
        let head_width = row_len / all_heads;
        let setup = Setup::of_sequences([rows.clone(), rows], head_width, options)?;
        let range = |head| ColumnRange { matrix: 0, first_column: head * head_width, row_len };
        attend(setup, &[self], [0, heads, heads + key_heads].map(range), options)
    }

    /// [`attention`](Self::attention) of these queries, to a tensor whose last dimension holds the
    /// keys and then the values.
    pub fn cross_attention(
        &self,
        keys_and_values: &Self,
        options: AttentionOptions,
    ) -> Result<Self> {
        let rows = [sequences_of(NAME, self)?, sequences_of(NAME, keys_and_values)?];
        let (width, row_len) = (last_size(self), last_size(keys_and_values));
        let head_width = options.head_width(width)?;
        let setup = Setup::of_sequences(rows, head_width, options)?;
        let [_, key_heads] = options.head_counts();
        if row_len != 2 * key_heads * head_width {
            let problem = format!(
                "takes keys and values side by side, each with {key_heads} heads of {head_width}, \
                 but was given {:?}",
                keys_and_values.shape()
            );
            return Err(Error::shape(NAME, problem));
        }
        let range = |first_column| ColumnRange { matrix: 1, first_column, row_len };
        let queries = ColumnRange { matrix: 0, first_column: 0, row_len: width };
        attend(setup, &[self, keys_and_values], [queries, range(0), range(row_len / 2)], options)
    }
}

fn last_size(tensor: &Tensor) -> usize {
    tensor.shape().last().copied().unwrap_or(0)
}

fn attend(
    setup: Setup,
    operands: &[&Tensor],
    ranges: [ColumnRange; 3],
    options: AttentionOptions,
) -> Result<Tensor> {
    if flash::serves(&setup, operands)? {
        return flash::attend(setup, operands, ranges);
    }
    let [heads, key_heads] = options.head_counts();
    let part = |at: usize, heads: usize| {
        let (whole, columns) = (operands[ranges[at].matrix], heads * setup.head_width);
        match columns == ranges[at].row_len {
            true => Ok(whole.clone()),
            false => whole.narrow(whole.shape().len() - 1, ranges[at].first_column, columns),
        }
    };
    part(0, heads)?.attention(&part(1, key_heads)?, &part(2, key_heads)?, options)
}
