//! Makes cases: their shapes, their inputs, and the order in which they are tried.

mod aims;
mod aspect;
mod auto;
mod draw;
mod epoch;
pub mod extents;
pub mod kernel;
mod lines;
mod loud;
mod mutator;
pub mod named;
pub mod pairs;
mod paths;
mod patterns;
mod places;
pub mod plain;
mod pool;
mod random;
mod round;
mod rounding;
mod search;
mod seen;
pub mod shapes;
mod space;
pub mod sweep;
pub mod tensors;
mod values;
mod variants;

pub use self::aspect::Aspect;
#[cfg(test)]
pub use self::draw::draw_input;
pub use self::draw::set_input;
pub use self::epoch::Epoch;
pub use self::mutator::Mutator;
pub use self::paths::{Paths, Tracer};
pub use self::pool::Pool;
pub use self::random::{Random, log_uniform, pick, seeded};
pub use self::round::Round;
pub use self::search::{Opening, Search};
pub use self::space::Space;
