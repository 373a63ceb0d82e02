//! The micro-batch sizes and the sets of recomputed blocks that the search tries.

use std::collections::BTreeMap;

use tealight_core::internal::{BlockCall, Mixing, Tier};
use tealight_nn::Handling;

use super::Choices;

/// What the planner may do with the batches.
pub(super) struct SearchSpace {
    /// The length of each example of a typical batch.
    pub typical_lengths: Vec<usize>,
    /// The tokens of the heaviest batch.
    pub most_tokens: usize,
    /// The most examples in any batch.
    pub most_examples: usize,
    /// A pass or a block's call holds a multiple of so many examples.
    pub group: usize,
    /// False if the user has chosen the micro-batches.
    pub may_split: bool,
    /// The reason why batches cannot be split from end to end.
    pub mixing: Option<Mixing>,
    /// Whether they may still be split up to the point where they mix.
    pub may_cut: bool,
    pub is_training: bool,
}

/// How each block is run, by its path.
pub(super) type RecomputePolicy = BTreeMap<String, Handling>;

pub(super) fn is_grouped(policy: &RecomputePolicy) -> bool {
    policy.values().any(|block| block.examples_at_a_time.is_some())
}

pub(super) fn policy(blocks: &[String], handling: Handling) -> RecomputePolicy {
    blocks.iter().map(|path| (path.clone(), handling)).collect()
}

/// Whether `one` splits, recomputes, parks and groups at least as much as `other`, and so is no faster.
pub(super) fn does_all_of(one: &Choices, other: &Choices) -> bool {
    let is_as_fine = |own: Option<usize>, other: Option<usize>| {
        own.unwrap_or(usize::MAX) <= other.unwrap_or(usize::MAX)
    };
    let is_handled = |(path, other): (&String, &Handling)| {
        one.arrangement.blocks.get(path).is_some_and(|own| {
            own.is_recomputed >= other.is_recomputed
                && own.parking >= other.parking
                && is_as_fine(own.examples_at_a_time, other.examples_at_a_time)
        })
    };
    is_as_fine(one.micro_batch_tokens, other.micro_batch_tokens)
        && other.arrangement.blocks.iter().all(is_handled)
}

pub(super) fn choices(policy: &RecomputePolicy, micro_batch_tokens: Option<usize>) -> Choices {
    let mut choices = Choices { micro_batch_tokens, ..Choices::default() };
    choices.arrangement.blocks = policy.clone();
    choices
}

impl SearchSpace {
    /// From whole batches down to one example at a time.
    pub(super) fn token_limits(&self) -> Vec<Option<usize>> {
        let (examples, tokens) =
            (self.typical_lengths.len(), self.typical_lengths.iter().sum::<usize>());
        let is_whole = !self.may_split || (self.mixing.is_some() && !self.may_cut);
        if is_whole || examples == 0 || self.most_examples <= self.group {
            return vec![None];
        }
        // A little extra keeps most uneven batches from ending in a tiny pass.
        let is_even = self.most_tokens <= tokens
            && self.typical_lengths.windows(2).all(|pair| pair[0] == pair[1]);
        let limit =
            |size: usize| (tokens * size).div_ceil(examples) * if is_even { 8 } else { 9 } / 8;
        let parts = (0..usize::BITS - 1).flat_map(|power| [1 << power, (3 << power) / 2]);
        let sizes = parts.map(|parts: usize| examples.div_ceil(parts).next_multiple_of(self.group));
        let least = if self.group == 1 { 1 } else { limit(self.group) };
        let limits = sizes.take_while(|&size| size > self.group).map(limit).chain([least]);
        let limits = limits.filter(|&limit| limit < self.most_tokens);
        let mut limits = Vec::from_iter([None].into_iter().chain(limits.map(Some)));
        limits.dedup();
        limits
    }

    /// From no recomputation to the most. `calls` are those of one step without recomputation.
    pub(super) fn policies(&self, calls: &[BlockCall], below: &[Tier]) -> Vec<RecomputePolicy> {
        let mut policies = vec![RecomputePolicy::new()];
        let mut groups =
            Vec::from([16, 4, 2, 1].map(|size: usize| size.next_multiple_of(self.group)));
        groups.dedup();
        let groups = groups.into_iter().filter(|&size| size < self.typical_lengths.len());
        if !self.is_training {
            // Micro-batches save as much, where they are allowed.
            for size in groups.filter(|_| self.mixing.is_some()) {
                let handling = Handling { examples_at_a_time: Some(size), ..Handling::default() };
                let outermost = calls.iter().filter(|call| call.depth == 0);
                policies.push(outermost.map(|call| (call.block.path().into(), handling)).collect());
            }
            policies.dedup();
            return policies;
        }
        let blocks = worth_recomputing(calls);
        let mut add = |count: usize, parking, examples_at_a_time| {
            let handling = Handling { is_recomputed: true, parking, examples_at_a_time };
            policies.push(policy(&blocks[..count], handling));
        };
        let thirds = [1, 2, 3].map(|thirds| (blocks.len() * thirds).div_ceil(3));
        thirds.iter().for_each(|&count| add(count, Tier::Device, None));
        // Where batches can be split, that saves more than parking a few inputs does.
        if self.token_limits().len() == 1 {
            thirds[..2].iter().for_each(|&count| add(count, below[0], None));
        }
        below.iter().for_each(|&tier| add(blocks.len(), tier, None));
        for size in groups {
            add(blocks.len(), Tier::Device, Some(size));
            below.iter().for_each(|&tier| add(blocks.len(), tier, Some(size)));
        }
        policies.dedup();
        policies
    }
}

/// Blocks that do not contain each other, sorted so that the most bytes for each flop come first.
pub(super) fn worth_recomputing(calls: &[BlockCall]) -> Vec<String> {
    let mut totals = BTreeMap::<&str, (usize, usize, f64)>::new();
    for call in calls {
        let total = totals.entry(call.block.path()).or_insert((call.depth, 0, 0.0));
        // A block directly inside another has the same path, and its figures are the outer one's.
        if call.depth < total.0 {
            *total = (call.depth, call.kept_bytes, call.flop);
        } else if call.depth == total.0 {
            *total = (call.depth, total.1 + call.kept_bytes, total.2 + call.flop);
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
    let is_suitable = |path: &str, bytes: usize| {
        let is_too_large = bytes > all_bytes / 2 && totals.keys().any(|inner| holds(path, inner));
        bytes > all_bytes / 1000 && !is_too_large
    };
    let suitable = Vec::from_iter(totals.iter().filter(|(path, total)| is_suitable(path, total.1)));
    let mut outermost = suitable.clone();
    outermost.retain(|(path, _)| !suitable.iter().any(|(outer, _)| holds(outer, path)));
    let price = |&(_, bytes, flop): &(usize, usize, f64)| flop / bytes as f64;
    outermost.sort_by(|(_, a), (_, b)| price(a).total_cmp(&price(b)));
    outermost.into_iter().map(|(path, _)| path.to_string()).collect()
}
