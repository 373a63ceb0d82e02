//! Folds that vectorise, and keep one order of operations on every instruction set.

/// Partial results kept side by side: enough vectors that an addition need not wait for the last.
pub(super) const LANES: usize = 64;

/// Folds a `term` of the elements at each place of some slices, which are of one length.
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
            // Otherwise the compiler lays the lanes out to suit the scalar end of this fold.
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
