//! What a replay computed, under the names of the expected tensors.

use gradwright::Pass;
use gradwright::prelude::*;

use crate::case::Case;

/// One tensor to compare with `expect.<name>`.
pub struct Computed {
    pub name: String,
    /// How it was obtained, where the library offers several ways. All must agree with the case.
    pub via: &'static str,
    pub value: Tensor,
}

#[derive(Default)]
pub struct Results(pub Vec<Computed>);

impl Results {
    pub fn add(&mut self, name: impl Into<String>, value: &Tensor) {
        self.add_via("", name, value);
    }

    pub fn add_via(&mut self, via: &'static str, name: impl Into<String>, value: &Tensor) {
        self.0.push(Computed { name: name.into(), via, value: value.detach() });
    }

    /// Adds every gradient that `part` has, as `<prefix>.<name>`.
    pub fn add_grads(&mut self, via: &'static str, prefix: &str, part: &dyn Params, grads: &Grads) {
        for (name, param) in part.named_params() {
            if let Some(grad) = grads.of(param) {
                self.add_via(via, format!("{prefix}.{name}"), grad);
            }
        }
    }

    /// Adds the gradients of the model and of the case's variables, and the model's float buffers.
    pub fn add_backward(&mut self, case: &Case, model: &dyn Params, grads: &Grads) {
        self.add_grads("", "grad.param", model, grads);
        self.add_grads("", "grad.input", &case.variables, grads);
        for (name, buffer) in model.named_buffers() {
            if buffer.get().dtype().is_float() {
                self.add(format!("param.{name}"), &buffer.get());
            }
        }
    }

    /// Adds a pass's outputs under `names`, and their gradients under the stored cotangents.
    pub fn differentiate<A>(
        &mut self,
        case: &Case,
        model: &dyn Params,
        names: &[&str],
        pass: Pass<A>,
    ) {
        assert_eq!(pass.losses().len(), names.len(), "the number of outputs");
        let (outputs, mut pass, mut cotangents) = (pass.losses().to_vec(), pass, Vec::new());
        for (position, (name, output)) in names.iter().zip(&outputs).enumerate() {
            self.add(*name, output);
            let stored = case.tensor(&format!("cotangent.{name}"));
            if stored.is_none() {
                pass = pass.weight(position, 0.0);
            }
            cotangents.push(stored.unwrap_or(output).clone());
        }
        let mut grads = Grads::new(&(model, &case.variables));
        pass.cotangents(cotangents).backward(&mut grads);
        self.add_backward(case, model, &grads);
    }

    /// Adds the outputs of a plain call, made outside `forward!`.
    pub fn add_inference(&mut self, names: &[&str], outputs: &[Tensor]) {
        for (name, output) in names.iter().zip(outputs) {
            self.add_via("inference", *name, output);
        }
    }
}

/// The model of a case that has only inputs.
pub const NO_MODEL: &dyn Params = &None::<Param>;
