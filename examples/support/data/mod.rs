//! Labelled images: the embedded digits, MNIST-style folders, and pairs of overlaid images.

mod folder;

use gradwright::prelude::*;

pub use folder::idx_folder;

/// Any error, with a message of one line.
pub type Failure = Box<dyn std::error::Error>;

/// Images with one or more labels each.
#[derive(Clone, Debug)]
pub struct Dataset {
    /// `[N, 1, H, W]`, from 0 to 1.
    pub images: Tensor,
    /// One `i64` tensor `[N]` for each task.
    pub labels: Vec<Tensor>,
}

/// Samples to train on, and others to test on.
#[derive(Clone, Debug)]
pub struct Split {
    /// The training samples.
    pub train: Dataset,
    /// The held-out samples.
    pub test: Dataset,
}

impl Dataset {
    /// The number of samples.
    pub fn len(&self) -> usize {
        self.images.size(0)
    }

    /// Whether there are no samples.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The height and width of an image.
    pub fn image_size(&self) -> [usize; 2] {
        [self.images.size(2), self.images.size(3)]
    }

    /// The samples at the `i64` `indices`.
    pub fn select(&self, indices: &Tensor) -> Self {
        Self {
            images: self.images.index_select(0, indices),
            labels: self.labels.iter().map(|labels| labels.index_select(0, indices)).collect(),
        }
    }

    /// Each image at the top left of a larger canvas, merged by maximum with that of `other` at the
    /// bottom right, and the labels of both. The offset is 8 for a side of 28, and in proportion.
    pub fn overlaid(&self, other: &Self) -> Self {
        let [down, right] = self.image_size().map(|side| side * 2 / 7);
        let first = self.images.pad(2, 0, down, 0.0).pad(3, 0, right, 0.0);
        let second = other.images.pad(2, down, 0, 0.0).pad(3, right, 0, 0.0);
        Self { images: first.maximum(&second), labels: [&self.labels[..], &other.labels].concat() }
    }
}

impl Split {
    /// One more than the largest label.
    pub fn classes(&self) -> usize {
        let labels = self.train.labels.iter().chain(&self.test.labels);
        labels.flat_map(Tensor::to_vec::<i64>).max().map_or(0, |largest| largest as usize + 1)
    }
}

/// 1,797 handwritten 8×8 digits, of which every fifth is held out. See `examples/data/README.md`.
pub fn digits() -> Split {
    let rows = include_str!("../../data/digits.csv").lines().skip(1).enumerate();
    let part = |held_out: bool| {
        let (mut pixels, mut labels) = (Vec::new(), Vec::new());
        for (_, row) in rows.clone().filter(|(number, _)| (number % 5 == 4) == held_out) {
            let mut cells = row.split(',').map(|cell| cell.parse::<u8>().expect("a small number"));
            pixels.extend(cells.by_ref().take(64).map(|ink| f32::from(ink) / 16.0));
            labels.extend(cells.map(i64::from));
        }
        let count = labels.len();
        Dataset {
            images: Tensor::from_vec(pixels, [count, 1, 8, 8]),
            labels: vec![Tensor::from_vec(labels, [count])],
        }
    };
    Split { train: part(false), test: part(true) }
}
