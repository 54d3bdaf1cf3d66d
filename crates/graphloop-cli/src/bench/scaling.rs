//! How the time to record and build grows with the number of constructs.

use std::fmt;

use anyhow::Result;
use serde::Serialize;

use super::results::CPU_CAVEAT;
use super::rig::Rig;
use crate::output::{self, Machine};
use crate::timing::{forms, timed};
use crate::work::chain::Chain;
use crate::work::enqueue;

const COUNTS: [usize; 2] = [1000, 10_000];

#[derive(Serialize)]
pub struct Scaling {
    #[serde(flatten)]
    machine: Machine,
    rows: [Row; 2],
    /// The second row's time over the first's.
    graphloop_growth: f64,
    baseline_growth: Option<f64>,
}

#[derive(Serialize)]
struct Row {
    constructs: usize,
    lowering: String,
    record_us: f64,
    build_us: f64,
    /// Adding and instantiating as many IF nodes and setters, where the driver has them.
    baseline_us: Option<f64>,
}

pub fn measure(rig: &Rig) -> Result<Scaling> {
    let [few, many] = COUNTS.map(|count| if rig.on_cpu() { count / 10 } else { count });
    // The first build loads the control kernels.
    row(rig, 10)?;
    let rows = [row(rig, few)?, row(rig, many)?];
    let [before, after] = &rows;
    Ok(Scaling {
        machine: Machine::of(&rig.device),
        graphloop_growth: (after.record_us + after.build_us) / (before.record_us + before.build_us),
        baseline_growth: after
            .baseline_us
            .zip(before.baseline_us)
            .map(|(after, before)| after / before),
        rows,
    })
}

/// Times branches in a row, each around one kernel.
fn row(rig: &Rig, constructs: usize) -> Result<Row> {
    let kernels = rig.kernels(true, false)?;
    let (stream, steps) =
        (&kernels.stream, Chain::new(kernels, 1, 1)?.branches(constructs, true)?.steps);
    let (capture, record_us) = timed(|| {
        let capture = stream.begin_capture(&rig.options)?;
        enqueue(stream, &steps, rig.hint)?;
        Ok(capture)
    })?;
    let (graph, build_us) = timed(|| Ok(capture.finish()?))?;
    let lowering = forms(&graph.explain());
    drop(graph);
    let by_hand = || timed(|| rig.baseline.build(stream, &steps)).map(|(_, time)| time);
    let baseline_us = rig.baseline.has_conditional_nodes().then(by_hand).transpose()?;
    Ok(Row { constructs, lowering, record_us, build_us, baseline_us })
}

impl fmt::Display for Scaling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ms = |us: f64| format!("{:.1}", us / 1e3);
        let titles =
            [">constructs", ">record ms", ">build ms", ">hand-made IF nodes ms", "lowering"];
        let rows = self.rows.iter().map(|row| {
            let (count, by_hand) =
                (row.constructs.to_string(), row.baseline_us.map_or("-".into(), ms));
            [count, ms(row.record_us), ms(row.build_us), by_hand, row.lowering.clone()]
        });
        writeln!(f, "{}\n\n{}", self.machine, output::table(titles, rows))?;
        writeln!(f, "Ten times the constructs took {:.1} times as long.", self.graphloop_growth)?;
        if let Some(growth) = self.baseline_growth {
            writeln!(f, "By direct driver calls, they took {growth:.1} times as long.")?;
        }
        if self.machine.is_cpu() {
            writeln!(f, "{CPU_CAVEAT}")?;
        }
        Ok(())
    }
}
