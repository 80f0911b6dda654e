//! DP-SGD on several ranks.

use gradwright_autodiff::{Device, Element, Grads, Params, Tensor, with_device};
use gradwright_parallel::{Distributed, Error, World};
use rand::rngs::ChaCha20Rng;
use rand::{RngExt, SeedableRng};

use crate::DpSgd;

impl DpSgd {
    /// This rank's part of the next batch: the samples drawn from its [`share`](World::share) of
    /// the data set. The parts of all ranks together are one Poisson batch.
    ///
    /// # Panics
    /// If the batch before has had no noise.
    #[track_caller]
    pub fn next_batch_across(&mut self, world: &World) -> Vec<usize> {
        self.draw(world.share(self.sampler.samples()))
    }

    /// Sums the ranks' clipped sums, then does as [`privatize`](Self::privatize) does. Every rank
    /// calls it, and all end with the same gradients.
    ///
    /// Rank 0 draws a fresh key for each step and sends it to the others, and all derive the same
    /// noise from it. So the ranks, and the links between them, must be trusted.
    ///
    /// # Errors
    /// If communication fails.
    ///
    /// # Panics
    /// As `privatize` does; if the batch is not from [`next_batch_across`](Self::next_batch_across);
    /// if the ranks' settings differ; or if `grads` is not `summed`, is `sharded`, or has hooks.
    #[track_caller]
    pub fn privatize_across(
        &mut self,
        model: &(impl Params + ?Sized),
        grads: &mut Distributed<Grads>,
    ) -> Result<(), Error> {
        assert!(
            grads.is_summed() && !grads.is_sharded(),
            "privatize_across: needs the whole sum on every rank. Make the gradients with \
             `.across(…)?.summed()`, and without `.sharded(…)`"
        );
        assert!(
            model.named_params().iter().all(|(_, param)| param.home().is_none()),
            "privatize_across: needs the whole model on every rank, without sharded parameters or \
             experts on several ranks"
        );
        assert!(
            !grads.is_hooked(),
            "privatize_across: a hook on buckets or on reduced gradients would change the sum \
             before the noise, and void the bound on one sample's effect"
        );
        let world = grads.world().clone();
        let params = self.checked(model.named_params(), grads, world.share(self.sampler.samples()));
        assert!(
            grads.ranks().is_unreduced() || grads.iter().next().is_none(),
            "privatize_across: reduces the gradients itself, so leave out `reduce`"
        );
        self.require_same_settings(&world)?;
        grads.reduce()?;
        let mut shared = self.shared_generator(&world)?;
        self.add_noise(&params, grads, &mut shared);
        Ok(())
    }

    #[track_caller]
    fn require_same_settings(&self, world: &World) -> Result<(), Error> {
        let (samples, batch) = (self.sampler.samples(), self.sampler.expected_batch());
        let own = vec![samples as f64, batch as f64, self.max_norm, self.noise_multiplier];
        let of_root = numbers_of_root(world, &own)?;
        assert!(
            own == of_root,
            "privatize_across: the samples, batch size, clipping norm and noise multiplier are \
             {own:?} on rank {}, but {of_root:?} on rank 0",
            world.rank()
        );
        Ok(())
    }

    fn shared_generator(&mut self, world: &World) -> Result<ChaCha20Rng, Error> {
        let own: [u8; 32] = self.generator.random();
        let key = numbers_of_root(world, &own)?;
        Ok(ChaCha20Rng::from_seed(std::array::from_fn(|at| key[at])))
    }
}

/// Rank 0's numbers, which pass through no device.
fn numbers_of_root<T: Element>(world: &World, own: &[T]) -> Result<Vec<T>, Error> {
    let own = with_device(Device::Cpu, || Tensor::from_vec(own.to_vec(), [own.len()]));
    Ok(world.broadcast(&own, 0)?.to_vec())
}
