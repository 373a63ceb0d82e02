//! Divides a batch of images into blocks: several whole images, or a rectangle of one.

use std::ops::Range;

use super::layout::Region;

/// The size of the fewest equal parts of `len` that are at most `limit`, rounded up to `unit`.
pub(super) fn even_part(len: usize, limit: usize, unit: usize) -> usize {
    len.div_ceil(len.div_ceil(limit.max(1)).max(1)).max(1).next_multiple_of(unit)
}

/// The piece with this number, when `0..len` is cut into pieces of `size`.
pub(super) fn piece(number: usize, size: usize, len: usize) -> Range<usize> {
    number * size..len.min((number + 1) * size)
}

/// The digits of a number, the most significant first, where each has its own base.
pub(super) fn digits<const COUNT: usize>(
    mut number: usize,
    bases: [usize; COUNT],
) -> [usize; COUNT] {
    let mut digits = [0; COUNT];
    for at in (0..COUNT).rev() {
        (number, digits[at]) = (number / bases[at], number % bases[at]);
    }
    digits
}

/// Some cells of a batch, which are pixels or tiles of pixels.
#[derive(Clone)]
pub(super) struct Block {
    pub images: Range<usize>,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

impl Block {
    /// The cells in one image.
    pub fn area(&self) -> usize {
        self.rows.len() * self.columns.len()
    }

    pub fn cells(&self) -> usize {
        self.images.len() * self.area()
    }

    /// The block's pixels in some channels of one image, in a tensor of this shape.
    pub fn region(&self, shape: [usize; 4], image: usize, channels: &Range<usize>) -> Region {
        let [_, all_channels, height, width] = shape;
        let plane = image * all_channels + channels.start;
        Region {
            start: (plane * height + self.rows.start) * width + self.columns.start,
            channels: channels.len(),
            rows: self.rows.len(),
            columns: self.columns.len(),
            channel_stride: height * width,
            row_stride: width,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Blocks {
    /// The images, rows and columns of the batch.
    whole: [usize; 3],
    /// Those of a block. The last along each may be smaller.
    pub size: [usize; 3],
}

impl Blocks {
    /// Blocks of at most `cells`.
    pub fn new(batch: usize, [height, width]: [usize; 2], cells: usize) -> Self {
        // Neighbouring blocks of a single row would each read the rows above and below it.
        let columns =
            even_part(width, if height > 1 && cells < 2 * width { cells / 2 } else { cells }, 1);
        let rows = even_part(height, cells / columns, 1);
        let images = even_part(batch, cells / (height * width), 1);
        Self { whole: [batch, height, width], size: [images, rows, columns] }
    }

    pub fn cells(&self) -> usize {
        self.size.iter().product()
    }

    fn counts(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.whole[axis].div_ceil(self.size[axis]))
    }

    pub fn count(&self) -> usize {
        self.counts().iter().product()
    }

    pub fn get(&self, number: usize) -> Block {
        let digits = digits(number, self.counts());
        let [images, rows, columns] =
            [0, 1, 2].map(|axis| piece(digits[axis], self.size[axis], self.whole[axis]));
        Block { images, rows, columns }
    }
}
