//! Text that a vocabulary mostly lacks.

/// What is wrong if more than half of `all` the `units`, such as "words", are unknown. A model
/// would be scored on the unknown mark, or answer something that it has not read.
pub(crate) fn check_known(unknown: u64, all: u64, units: &str) -> Result<(), String> {
    if unknown <= all / 2 {
        return Ok(());
    }
    Err(format!(
        "{unknown} of its {all} {units} are not in the model's vocabulary. \
         Give text like that which the vocabulary was learnt from, or train a new model on this"
    ))
}
