//! Launching a graph, waiting for it, cancelling it, and its tuning.

use graphloop::{Cancel, Graph, LaunchOptions, Run};
use parking_lot::Mutex;

use crate::arguments::{duration, given};
use crate::call::{call, graphloop_status};
use crate::device::{graphloop_device, graphloop_stream};
use crate::handles::{change, create, create_optional, get, optional};
use crate::report::graphloop_report;

/// Recorded work, with its loops and branches, ready to launch.
pub struct graphloop_graph(pub(crate) Graph);

/// One launch.
pub struct graphloop_run(Run);

/// Cancels every launch that it is given to, before or after the request. Loops end at an iteration
/// boundary, the rest of the graph runs, and the graph can be launched again.
pub struct graphloop_cancel(Cancel);

/// How a launch can be ended early.
pub struct graphloop_launch_options(Mutex<LaunchOptions>);

/// Enqueues a graph, after its earlier launches on any stream. It returns at once, unless the plan
/// has a "host" construct or hundreds of launches are under way.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_graph_launch(
    graph: *mut graphloop_graph,
    stream: *mut graphloop_stream,
    options: *const graphloop_launch_options,
    run: Option<&mut *mut graphloop_run>,
) -> graphloop_status {
    call(|| {
        create_optional(run, || {
            let options = optional(options)?.map(|options| options.0.lock().clone());
            let run = get(graph)?.0.launch_with(&get(stream)?.0, &options.unwrap_or_default())?;
            Ok(Some(graphloop_run(run)))
        })
    })
}

/// Gives a new handle of a graph's device.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_graph_device(
    graph: *const graphloop_graph,
    out: Option<&mut *mut graphloop_device>,
) -> graphloop_status {
    call(|| create(out, || Ok(graphloop_device(get(graph)?.0.device().clone()))))
}

/// Says whether later launches may still try other plans.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_graph_is_tuning(
    graph: *const graphloop_graph,
    out: Option<&mut bool>,
) -> graphloop_status {
    call(|| {
        *given(out, "out")? = get(graph)?.0.is_tuning();
        Ok(())
    })
}

/// Ends tuning, and keeps the plan that `graphloop_graph_explain` shows.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_graph_pin(graph: *mut graphloop_graph) -> graphloop_status {
    call(|| get(graph).map(|graph| graph.0.pin()))
}

/// Gives the report of the launch that was last waited for since the last update, or NULL.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_graph_last_report(
    graph: *const graphloop_graph,
    out: Option<&mut *mut graphloop_report>,
) -> graphloop_status {
    call(|| {
        let out = Some(given(out, "out")?);
        create_optional(out, || Ok(get(graph)?.0.last_report().map(graphloop_report)))
    })
}

/// Waits for a launch, and says what it did.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_run_wait(
    run: *mut graphloop_run,
    report: Option<&mut *mut graphloop_report>,
) -> graphloop_status {
    call(|| create_optional(report, || Ok(Some(graphloop_report(get(run)?.0.wait()?)))))
}

/// Waits at most `seconds` for a launch, and says whether it has finished. It goes on if it has not.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_run_finishes_within(
    run: *mut graphloop_run,
    seconds: f64,
    out: Option<&mut bool>,
) -> graphloop_status {
    call(|| {
        let out = given(out, "out")?;
        *out = get(run)?.0.finishes_within(duration(seconds)?)?;
        Ok(())
    })
}

/// Ends this launch's loops at an iteration boundary.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_run_cancel(run: *mut graphloop_run) -> graphloop_status {
    call(|| get(run).map(|run| run.0.cancel()))
}

/// Creates the default options of a launch: no cancel handle and no timeout.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_launch_options_create(
    out: Option<&mut *mut graphloop_launch_options>,
) -> graphloop_status {
    call(|| create(out, || Ok(graphloop_launch_options(Mutex::default()))))
}

/// Lets `cancel` end the launch, even one that has not returned yet, as under "host".
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_launch_options_set_cancel(
    options: *mut graphloop_launch_options,
    cancel: *mut graphloop_cancel,
) -> graphloop_status {
    call(|| {
        let cancel = get(cancel)?;
        change(&get(options)?.0, |old| old.cancel(&cancel.0))
    })
}

/// Cancels the launch this long after its call, whether or not anyone waits for it.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_launch_options_set_timeout(
    options: *mut graphloop_launch_options,
    seconds: f64,
) -> graphloop_status {
    call(|| {
        let timeout = duration(seconds)?;
        change(&get(options)?.0, |old| old.timeout(timeout))
    })
}

/// Creates a cancel handle.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_cancel_create(
    out: Option<&mut *mut graphloop_cancel>,
) -> graphloop_status {
    call(|| create(out, || Ok(graphloop_cancel(Cancel::new()))))
}

/// Makes the request, for good. It takes a lock, so do not call it from a signal handler.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_cancel_request(cancel: *mut graphloop_cancel) -> graphloop_status {
    call(|| get(cancel).map(|cancel| cancel.0.cancel()))
}

/// Says whether the request has been made.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_cancel_is_requested(
    cancel: *const graphloop_cancel,
    out: Option<&mut bool>,
) -> graphloop_status {
    call(|| {
        *given(out, "out")? = get(cancel)?.0.is_cancelled();
        Ok(())
    })
}
