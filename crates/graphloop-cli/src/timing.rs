//! Timing a run, and getting a graph ready to be timed.

use std::time::Instant;

use anyhow::{Result, bail};
use graphloop::{Graph, Plan, Stream};

use crate::interrupt;
use crate::work::Workload;

/// Far more launches than tuning takes.
const MOST_TUNING_LAUNCHES: usize = 1000;

/// The result of `work`, and its microseconds.
pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    interrupt::check()?;
    let start = Instant::now();
    let value = work()?;
    Ok((value, start.elapsed().as_secs_f64() * 1e6))
}

/// The median of one or more times.
pub fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// Launches a graph of `workload` until tuning has settled.
pub fn settle(graph: &Graph, stream: &Stream, workload: &Workload) -> Result<()> {
    for _ in 0..MOST_TUNING_LAUNCHES {
        if !graph.is_tuning() {
            return Ok(());
        }
        interrupt::check()?;
        workload.reset(stream)?;
        graph.launch_with(stream, &interrupt::launch_options())?.wait()?;
    }
    bail!("tuning has not settled after {MOST_TUNING_LAUNCHES} launches")
}

/// The forms in a plan, each named once.
pub fn forms(plan: &Plan) -> String {
    let mut forms = Vec::new();
    for form in plan.entries.iter().map(graphloop::PlanEntry::form) {
        if !forms.contains(&form) {
            forms.push(form);
        }
    }
    if forms.is_empty() { "none".into() } else { forms.join(", ") }
}
