//! Stateless random numbers and shuffles. Checkpoints rely on their exact values.

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Four rounds would mix a large range. The extra rounds are for ranges of a few bits.
const ROUNDS: u64 = 8;

/// A counter-based random number: a function of `key` and `counter` alone.
pub(crate) fn random(key: u64, counter: u64) -> u64 {
    xxh3_64_with_seed(&counter.to_le_bytes(), key)
}

/// The position of `index` in the permutation of `0..len` that `key` selects.
///
/// A Feistel network permutes the smallest even number of bits that covers `len`. A result past the
/// end is permuted again (cycle walking), fewer than four times on average.
pub(crate) fn permute(index: usize, len: usize, key: u64) -> usize {
    debug_assert!(index < len);
    let half_bits = (len.ilog2() + 1).div_ceil(2).max(2);
    let mask = (1u64 << half_bits) - 1;
    let mut value = index as u64;
    loop {
        let (mut left, mut right) = (value >> half_bits, value & mask);
        for round in 0..ROUNDS {
            (left, right) = (right, left ^ (random(key, right * ROUNDS + round) & mask));
        }
        value = (left << half_bits) | right;
        if value < len as u64 {
            return value as usize;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::permute;

    #[test]
    fn every_index_appears_once() {
        for len in (1..70).chain([255, 256, 257, 4097]) {
            let mut order: Vec<_> = (0..len).map(|index| permute(index, len, 7)).collect();
            order.sort_unstable();
            assert_eq!(order, (0..len).collect::<Vec<_>>());
        }
    }

    #[test]
    fn every_place_is_about_as_likely() {
        let mut counts = [0; 5];
        for key in 0..10_000 {
            counts[permute(0, 5, key)] += 1;
        }
        assert!(counts.iter().all(|count| (1850..2150).contains(count)), "{counts:?}");
    }
}
