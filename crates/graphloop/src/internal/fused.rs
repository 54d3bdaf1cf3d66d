//! For generated kernels that hold whole loops and branches, and count them themselves.

use super::{Assembler, Foreign};
use crate::{
    BranchReport, ConstructKind, Device, Grid, Kernel, LoopReport, Lowering, Plan, PlanEntry,
    Result,
};

/// A kernel that was loaded from machine code, with a twin that is assembled when a plan wants it.
///
/// # Errors
///
/// If the driver cannot tell its parameters.
///
/// # Safety
///
/// It is on this device, and `assemble` makes the same code of `ptx` that it has.
pub unsafe fn with_twin(
    device: &Device,
    kernel: Kernel,
    ptx: Vec<u8>,
    assemble: impl Fn(&str) -> Result<std::result::Result<Vec<u8>, String>> + Send + Sync + 'static,
) -> Result<Kernel> {
    let (function, name) = (kernel.0.function, kernel.name().to_owned());
    let assembler = Assembler::Own(Box::new(move |ptx| {
        // The result keeps the original's module loaded through this.
        let _ = &kernel;
        assemble(ptx)
    }));
    let module = Foreign::new(device, true, assembler);
    module.supply(Ok(ptx));
    module.kernel(function, &name)
}

/// A grid whose blocks are all resident together.
pub fn cooperative(mut grid: Grid) -> Grid {
    grid.is_cooperative = true;
    grid
}

/// `stops` has the bits of [`stop`](graphloop_driver::control::stop).
pub fn loop_report(label: &str, entries: u64, iterations: u64, stops: u64) -> LoopReport {
    LoopReport::new(label, entries, iterations, stops, None)
}

/// Of an `if`.
pub fn branch_report(label: String, taken: Vec<u64>) -> BranchReport {
    BranchReport { label, kind: ConstructKind::If, taken, time: None }
}

/// Of a kernel that runs outside any graph.
pub fn empty_plan() -> Plan {
    Plan { entries: Vec::new(), tuning: None, order: None }
}

/// Of a construct inside a kernel of this form.
pub fn plan_entry(
    kind: ConstructKind,
    label: String,
    depth: usize,
    form: String,
    reason: String,
) -> PlanEntry {
    let (lowering, fused) = (Lowering::Native, Some(form));
    PlanEntry { kind, label, depth, lowering, first: 0, unroll: 1, reason, fused }
}
