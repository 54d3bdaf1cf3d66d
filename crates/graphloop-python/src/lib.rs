//! The native part of the Python package, `graphloop._native`.
//!
//! Any call into the library may wait for a worker of the cpu backend, which may be waiting for the
//! GIL. So each of them, drops included, is made without it.

mod addresses;
mod adoption;
mod allocations;
mod append;
mod array;
mod bookmark;
mod calls;
mod cancel;
mod capture;
mod check;
mod compile;
mod condition;
mod error;
mod faults;
mod fft_plans;
mod foreign;
mod generated;
mod graph;
mod guard;
mod imports;
mod interpreter;
mod memory;
mod relay;
mod results;
mod signals;
mod stream;
mod threads;
mod warning;
mod warp_library;
mod workspaces;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        addresses::addresses_in_capture,
        adoption::{ForeignModule, Kernel, same_code},
        allocations::Allocations,
        append::{append_graph, join_forks},
        bookmark::Bookmark,
        calls::call,
        cancel::Cancel,
        capture::{
            Options, abandon, begin, branch, checkpoint, embed, finish, finish_update, insert,
            keep_alive, repeat, switch, warm_up,
        },
        check::{add_temporaries, allow_pageable_uploads, checks_loops, clear_stack, record_again},
        compile::{ImitatedKernel, compile_for_gpu},
        error::fail,
        faults::{Faults, instrumented_stream},
        fft_plans::FftPlans,
        foreign::Memory,
        generated::{Generated, LoadedKernel, spliced_plan, spliced_report},
        graph::{Graph, Run},
        guard::Guard,
        interpreter::close,
        interpreter::forked,
        memory::{begin_decoy, copy, end_decoy},
        relay::relay_interrupts,
        results::{BranchReport, Diagram, LoopReport, Plan, PlanEntry, Report},
        signals::Uninterrupted,
        stream::{Stream, cpu_stream, gpu_stream, has_gpu, import_stream},
        threads::trace_other_threads,
        warp_library::WarpMemory,
        workspaces::Workspaces,
    };

    /// Runs the `graphloop` program, and returns its exit code.
    #[pyfunction]
    fn program(py: Python<'_>, arguments: Vec<std::ffi::OsString>) -> i32 {
        py.detach(|| graphloop_cli::run(arguments))
    }

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        graphloop::set_warning_handler(crate::warning::keep);
        module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
        module.add("MAX_COMPARISONS", graphloop::Condition::MAX_COMPARISONS)?;
        // Its stubs would have to repeat the list, and nothing imports `*` from it.
        module.delattr("__all__")
    }
}
