//! The PTX rewriter: gives each kernel of a module a twin that obeys a guard.
//!
//! A twin is a copy of a kernel, named with the suffix `__graphloop_twin`, with one more parameter:
//! the `Twin` of `graphloop-driver`. Its prologue leaves at once unless the guard admits it, and
//! its epilogue can do the work of a loop's gate. A kernel that the rewriter does not fully
//! understand gets no twin, and a reason instead.
//!
//! [`Accesses`] proves what each kernel reads and writes, and [`argument_bytes`] which bytes of
//! its arguments it needs. [`used_difference`] does that for the values of two launches.
//!
//! This crate is an implementation detail of `graphloop`, which pins its exact version.
//!
//! ```
//! use graphloop_ptx::{Options, decode, rewrite};
//!
//! let text = decode(b".version 7.8\n.target sm_52\n.address_size 64\n.entry idle() { ret; }")?;
//! let options = Options { sm: 90, early_launch: true, foreign: false, fmad: true };
//! let rewritten = rewrite(&text, &options)?;
//! assert!(rewritten.kernels[0].twin.as_ref().is_ok_and(|twin| twin.early));
//! assert!(rewritten.text.contains(".entry idle__graphloop_twin"));
//! # Ok::<(), graphloop_ptx::PtxError>(())
//! ```

#![forbid(unsafe_code)]

mod access;
mod body;
mod copy;
mod effects;
mod error;
mod exits;
mod fields;
mod guard;
mod lex;
mod module;
mod opcode;
mod parameters;
mod probe;
mod rewrite;
mod rounding;
mod split;
mod text;
mod validate;

pub use access::{Access, Accesses, Detour, Distance, Field, Origin, Role, Use};
pub use error::PtxError;
pub use fields::{Byte, argument_bytes};
pub use probe::{Launches, used_difference};
pub use rewrite::rewrite;
pub use split::Split;
pub use text::{MAX_BYTES, decode, isa, limit_isa};
pub use validate::{Entry, validate};

/// Ends the name of everything that the rewriter adds to a module.
const SUFFIX: &str = "__graphloop_twin";

/// What the twins are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// The GPU's compute capability, such as 90.
    pub sm: u32,
    /// Make twins that can start before the previous kernel ends. It has no effect below `sm` 90.
    pub early_launch: bool,
    /// The originals are loaded elsewhere, so the twins cannot share their variables, and the
    /// result leaves out what no twin needs.
    pub foreign: bool,
    /// If false, the twins give the bits of `ptxas --fmad=false`, however they are assembled.
    pub fmad: bool,
}

/// A module with its twins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rewritten {
    /// The original, with `.version` and `.target` raised if early launch needs it, then the twins.
    pub text: String,
    /// The kernels that the original defines, in its order.
    pub kernels: Vec<Kernel>,
}

/// A kernel of the original module.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kernel {
    /// Its name.
    pub name: String,
    /// The bytes in each parameter, if all were understood.
    pub parameters: Option<Vec<usize>>,
    /// What its twin can do, or a clause that says why it has none.
    pub twin: Result<TwinInfo, String>,
    /// Whether it gives the same bits whichever assembler takes it, under any options.
    pub is_exact: bool,
}

/// What a twin can do besides obeying its guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TwinInfo {
    /// It may be started before the previous kernel ends.
    pub early: bool,
    /// It has the epilogue that acts on `Twin::gate`.
    pub foldable: bool,
}
