//! The samples of a task.

use std::ops::Range;

use gradwright::prelude::*;

use super::Network;
use super::options::{Options, Task};
use crate::data::{Dataset, Failure, digits, idx_folder};

/// All that a run trains and tests on.
pub(super) struct Problem {
    pub train: Samples,
    pub test: Samples,
    pub classes: usize,
    pub image_size: [usize; 2],
}

/// Images, alone or in pairs. Pairs are overlaid a batch at a time, which saves their memory.
pub(super) struct Samples {
    data: Dataset,
    /// For each image, the one that is laid over it.
    partners: Option<Tensor>,
}

impl Problem {
    pub fn load(options: &Options) -> Result<Self, Failure> {
        let split = options.data.as_ref().map_or_else(|| Ok(digits()), idx_folder)?;
        let classes = split.classes();
        let [train, test] = [split.train, split.test].map(|data| Samples::new(data, options.task));
        let (image_size, least) =
            (train.get(&positions(0..1)).image_size(), Network::SMALLEST_SIDE);
        if image_size.iter().any(|&side| side < least) {
            return Err(
                format!("the images are {image_size:?}; the network needs {least} a side").into()
            );
        }
        Ok(Self { train, test, classes, image_size })
    }

    /// Tells one training set from another, well enough to catch a wrong `--data`.
    pub fn fingerprint(&self) -> String {
        let data = &self.train.data;
        let labels = data.labels.iter().flat_map(Tensor::to_vec::<i64>);
        let hash =
            labels.fold(0u32, |hash, label| hash.wrapping_mul(31).wrapping_add(label as u32));
        format!("{} images of {:?} with label hash {hash:08x}", data.len(), data.image_size())
    }
}

impl Samples {
    fn new(data: Dataset, task: Task) -> Self {
        // The pairs are part of the task, so they do not depend on `--seed`.
        let shuffled = || Batches::new(data.len(), data.len(), u64::MAX).next();
        Self { partners: if task == Task::Pair { shuffled() } else { None }, data }
    }

    pub fn len(&self) -> usize {
        self.data.len()
    }

    pub fn get(&self, indices: &Tensor) -> Dataset {
        let chosen = self.data.select(indices);
        match &self.partners {
            Some(partners) => {
                chosen.overlaid(&self.data.select(&partners.index_select(0, indices)))
            }
            None => chosen,
        }
    }
}

pub(super) fn positions(range: Range<usize>) -> Tensor {
    let length = range.len();
    Tensor::from_vec(range.map(|position| position as i64).collect(), [length])
}
