//! Where a tensor's elements lie in its storage.

use crate::shape::Dims;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Layout {
    pub shape: Dims,
    pub strides: Dims,
    pub offset: usize,
}

impl Layout {
    pub fn row_major(shape: &[usize]) -> Self {
        let mut strides = Dims::from_slice(shape);
        let mut stride = 1usize;
        for (slot, &size) in strides.iter_mut().zip(shape).rev() {
            *slot = stride;
            stride = stride
                .checked_mul(size.max(1))
                .unwrap_or_else(|| panic!("shape {shape:?} has too many elements"));
        }
        Self { shape: Dims::from_slice(shape), strides, offset: 0 }
    }

    pub fn numel(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_row_major(&self) -> bool {
        let mut expected = 1;
        self.shape.iter().zip(&self.strides).rev().all(|(&size, &stride)| {
            let fits = size == 1 || stride == expected;
            expected *= size;
            fits
        })
    }

    /// Whether several positions share one element, as after a broadcast.
    pub fn repeats_elements(&self) -> bool {
        self.shape.iter().zip(&self.strides).any(|(&size, &stride)| size > 1 && stride == 0)
    }

    /// The same elements, repeated to fill `shape`.
    pub fn broadcast(&self, shape: &[usize]) -> Option<Self> {
        let added = shape.len().checked_sub(self.shape.len())?;
        let mut strides = Dims::from_elem(0, shape.len());
        for (axis, &size) in self.shape.iter().enumerate() {
            if size == shape[added + axis] {
                strides[added + axis] = self.strides[axis];
            } else if size != 1 {
                return None;
            }
        }
        Some(Self { shape: Dims::from_slice(shape), strides, offset: self.offset })
    }

    pub fn permuted(&self, axes: &[usize]) -> Self {
        Self {
            shape: axes.iter().map(|&axis| self.shape[axis]).collect(),
            strides: axes.iter().map(|&axis| self.strides[axis]).collect(),
            offset: self.offset,
        }
    }

    /// Undoes [`Self::permuted`].
    pub fn unpermuted(&self, axes: &[usize]) -> Self {
        let mut layout = self.clone();
        for (from, &to) in axes.iter().enumerate() {
            (layout.shape[to], layout.strides[to]) = (self.shape[from], self.strides[from]);
        }
        layout
    }

    /// The axes from the outermost in memory to the innermost. If some elements repeat, memory has
    /// no such order, and the axes stay as they are.
    pub fn memory_order(&self) -> Dims {
        let mut order: Dims = (0..self.shape.len()).collect();
        if !self.is_row_major() && !self.repeats_elements() {
            order.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis]));
        }
        order
    }

    /// The same elements in row-major order under `shape`, if strides can express that.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let mut layout = Self { offset: self.offset, ..Self::row_major(shape) };
        if self.is_row_major() || self.numel() == 0 {
            return Some(layout);
        }
        let mut old = self.shape.iter().zip(&self.strides).rev().filter(|(size, _)| **size > 1);
        // What is left of the evenly spaced run that the new axes are being cut from.
        let (mut left, mut stride) = (1, 1);
        for (&size, slot) in shape.iter().zip(&mut layout.strides).rev() {
            while left % size != 0 {
                let (&next_size, &next_stride) = old.next()?;
                if left == 1 {
                    stride = next_stride;
                } else if next_stride != stride * left {
                    return None;
                }
                left *= next_size;
            }
            *slot = stride;
            (left, stride) = (left / size, stride * size);
        }
        Some(layout)
    }

    pub fn narrowed(&self, axis: usize, start: usize, length: usize) -> Self {
        let mut layout = self.clone();
        layout.shape[axis] = length;
        if layout.numel() > 0 {
            layout.offset += start * self.strides[axis];
        }
        layout
    }
}
