//! Neural network training in which the compiler writes the backward pass, and you decide what
//! happens to every gradient. Start from [`prelude`].

pub use gradwright_autodiff::*;
pub use gradwright_hooks as hooks;
pub use gradwright_io as io;
pub use gradwright_multiloss as multiloss;
pub use gradwright_nn as nn;
pub use gradwright_optim as optim;
pub use gradwright_parallel as parallel;
pub use gradwright_privacy as privacy;

/// What nearly every program needs: `use gradwright::prelude::*;`.
pub mod prelude {
    pub use gradwright_autodiff::prelude::*;
    pub use gradwright_hooks::prelude::*;
    pub use gradwright_io::prelude::*;
    pub use gradwright_multiloss::prelude::*;
    pub use gradwright_nn::prelude::*;
    pub use gradwright_optim::prelude::*;
    pub use gradwright_parallel::prelude::*;
}
