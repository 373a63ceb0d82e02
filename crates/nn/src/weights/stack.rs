//! Parameters that are saved as one tensor, as PyTorch saves attention's three projections.

use tealight_core::Parameter;

/// A saved tensor, and the parameters that are concatenated along its first dimension.
pub struct Stack<'a> {
    pub(super) name: &'a str,
    pub(super) parts: Vec<&'a Parameter>,
}

/// Splits `name[index]` into the name and the index.
pub(super) fn split_index(name: &str) -> Option<(&str, usize)> {
    let (name, index) = name.strip_suffix(']')?.rsplit_once('[')?;
    Some((name, index.parse().ok()?))
}

impl<'a> Stack<'a> {
    /// Groups `name[0]`, `name[1]` and so on, of one shape, under `name`. Others stay single.
    pub(super) fn all(parameters: &'a [(String, Parameter)]) -> Vec<Self> {
        let mut stacks: Vec<Self> = Vec::new();
        for (name, parameter) in parameters {
            let indexed = split_index(name).filter(|_| !parameter.shape().is_empty());
            let is_next_in = |stack: &&mut Self| {
                indexed == Some((stack.name, stack.parts.len()))
                    && stack.parts[0].shape() == parameter.shape()
            };
            match (stacks.iter_mut().rfind(is_next_in), indexed) {
                (Some(stack), _) => stack.parts.push(parameter),
                (None, Some((name, 0))) => stacks.push(Self { name, parts: vec![parameter] }),
                (None, _) => stacks.push(Self { name, parts: vec![parameter] }),
            }
        }
        stacks
    }

    pub(super) fn shape(&self) -> Vec<usize> {
        let mut shape = self.parts[0].shape().to_vec();
        shape.iter_mut().take(1).for_each(|rows| *rows *= self.parts.len());
        shape
    }
}
