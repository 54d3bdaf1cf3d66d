//! The rules of graphloop's loops and branches: how they count, cap, cancel and report.
//!
//! They are a few kernels, in two forms. `kernels.cuh` runs on GPUs. [`host`] runs where no kernel
//! of ours can be loaded: on the cpu backend, and under `cuda_compat.h`. The test `agreement` holds
//! the two to the same effects. A backend only loads or calls them.
//!
//! This crate is an implementation detail of `graphloop`: its interface may change in any release.

mod abi;
pub mod host;
mod term;

use std::borrow::Cow;

pub use abi::{
    Batch, Guard, Header, Move, Op, PIECE, ROW, Row, Span, State, SwitchEntry, SwitchTable, Test,
    Twin, flags, loop_tally, stop,
};
pub use term::{Operand, Term, format, order};

/// An address that a kernel can use.
pub type Address = u64;

/// The device source of every [`Builtin`], for CUDA and HIP. It includes nothing.
pub const SOURCE: &str = include_str!("kernels.cuh");

/// One of the library's kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Builtin {
    /// Starts a loop. This and the next six take an [`Op`].
    Enter,
    /// Ends an unrolled stretch early, between two of its passes.
    Gate,
    /// Counts a stretch and decides on the next.
    Step,
    /// Picks a branch's arm.
    Branch,
    /// Sets one IF node's handle from a guard.
    Select,
    /// Starts or stops a construct's clock.
    Mark,
    /// Hands the launch's tallies to the host.
    Publish,
    /// Decides adjacent IF nodes in turn, up to the first whose body will run. It takes a [`Row`].
    Row,
    /// Copies memory. This and the next two take a [`Move`].
    Copy,
    /// Fills memory.
    Fill,
    /// Adds one to a 64-bit counter.
    Count,
    /// Makes several copies at once, outside any graph. It takes a [`Batch`].
    Batch,
}

impl Builtin {
    /// Every kernel, in the order of their discriminants.
    pub const ALL: [Self; 12] = [
        Self::Enter,
        Self::Gate,
        Self::Step,
        Self::Branch,
        Self::Select,
        Self::Mark,
        Self::Publish,
        Self::Row,
        Self::Copy,
        Self::Fill,
        Self::Count,
        Self::Batch,
    ];

    /// Its name in the modules.
    pub fn name(self) -> &'static str {
        match self {
            Self::Enter => "graphloop_enter",
            Self::Gate => "graphloop_gate",
            Self::Step => "graphloop_step",
            Self::Branch => "graphloop_branch",
            Self::Select => "graphloop_select",
            Self::Mark => "graphloop_mark",
            Self::Publish => "graphloop_publish",
            Self::Row => "graphloop_row",
            Self::Copy => "graphloop_copy",
            Self::Fill => "graphloop_fill",
            Self::Count => "graphloop_count",
            Self::Batch => "graphloop_batch",
        }
    }
}

/// The PTX of every [`Builtin`] for a GPU of compute capability `sm`. The `steering` form calls
/// CUDA 12.4 built-ins, so older drivers refuse it.
pub fn ptx(steering: bool, sm: u32) -> Cow<'static, str> {
    let text = if steering { include_str!("steering.ptx") } else { include_str!("plain.ptx") };
    if sm < 90 {
        return Cow::Borrowed(text);
    }
    // Early launch needs sm_90, so its instructions ship as comments.
    Cow::Owned(text.replace(".target sm_52", ".target sm_90").replace("//sm_90 ", ""))
}
