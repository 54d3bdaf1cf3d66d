//! What a launch did.

use std::ffi::c_char;
use std::time::Duration;

use graphloop::{Report, Stop};

use crate::arguments::{given, put};
use crate::call::{Result, call, graphloop_status, invalid};
use crate::device::bits;
use crate::handles::get;

/// What one launch did. Its loops, and its branches, are in the order of the source.
pub struct graphloop_report(pub(crate) Report);

/// Why a loop stopped: a `GRAPHLOOP_STOP_` value.
pub type graphloop_stop = u32;

/// A loop's condition no longer held, or it was never reached.
pub const GRAPHLOOP_STOP_CONDITION: graphloop_stop = 0;
/// It reached its cap while its condition held.
pub const GRAPHLOOP_STOP_CAP: graphloop_stop = 1;
/// Its launch was cancelled, or timed out.
pub const GRAPHLOOP_STOP_CANCELLED: graphloop_stop = 2;
/// The float that it compares was not a number.
pub const GRAPHLOOP_STOP_NAN: graphloop_stop = 4;

pub(crate) fn item<'a, T>(items: &'a [T], index: usize, what: &str) -> Result<&'a T> {
    let refuse = || invalid(format!("there is no {what} {index}: their number is {}", items.len()));
    items.get(index).ok_or_else(refuse)
}

fn seconds_or_nan(time: Option<Duration>) -> f64 {
    time.map_or(f64::NAN, |time| time.as_secs_f64())
}

/// Counts a report's loops and branches, and says whether every loop ended by its condition.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_report_describe(
    report: *const graphloop_report,
    loops: Option<&mut usize>,
    branches: Option<&mut usize>,
    converged: Option<&mut bool>,
) -> graphloop_status {
    call(|| {
        let report = &get(report)?.0;
        put(loops, report.loops.len());
        put(branches, report.branches.len());
        put(converged, report.converged());
        Ok(())
    })
}

/// Gives a report as a line for each construct.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_report_text(
    report: *const graphloop_report,
    out: Option<&mut *const c_char>,
) -> graphloop_status {
    call(|| {
        let report = get(report)?;
        *given(out, "out")? = report.text(&report.0.to_string());
        Ok(())
    })
}

/// Gives a loop's passes over all its entries, and the worst reason that any entry stopped for:
/// a NaN, then the cap, then a cancel.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_report_loop(
    report: *const graphloop_report,
    index: usize,
    label: Option<&mut *const c_char>,
    iterations: Option<&mut u64>,
    stop: Option<&mut graphloop_stop>,
) -> graphloop_status {
    call(|| {
        let report = get(report)?;
        let own = item(&report.0.loops, index, "loop")?;
        put(label, report.text(&own.label));
        put(iterations, own.iterations);
        let code = match own.stop {
            Stop::Cap => GRAPHLOOP_STOP_CAP,
            Stop::Cancelled => GRAPHLOOP_STOP_CANCELLED,
            Stop::Nan => GRAPHLOOP_STOP_NAN,
            _ => GRAPHLOOP_STOP_CONDITION,
        };
        put(stop, code);
        Ok(())
    })
}

/// Gives how often control reached a loop, the `GRAPHLOOP_STOP_` bits of all those entries, and its
/// time on the device, which is NaN without profiling.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_report_loop_entries(
    report: *const graphloop_report,
    index: usize,
    entries: Option<&mut u64>,
    stops: Option<&mut u32>,
    seconds: Option<&mut f64>,
) -> graphloop_status {
    call(|| {
        let report = get(report)?;
        let own = item(&report.0.loops, index, "loop")?;
        let met = [
            (own.capped, GRAPHLOOP_STOP_CAP),
            (own.cancelled, GRAPHLOOP_STOP_CANCELLED),
            (own.nan, GRAPHLOOP_STOP_NAN),
        ];
        put(entries, own.entries);
        put(stops, bits(met));
        put(seconds, seconds_or_nan(own.time));
        Ok(())
    })
}

/// Describes an "if" or a "switch". `taken` gets `sides` counts: then and else, or each case and
/// then the default. `seconds` is NaN without profiling.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_report_branch(
    report: *const graphloop_report,
    index: usize,
    label: Option<&mut *const c_char>,
    kind: Option<&mut *const c_char>,
    taken: Option<&mut *const u64>,
    sides: Option<&mut usize>,
    seconds: Option<&mut f64>,
) -> graphloop_status {
    call(|| {
        let report = get(report)?;
        let own = item(&report.0.branches, index, "branch")?;
        put(label, report.text(&own.label));
        put(kind, report.text(own.kind.name()));
        put(taken, own.taken.as_ptr());
        put(sides, own.taken.len());
        put(seconds, seconds_or_nan(own.time));
        Ok(())
    })
}
