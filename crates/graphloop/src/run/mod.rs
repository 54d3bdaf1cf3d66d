//! Running: launch, wait, cancel, report, update and tune.

mod cancel;
mod drift;
mod embed;
mod graph;
mod input;
mod instance;
mod launch;
mod queue;
mod race;
mod report;
mod rivals;
mod script;
mod tune;
mod turn;

pub use cancel::Cancel;
pub(crate) use embed::{Handover, Outer, embed};
pub use graph::{Graph, Update};
pub use launch::{LaunchOptions, Run};
pub use report::{BranchReport, LoopReport, Report, Stop};
pub use script::Enqueue;
