//! The per-thread random generator.

use std::cell::RefCell;

use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::{Element, Shape, Tensor};

thread_local! {
    static GENERATOR: RefCell<ChaCha8Rng> = RefCell::new(ChaCha8Rng::seed_from_u64(0));
}

/// Restarts this thread's random generator. A thread that never calls this starts from seed 0.
pub fn seed(seed: u64) {
    GENERATOR.set(ChaCha8Rng::seed_from_u64(seed));
}

/// Lends this thread's generator.
pub fn with_generator<R>(draw: impl FnOnce(&mut ChaCha8Rng) -> R) -> R {
    GENERATOR.with_borrow_mut(draw)
}

/// Everything needed to repeat a thread's next random draws.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RandomState {
    /// The ChaCha key.
    pub key: [u8; 32],
    /// The ChaCha stream.
    pub stream: u64,
    /// The number of 32-bit words drawn.
    pub position: u128,
}

impl RandomState {
    /// The state of this thread's generator.
    pub fn current() -> Self {
        with_generator(|generator| Self {
            key: generator.get_seed(),
            stream: generator.get_stream(),
            position: generator.get_word_pos(),
        })
    }

    /// Puts this thread's generator in this state.
    pub fn restore(&self) {
        let mut generator = ChaCha8Rng::from_seed(self.key);
        generator.set_stream(self.stream);
        generator.set_word_pos(self.position);
        GENERATOR.set(generator);
    }
}

impl Tensor {
    /// `f32` values drawn uniformly from `[0, 1)`.
    pub fn rand(shape: impl Shape) -> Self {
        uniform(shape.sizes())
    }

    /// `f32` values drawn from the standard normal distribution.
    pub fn randn(shape: impl Shape) -> Self {
        normal(shape.sizes())
    }

    /// `i64` values drawn uniformly from `0..high`.
    #[track_caller]
    pub fn randint(high: usize, shape: impl Shape) -> Self {
        let high = i64::try_from(high).unwrap_or(i64::MAX);
        assert!(high > 0, "randint: the range 0..0 is empty");
        drawn(shape.sizes(), |generator| generator.random_range(0..high))
    }

    /// The `i64` values `0..count`, in random order.
    pub fn randperm(count: usize) -> Self {
        let mut values = Self::arange(count);
        with_generator(|generator| values.data_mut::<i64>().shuffle(generator));
        values
    }
}

// These two are not generic, so that the generator is compiled here, optimised, and not in the caller.
#[inline(never)]
fn uniform(shape: &[usize]) -> Tensor {
    drawn(shape, |generator| generator.random::<f32>())
}

#[inline(never)]
fn normal(shape: &[usize]) -> Tensor {
    drawn(shape, |generator| generator.sample::<f32, _>(rand_distr::StandardNormal))
}

fn drawn<T: Element>(shape: &[usize], draw: impl Fn(&mut ChaCha8Rng) -> T) -> Tensor {
    let mut out = Tensor::stale(T::DTYPE, shape);
    with_generator(|generator| out.data_mut().fill_with(|| draw(generator).to_raw()));
    out
}
