//! The ways to run a pass: how it is cut, and which blocks are recomputed.

use std::collections::BTreeMap;

use tealight_core::internal::{BlockCall, Mixing, Tier};
use tealight_nn::Handling;

use super::Choices;

/// What the planner may do with the batches.
pub(crate) struct SearchSpace {
    /// The length of each example of a typical batch.
    pub typical_lengths: Vec<usize>,
    /// The tokens of the heaviest batch.
    pub most_tokens: usize,
    /// Unless the user has chosen the micro-batches.
    pub may_cut: bool,
    /// What keeps batches whole.
    pub mixing: Option<Mixing>,
    pub is_training: bool,
}

/// Blocks by their path. All plans of a family handle them alike.
pub(super) type RecomputePolicy = BTreeMap<String, Handling>;

pub(super) fn choices(family: &RecomputePolicy, micro_batch_tokens: Option<usize>) -> Choices {
    let mut choices = Choices { micro_batch_tokens, ..Choices::default() };
    choices.arrangement.blocks = family.clone();
    choices
}

impl SearchSpace {
    /// From whole batches down to one example at a time.
    pub(super) fn token_limits(&self) -> Vec<Option<usize>> {
        let (examples, tokens) =
            (self.typical_lengths.len(), self.typical_lengths.iter().sum::<usize>());
        if !self.may_cut || self.mixing.is_some() || examples == 0 {
            return vec![None];
        }
        // A little extra keeps most uneven batches from ending in a tiny pass.
        let is_even = self.most_tokens <= tokens
            && self.typical_lengths.windows(2).all(|pair| pair[0] == pair[1]);
        let limit =
            |size: usize| (tokens * size).div_ceil(examples) * if is_even { 8 } else { 9 } / 8;
        let parts = (0..usize::BITS - 1).flat_map(|power| [1 << power, (3 << power) / 2]);
        let sizes = parts.map(|parts: usize| examples.div_ceil(parts)).take_while(|&size| size > 1);
        let limits = sizes.map(limit).chain([1]).filter(|&limit| limit < self.most_tokens);
        let mut limits = Vec::from_iter([None].into_iter().chain(limits.map(Some)));
        limits.dedup();
        limits
    }

    /// From no recomputation to the most. `calls` are those of one plain step.
    pub(super) fn families(&self, calls: &[BlockCall], below: &[Tier]) -> Vec<RecomputePolicy> {
        let mut families = vec![RecomputePolicy::new()];
        let groups = [16, 4, 2, 1].into_iter().filter(|&size| size < self.typical_lengths.len());
        if !self.is_training {
            // Micro-batches save as much, where they are allowed.
            for size in groups.filter(|_| self.mixing.is_some()) {
                let handling = Handling { examples_at_a_time: Some(size), ..Handling::default() };
                let outermost = calls.iter().filter(|call| call.depth == 0);
                families.push(outermost.map(|call| (call.block.path().into(), handling)).collect());
            }
            families.dedup();
            return families;
        }
        let blocks = worth_recomputing(calls);
        let mut add = |count: usize, parking, examples_at_a_time| {
            let handling = Handling { is_recomputed: true, parking, examples_at_a_time };
            families.push(blocks[..count].iter().map(|path| (path.clone(), handling)).collect());
        };
        (1..=3).for_each(|thirds| add((blocks.len() * thirds).div_ceil(3), Tier::Device, None));
        below.iter().for_each(|&tier| add(blocks.len(), tier, None));
        for size in groups {
            [Tier::Device]
                .iter()
                .chain(below)
                .for_each(|&tier| add(blocks.len(), tier, Some(size)));
        }
        families.dedup();
        families
    }
}

/// Blocks of which none is inside another, those that free most bytes for their arithmetic first.
fn worth_recomputing(calls: &[BlockCall]) -> Vec<String> {
    let mut totals = BTreeMap::<&str, (usize, usize, f64)>::new();
    for call in calls {
        let total = totals.entry(call.block.path()).or_insert((call.depth, 0, 0.0));
        // A block directly inside another has the same path, and its figures are the outer one's.
        match call.depth.cmp(&total.0) {
            std::cmp::Ordering::Less => *total = (call.depth, call.kept_bytes, call.flop),
            std::cmp::Ordering::Equal => {
                *total = (call.depth, total.1 + call.kept_bytes, total.2 + call.flop)
            }
            std::cmp::Ordering::Greater => {}
        }
    }
    let all_bytes: usize =
        calls.iter().filter(|call| call.depth == 0).map(|call| call.kept_bytes).sum();
    let holds = |outer: &str, inner: &str| {
        inner
            .strip_prefix(outer)
            .is_some_and(|rest| rest.starts_with('.') || (outer.is_empty() && !rest.is_empty()))
    };
    // Recomputing a block that holds most of the model would bring it all back at once.
    let is_fit = |path: &str, bytes: usize| {
        let is_too_large = bytes > all_bytes / 2 && totals.keys().any(|inner| holds(path, inner));
        bytes > all_bytes / 1000 && !is_too_large
    };
    let fit = Vec::from_iter(totals.iter().filter(|(path, total)| is_fit(path, total.1)));
    let mut outermost = fit.clone();
    outermost.retain(|(path, _)| !fit.iter().any(|(outer, _)| holds(outer, path)));
    let price = |&(_, bytes, flop): &(usize, usize, f64)| flop / bytes as f64;
    outermost.sort_by(|(_, a), (_, b)| price(a).total_cmp(&price(b)));
    outermost.into_iter().map(|(path, _)| path.to_string()).collect()
}
