//! One example: what a model is given, and what it should answer.

use std::fmt;

use crate::{DataError, Field, Result};

/// The inputs and targets of one example.
#[derive(Clone, Debug, PartialEq)]
pub struct Example {
    inputs: Vec<Field>,
    targets: Vec<Field>,
}

impl Example {
    /// An example with one input and one target.
    pub fn new(input: Field, target: Field) -> Self {
        Self::from_fields([input], [target])
    }

    /// An example with one input and no target, for prediction.
    pub fn unlabelled(input: Field) -> Self {
        Self::from_fields([input], [])
    }

    /// An example with any number of inputs and targets.
    pub fn from_fields(inputs: impl Into<Vec<Field>>, targets: impl Into<Vec<Field>>) -> Self {
        Self { inputs: inputs.into(), targets: targets.into() }
    }

    /// What the model is given.
    pub fn inputs(&self) -> &[Field] {
        &self.inputs
    }

    /// What the model should answer.
    pub fn targets(&self) -> &[Field] {
        &self.targets
    }

    /// The example's length: the rows of its longest field, and at least 1.
    pub fn tokens(&self) -> usize {
        self.inputs.iter().chain(&self.targets).map(Field::row_count).fold(1, usize::max)
    }

    /// The inputs and the targets, to build another example from.
    pub fn into_fields(self) -> (Vec<Field>, Vec<Field>) {
        (self.inputs, self.targets)
    }

    pub(crate) fn one_hot(mut self, slot: Slot, classes: usize) -> Result<Self> {
        let field = match slot {
            Slot::Input(index) => self.inputs.get_mut(index),
            Slot::Target(index) => self.targets.get_mut(index),
        };
        let missing = || DataError::bad_option("one_hot", format!("the examples have no {slot}"));
        let field = field.ok_or_else(missing)?;
        *field = field.one_hot(classes)?;
        Ok(self)
    }
}

/// Names one field of an example by its position, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// One of the inputs.
    Input(usize),
    /// One of the targets.
    Target(usize),
}

impl fmt::Display for Slot {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(index) => write!(formatter, "input {index}"),
            Self::Target(index) => write!(formatter, "target {index}"),
        }
    }
}
