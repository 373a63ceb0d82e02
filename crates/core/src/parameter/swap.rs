//! Exchanging two parameters' values, without room for a third.

use super::Parameter;
use crate::{Device, Result, memory::array::cuts};

/// Small enough that no plan has to count the two buffers.
const PIECE_ELEMENTS: usize = 1 << 14;

#[doc(hidden)]
impl Parameter {
    /// Exchanges the values with those of another parameter of the same shape, wherever both rest.
    pub fn swap_with(&self, other: &Self) -> Result<()> {
        self.make_writable()?;
        other.make_writable()?;
        let (mut own, mut theirs) = (self.state(), other.state());
        own.version += 1;
        theirs.version += 1;
        let (own, theirs) = (self.settled(&mut own)?, other.settled(&mut theirs)?);
        cuts(self.element_count(), PIECE_ELEMENTS).try_for_each(|range| {
            let (mut given, mut taken) = (vec![0f32; range.len()], vec![0f32; range.len()]);
            own.read(range.start, given.as_mut_slice().into(), Device::cpu())?;
            theirs.read(range.start, taken.as_mut_slice().into(), Device::cpu())?;
            own.write(range.start, taken.as_slice().into(), Device::cpu())?;
            theirs.write(range.start, given.as_slice().into(), Device::cpu())
        })
    }
}
