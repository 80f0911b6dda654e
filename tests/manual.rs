//! Compiles and runs the Rust code in the README and the manual, as doctests.

macro_rules! pages {
    ($($name:ident $path:literal)*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!($path)]
        mod $name {}
    )*};
}

pages! {
    readme "../README.md"
    accumulation "../docs/accumulation.md"
    architecture "../docs/architecture.md"
    checkpoints "../docs/checkpoints.md"
    data "../docs/data.md"
    data_parallel "../docs/data-parallel.md"
    derivatives "../docs/derivatives.md"
    devices "../docs/devices.md"
    from_pytorch "../docs/from-pytorch.md"
    fusion "../docs/fusion.md"
    getting_started "../docs/getting-started.md"
    hooks "../docs/hooks.md"
    language "../docs/language.md"
    language_models "../docs/language-models.md"
    layers "../docs/layers.md"
    listings "../docs/listings.md"
    losses "../docs/losses.md"
    metrics "../docs/metrics.md"
    norms "../docs/norms.md"
    optimizers "../docs/optimizers.md"
    per_sample "../docs/per-sample.md"
    precision "../docs/precision.md"
    products "../docs/products.md"
    reductions "../docs/reductions.md"
    routing "../docs/routing.md"
    scaling "../docs/scaling.md"
    several_losses "../docs/several-losses.md"
    tensors "../docs/tensors.md"
}
