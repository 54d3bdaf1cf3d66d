//! What the test programs share: kernels for every backend, and the targets to run them on.
//!
//! A module lists its tests with [`tests!`], and the program passes each list to [`main`].

// No program uses all of it.
#![allow(dead_code, unused_imports)]

mod foreign;
pub mod kernels;
mod rig;
mod targets;
mod warnings;

pub use foreign::Foreign;
pub use kernels::{Decide, Form, Kernels};
pub use rig::{Outcome, Problem, Rig, eventually, need};
pub(crate) use targets::tests;
pub use targets::{Scope, Test, main, main_with};
pub use warnings::warnings_of;
