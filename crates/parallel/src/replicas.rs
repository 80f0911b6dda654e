//! Making the ranks' copies of a model equal.

use std::fmt::Write;

use gradwright_autodiff::Module;

use crate::World;
use crate::collectives::describe;
use crate::error::Result;
use crate::transport::WirePart;

impl World {
    /// Gives every rank the parameters and buffers of rank `root`. Parameters that one rank holds stay
    /// as they are.
    ///
    /// # Errors
    /// If the models differ in a name, a shape, a dtype or in what is frozen.
    #[track_caller]
    pub fn broadcast_module(&self, model: &mut (impl Module + ?Sized), root: usize) -> Result<()> {
        self.expect_rank("broadcast_module", root);
        if self.size() == 1 {
            return Ok(());
        }
        let params = model.named_params().into_iter().filter(|(_, param)| param.home().is_none());
        let params = params.map(|(name, param)| (name, param.detach(), param.is_frozen()));
        let buffers = model.named_buffers().into_iter().map(|(name, b)| (name, b.get(), false));
        let mut call = format!("the broadcast of the model from rank {root}");
        let mut parts = Vec::new();
        for (name, value, frozen) in params.chain(buffers) {
            let frozen = if frozen { " (frozen)" } else { "" };
            write!(call, "\n`{name}` {}{frozen}", describe(&value)).expect("a string takes text");
            parts.push(WirePart::new(value, Vec::new(), Some(root)));
        }
        let parts = self.run("the broadcast of the model", move |world| {
            world.link().agree(call, Vec::new())?;
            world.link().broadcast(&mut parts).map(|()| parts)
        })?;

        let mut values = parts.into_iter().map(WirePart::into_value);
        let params = model.named_params_mut().into_iter().filter(|(_, p)| p.home().is_none());
        for ((_, param), value) in params.zip(&mut values) {
            param.set(value);
        }
        for ((_, buffer), value) in model.named_buffers().into_iter().zip(values) {
            buffer.set(value);
        }
        Ok(())
    }
}
