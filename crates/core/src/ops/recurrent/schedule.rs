//! The order in which a recurrent layer processes packed sequences.
//!
//! Sequences are ranked from longest to shortest, so those that are still running at a step are
//! always the first few, and a step works on whole rows without padding. A *slot* is a token's
//! index when tokens are ordered by step and then by rank. States are stored in the same order,
//! after the initial ones if there are any.

use std::cmp::Reverse;
use std::ops::Range;

use tealight_kernels::NONE;

use crate::{Device, Rows};

/// A card multiplies so few rows in about the same time as one.
const FEW_ROWS: usize = 64;

pub(super) struct Step {
    pub slots: Range<usize>,
    /// The rows of the step's states.
    pub states: Range<usize>,
    /// The rows of the previous states, unless those are zeros.
    pub previous: Option<Range<usize>>,
}

pub(super) struct Schedule {
    pub steps: Vec<Step>,
    pub example_of_rank: Vec<u32>,
    pub token_of_slot: Vec<u32>,
    /// The row of each example's last state: [`NONE`] if it is empty and has no initial state.
    pub final_state: Vec<u32>,
    pub initial_states: usize,
    /// Whether the time loop runs as CUDA graphs. It does not depend on whether graphs are turned on.
    pub is_recorded: bool,
}

impl Schedule {
    pub fn new(rows: &Rows, device: Device, is_reversed: bool, has_initial_state: bool) -> Self {
        let tokens_of = |example: &u32| rows.rows_of(*example as usize);
        let mut example_of_rank: Vec<u32> = (0..rows.example_count() as u32).collect();
        example_of_rank.sort_by_key(|example| Reverse(tokens_of(example).len()));
        let (initial_states, mut final_state) = match has_initial_state {
            true => (rows.example_count(), inverse(&example_of_rank)),
            false => (0, vec![NONE; rows.example_count()]),
        };

        let (mut steps, mut token_of_slot) = (Vec::new(), Vec::new());
        let mut previous_start = has_initial_state.then_some(0);
        for step in 0..rows.lengths().max().unwrap_or(0) {
            let first_slot = token_of_slot.len();
            for example in
                example_of_rank.iter().take_while(|example| tokens_of(example).len() > step)
            {
                let tokens = tokens_of(example);
                final_state[*example as usize] = (initial_states + token_of_slot.len()) as u32;
                let token = if is_reversed { tokens.end - 1 - step } else { tokens.start + step };
                token_of_slot.push(token as u32);
            }
            let slots = first_slot..token_of_slot.len();
            let states = initial_states + slots.start..initial_states + slots.end;
            let previous =
                previous_start.replace(states.start).map(|start| start..start + slots.len());
            steps.push(Step { slots, states, previous });
        }
        let is_recorded = !device.is_cpu() && steps.len() >= 4;
        Self { steps, example_of_rank, token_of_slot, final_state, initial_states, is_recorded }
    }

    pub fn examples(&self) -> usize {
        self.example_of_rank.len()
    }

    pub fn tokens(&self) -> usize {
        self.token_of_slot.len()
    }

    /// The rows of a step's product, if so many sequences are running. For graphs they are rounded
    /// up to a few sizes, which neighbouring steps and other batches share.
    pub fn product_rows(&self, running: usize) -> usize {
        if !self.is_recorded {
            return running;
        }
        let all = self.examples();
        let most = all.next_multiple_of((all.next_power_of_two() / 8).max(8));
        running.next_power_of_two().max(FEW_ROWS).min(most)
    }

    pub fn rank_of_example(&self) -> Vec<u32> {
        inverse(&self.example_of_rank)
    }

    pub fn slot_of_token(&self) -> Vec<u32> {
        inverse(&self.token_of_slot)
    }

    pub fn state_of_token(&self) -> Vec<u32> {
        self.slot_of_token().into_iter().map(|slot| slot + self.initial_states as u32).collect()
    }

    /// The state before each slot that has one. Those are the last slots.
    pub fn previous_states(&self) -> Vec<u32> {
        let states = self.steps.iter().filter_map(|step| step.previous.clone()).flatten();
        states.map(|state| state as u32).collect()
    }
}

fn inverse(permutation: &[u32]) -> Vec<u32> {
    let mut inverse = vec![0; permutation.len()];
    for (index, &value) in permutation.iter().enumerate() {
        inverse[value as usize] = index as u32;
    }
    inverse
}
