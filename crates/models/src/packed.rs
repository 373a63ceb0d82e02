//! Packed ids: sequences that are concatenated without padding.

use tealight_core::{Error, Result, Rows, Tensor};

/// The sequence boundaries of `ids`, or an error that names `model` if they are not packed.
pub(crate) fn sequences_of<'a>(model: &'static str, ids: &'a Tensor) -> Result<&'a Rows> {
    ids.rows().filter(|rows| rows.is_sequences() && ids.shape().len() == 1).ok_or_else(|| {
        let problem = format!(
            "takes packed ids [tokens] that know their sequences, but was given {:?}. Make them \
             with `Field::id_sequence`, or add `.with_rows(Rows::sequences(lengths)?)`",
            ids.shape()
        );
        Error::shape(model, problem)
    })
}

/// Packs sequences of ids into one tensor `[tokens]`.
pub(crate) fn pack(sequences: &[&[u32]]) -> Result<Tensor> {
    let rows = Rows::sequences(sequences.iter().map(|ids| ids.len()))?;
    Tensor::ids(sequences.concat(), [rows.row_count()])?.with_rows(rows)
}

/// Each token's position in its sequence.
pub(crate) fn positions(rows: &Rows) -> Result<Tensor> {
    positions_from(0, rows)
}

/// As [`positions`], where each sequence begins at `first`.
pub(crate) fn positions_from(first: u32, rows: &Rows) -> Result<Tensor> {
    let positions = Vec::from_iter(rows.lengths().flat_map(|length| first..first + length as u32));
    Tensor::ids(positions, [rows.row_count()])?.with_rows(rows.clone())
}

/// The two inputs of a `model` that has an encoder and a decoder.
pub(crate) fn encoder_decoder_inputs<'a>(
    model: &'static str,
    inputs: &'a [Tensor],
) -> Result<&'a [Tensor; 2]> {
    inputs.try_into().map_err(|_| {
        let count = inputs.len();
        let problem = format!(
            "takes the source and the decoder's input, but the examples have {count} inputs"
        );
        Error::shape(model, problem)
    })
}
