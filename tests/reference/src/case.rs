//! One case file, read for one precision.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs;
use std::path::Path;

use gradwright::prelude::*;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;

use crate::config::Config;

pub struct Case {
    pub kind: String,
    /// The precision under test. Every float tensor but the expected ones has it.
    pub dtype: DType,
    /// The inputs that have an expected gradient.
    pub variables: BTreeMap<String, Param>,
    config: Value,
    tolerance: Value,
    tensors: BTreeMap<String, Tensor>,
}

impl Case {
    pub fn read(path: &Path, dtype: DType) -> Result<Self, Box<dyn Error>> {
        let bytes = fs::read(path)?;
        let (_, header) = SafeTensors::read_metadata(&bytes)?;
        let field = |key: &str| {
            let value = header.metadata().as_ref().and_then(|metadata| metadata.get(key));
            value.ok_or(format!("the metadata has no `{key}`"))
        };
        let mut tensors = BTreeMap::new();
        for (name, view) in SafeTensors::deserialize(&bytes)?.iter() {
            let stored = decode(&view).ok_or(format!("`{name}` is {}", view.dtype()))?;
            let converts = stored.dtype().is_float() && !name.starts_with("expect.");
            tensors.insert(name.to_owned(), if converts { stored.to_dtype(dtype) } else { stored });
        }
        let variables = tensors
            .iter()
            .filter(|(name, _)| tensors.contains_key(&format!("expect.grad.{name}")))
            .filter_map(|(name, value)| Some((name.strip_prefix("input.")?, value)))
            .map(|(name, value)| (name.to_owned(), Param::new(value.clone())))
            .collect();
        Ok(Self {
            kind: field("kind")?.clone(),
            dtype,
            variables,
            config: serde_json::from_str(field("config")?)?,
            tolerance: serde_json::from_str(field("tolerance")?)?,
            tensors,
        })
    }

    pub fn config(&self) -> Config<'_> {
        Config(&self.config)
    }

    /// `atol` and `rtol` for the precision under test.
    pub fn tolerance(&self) -> Config<'_> {
        Config(&self.tolerance).object(&self.dtype.to_string())
    }

    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.tensors.get(name)
    }

    /// The tensors whose names start with `prefix`, without it.
    pub fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a Tensor)> {
        self.tensors.iter().filter_map(move |(name, t)| Some((name.strip_prefix(prefix)?, t)))
    }

    pub fn optional_input(&self, name: &str) -> Option<&Tensor> {
        let variable = self.variables.get(name).map(|variable| &**variable);
        variable.or_else(|| self.tensor(&format!("input.{name}")))
    }

    pub fn input(&self, name: &str) -> &Tensor {
        self.optional_input(name).unwrap_or_else(|| panic!("the case has no `input.{name}`"))
    }

    /// `input.mask` as `Bool`, if the case has one.
    pub fn mask(&self) -> Option<Tensor> {
        self.optional_input("mask").map(|mask| mask.to_dtype(DType::Bool))
    }

    /// `model` with the stored parameters and buffers, which must be all that it has.
    pub fn loaded<M: Module>(&self, mut model: M) -> M {
        model.set_dtype(self.dtype);
        let mut stored: BTreeMap<&str, &Tensor> = self.under("param.").collect();
        let mut take = |name: &str| {
            stored.remove(name).unwrap_or_else(|| panic!("the case has no `param.{name}`")).clone()
        };
        for (name, param) in model.named_params_mut() {
            param.set(take(&name));
        }
        for (name, buffer) in model.named_buffers() {
            if buffer.get().dtype().is_float() {
                buffer.set(take(&name));
            }
        }
        assert!(stored.is_empty(), "the model lacks {:?}", stored.keys());
        self.expect_parameter_order(&model);
        model
    }

    /// Checks the model's parameters against `config.params`, if the case lists them.
    pub fn expect_parameter_order(&self, model: &dyn Params) {
        if self.config().has("params") {
            let ours: Vec<String> = model.named_params().into_iter().map(|(n, _)| n).collect();
            assert_eq!(ours, self.config().texts("params"), "the order of the parameters");
        }
    }
}

fn decode(view: &TensorView<'_>) -> Option<Tensor> {
    fn values<const N: usize, T>(view: &TensorView<'_>, from: fn([u8; N]) -> T) -> Vec<T> {
        view.data().as_chunks().0.iter().copied().map(from).collect()
    }
    match view.dtype() {
        Dtype::F32 => Some(Tensor::from_vec(values(view, f32::from_le_bytes), view.shape())),
        Dtype::F64 => Some(Tensor::from_vec(values(view, f64::from_le_bytes), view.shape())),
        Dtype::I64 => Some(Tensor::from_vec(values(view, i64::from_le_bytes), view.shape())),
        _ => None,
    }
}
