//! What rules, sinks and optimizers compute with, on any device. Results are untagged.

mod arithmetic;
mod by_sample;
mod exchange;
mod fingerprint;
mod finite;
mod index;
mod outers;
mod products;
mod readings;
mod reduce;
mod staging;
mod update;

pub use self::arithmetic::*;
pub use self::by_sample::*;
pub use self::exchange::*;
pub use self::fingerprint::*;
pub use self::finite::*;
pub use self::index::*;
pub use self::outers::*;
pub use self::products::*;
pub use self::readings::*;
pub use self::reduce::*;
pub use self::staging::*;
pub use self::update::*;
