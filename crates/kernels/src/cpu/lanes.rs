//! Reductions that vectorise, with the same order of operations on every instruction set.

/// The number of partial results: enough vectors to hide the latency of an addition.
pub(super) const LANES: usize = 64;

/// Reduces `term`, an expression of the elements at each index of some slices of one length.
macro_rules! fold_lanes {
    ([$($element:ident in $slice:expr),+] $term:expr, $start:expr, $fold:expr) => {{
        use $crate::cpu::lanes::LANES;
        let len = [$($slice.len()),+][0];
        let mut total = $start;
        if len >= LANES {
            let mut lanes = [$start; LANES];
            for chunk in 0..len / LANES {
                $(let $element = &$slice.as_chunks::<LANES>().0[chunk];)+
                for (lane, partial) in lanes.iter_mut().enumerate() {
                    $(let $element = $element[lane];)+
                    *partial = $fold(*partial, $term);
                }
            }
            // Otherwise the compiler arranges the vector lanes to suit the scalar code below.
            let mut lanes = std::hint::black_box(lanes);
            for half in (0..LANES.ilog2()).rev().map(|level| 1 << level) {
                for lane in 0..half {
                    lanes[lane] = $fold(lanes[lane], lanes[lane + half]);
                }
            }
            total = lanes[0];
        }
        for at in len - len % LANES..len {
            $(let $element = $slice[at];)+
            total = $fold(total, $term);
        }
        total
    }};
}
pub(super) use fold_lanes;
