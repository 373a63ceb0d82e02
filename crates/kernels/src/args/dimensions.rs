//! Merges the dimensions of a strided shape, so that kernels loop over as few as possible.

/// One axis of a shape, with its stride in each of several arguments.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub(crate) struct Dimension<const ARGUMENTS: usize> {
    pub size: usize,
    pub strides: [usize; ARGUMENTS],
}

/// Writes the fewest dimensions that visit the same elements, innermost first, and counts them.
pub(crate) fn merge_dimensions<const ARGUMENTS: usize>(
    shape: &[usize],
    strides: [&[usize]; ARGUMENTS],
    out: &mut [Dimension<ARGUMENTS>],
) -> usize {
    let mut rank = 0;
    for (axis, &size) in shape.iter().enumerate().rev().filter(|(_, size)| **size != 1) {
        let strides = strides.map(|strides| strides[axis]);
        match out[..rank].last_mut() {
            Some(inner) if inner.strides.map(|stride| stride * inner.size) == strides => {
                inner.size *= size;
            }
            _ => {
                out[rank] = Dimension { size, strides };
                rank += 1;
            }
        }
    }
    rank
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bias_over_a_batch_of_sequences_needs_two_dimensions() {
        let (whole, mut merged) = (&[15, 15, 5, 1], [Dimension { size: 1, strides: [0; 3] }; 4]);
        let rank = merge_dimensions(&[2, 1, 3, 5], [whole, &[0, 0, 0, 1], whole], &mut merged);

        let columns = Dimension { size: 5, strides: [1, 1, 1] };
        let rows = Dimension { size: 6, strides: [5, 0, 5] };
        assert_eq!(merged[..rank], [columns, rows]);
    }
}
