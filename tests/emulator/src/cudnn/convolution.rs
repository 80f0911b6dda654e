//! One convolution or one of its gradients: what its descriptors must agree on, and its definition.

use std::ffi::c_int;

use crate::alu::{Format, Rounding};
use crate::cublas::gemm::Element;
use crate::error::{Result, refuse};
use crate::memory::Global;
use crate::settings::SETTINGS;

/// A dense tensor whose axis 1 is innermost.
#[derive(Clone, Copy)]
pub struct Shaped {
    pub element: Element,
    pub shape: [usize; 4],
}

impl Shaped {
    fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// Where the channels of a pixel start.
    fn at(&self, outer: usize, [y, x]: [usize; 2]) -> usize {
        ((outer * self.shape[2] + y) * self.shape[3] + x) * self.shape[1]
    }

    fn pixels(&self) -> impl Iterator<Item = [usize; 2]> + use<> {
        let [.., height, width] = self.shape;
        (0..height * width).map(move |at| [at / width, at % width])
    }

    fn read(&self, global: &mut Global, address: u64) -> Result<Vec<f64>> {
        let (mut values, mut bytes) = (Vec::new(), vec![0; self.count() * self.element.size()]);
        global.read(address, &mut bytes)?;
        self.element.decode(&bytes, &mut values);
        Ok(values)
    }
}

#[derive(Clone, Copy)]
pub struct Window {
    pub padding: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
}

/// Each stands for the place of its result among the input, the weight and the output.
#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    Data = 0,
    Filter = 1,
    Forward = 2,
}

pub struct Convolution {
    pub pass: Pass,
    pub algorithm: c_int,
    pub x: Shaped,
    pub w: Shaped,
    pub y: Shaped,
    pub window: Window,
    pub groups: usize,
    pub allows_tf32: bool,
}

impl Convolution {
    pub fn check(&self) -> Result {
        let Self { x, w, y, groups, window: Window { padding, stride, dilation }, .. } = *self;
        if x.element != w.element || x.element != y.element {
            return refuse!(InvalidValue, "the data types differ");
        }
        let output = [0, 1].map(|axis| {
            let span = (w.shape[2 + axis] - 1) * dilation[axis] + 1;
            (x.shape[2 + axis] + 2 * padding[axis])
                .checked_sub(span)
                .map_or(0, |room| room / stride[axis] + 1)
        });
        if x.shape[1] != w.shape[1] * groups
            || y.shape != [x.shape[0], w.shape[0], output[0], output[1]]
        {
            let shapes = [x, w, y].map(|tensor| tensor.shape);
            return refuse!(InvalidValue, "the shapes {shapes:?} do not fit, with {groups} groups");
        }
        if !w.shape[0].is_multiple_of(groups) {
            return refuse!(NotSupported, "the output channels are no multiple of the groups");
        }
        if x.element == Element::Bf16 && SETTINGS.capability < 80 {
            return refuse!(NotSupported, "bf16 needs compute capability 8.0");
        }
        match (self.pass, self.algorithm) {
            (Pass::Forward, 0) | (_, 1) => Ok(()),
            (_, other) => refuse!(
                NotSupported,
                "algorithm {other} is unknown, not deterministic, or not emulated"
            ),
        }
    }

    /// The real sizes are not documented. Only the forward algorithm 0 is known to need none.
    pub fn workspace_bytes(&self) -> usize {
        if self.algorithm == 0 { 0 } else { 4 * self.y.pixels().count() }
    }

    /// Reads and writes as separate blocks of a launch, so that a result which overlaps a factor is a race.
    pub fn run(&self, global: &mut Global, addresses: [u64; 3], alpha: f64, beta: f64) -> Result {
        let (all, result) = ([self.x, self.w, self.y], self.pass as usize);
        global.find_races(true);
        global.next_block();
        global.next_warp();
        let mut values = all.map(|tensor| vec![0.0; tensor.count()]);
        for at in (0..3).filter(|&at| at != result) {
            values[at] = all[at].read(global, addresses[at])?;
            if self.allows_tf32 {
                let rounded = |x| Format::TF32.decode(Format::TF32.encode(x, Rounding::Nearest));
                values[at].iter_mut().for_each(|x| *x = rounded(*x));
            }
        }
        self.add_terms(&mut values);
        let (tensor, address, sums) = (all[result], addresses[result], &mut values[result]);
        sums.iter_mut().for_each(|sum| *sum *= alpha);
        global.next_block();
        global.next_warp();
        if beta != 0.0 {
            sums.iter_mut()
                .zip(tensor.read(global, address)?)
                .for_each(|(sum, old)| *sum += beta * old);
        }
        global.write(address, &tensor.element.encode(sums))
    }

    /// Each term ties an element of all three together. The pass says which of them it is added to.
    fn add_terms(&self, [x, w, y]: &mut [Vec<f64>; 3]) {
        let ([outputs, inputs, ..], Window { padding, stride, dilation }) =
            (self.w.shape, self.window);
        let places =
            (0..self.x.shape[0]).flat_map(|image| self.y.pixels().map(move |at| (image, at)));
        for ((image, at), tap) in
            places.flat_map(|place| self.w.pixels().map(move |tap| (place, tap)))
        {
            let pixel = [0, 1].map(|axis| {
                (at[axis] * stride[axis] + tap[axis] * dilation[axis]).wrapping_sub(padding[axis])
            });
            if pixel[0] >= self.x.shape[2] || pixel[1] >= self.x.shape[3] {
                continue;
            }
            for output in 0..outputs {
                let group = output / (outputs / self.groups);
                let x = &mut x[self.x.at(image, pixel) + group * inputs..][..inputs];
                let (w, y) = (
                    &mut w[self.w.at(output, tap)..][..inputs],
                    &mut y[self.y.at(image, at) + output],
                );
                let pairs = x.iter_mut().zip(w);
                match self.pass {
                    Pass::Forward => *y += pairs.map(|(x, w)| *x * *w).sum::<f64>(),
                    Pass::Data => pairs.for_each(|(x, w)| *x += *y * *w),
                    Pass::Filter => pairs.for_each(|(x, w)| *w += *y * *x),
                }
            }
        }
    }
}
