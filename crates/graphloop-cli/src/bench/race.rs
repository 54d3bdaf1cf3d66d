//! Times one case: the baseline and graphloop in turns, with their results compared.

use anyhow::Result;
use graphloop::{Graph, Report, Stream};

use super::cases::{Case, Shape};
use super::results::Row;
use super::rig::Rig;
use crate::timing::{forms, median, settle, timed};
use crate::work::chain::Chain;
use crate::work::jacobi::Jacobi;
use crate::work::{Workload, enqueue, newton};
use crate::{baseline, interrupt};

const FEWEST_RUNS: usize = 5;
const MOST_RUNS: usize = 501;

/// Runs a workload to completion. It is given the round's number.
type Contender<'a, T> = &'a mut dyn FnMut(usize) -> Result<T>;

struct Race<'a> {
    name: &'a str,
    stream: &'a Stream,
    workload: &'a Workload,
    graph: &'a Graph,
    budget_us: f64,
}

pub fn run(rig: &Rig, name: &str, case: Case, budget_us: f64) -> Result<Row> {
    let kernels = rig.kernels(case.guardable, case.portable)?;
    let (shape, budget_us) =
        if rig.on_cpu() { (case.shape.scaled_down(), 0.0) } else { (case.shape, budget_us) };
    let mut recordings = None;
    let workload = &match shape {
        Shape::Loop { length, blocks, trips } => {
            Chain::new(kernels, length, blocks)?.repeated(trips)?
        }
        Shape::Branches { length, blocks, count, taken } => {
            Chain::new(kernels, length, blocks)?.branches(count, taken)?
        }
        Shape::Jacobi { size } => Jacobi::new(kernels, size)?.solve(1.0)?,
        Shape::Newton { blocks } => newton::solve(kernels, blocks)?,
        Shape::Rerecord { length, blocks } => {
            // Each recording changes arguments, so that no update is for nothing.
            let chain = Chain::new(kernels, length, blocks)?;
            recordings = Some([chain.pass(2.0, 0)?, chain.pass(3.0, 0)?]);
            chain.workload(chain.pass(1.0, 0)?)
        }
    };

    let (stream, steps) = (&kernels.stream, &workload.steps);
    let graph = &stream.capture_with(&rig.options, |s| enqueue(s, steps, rig.hint))?;
    settle(graph, stream, workload)?;
    let options = interrupt::launch_options();
    let launch = || Ok(graph.launch_with(stream, &options)?.wait()?);
    let race = Race { name, stream, workload, graph, budget_us };
    let row = match &recordings {
        None => {
            let theirs = rig.baseline.build(stream, steps)?;
            race.run(&mut |_| theirs(), &mut |_| launch())
        }
        Some(recordings) => {
            let mut theirs = baseline::rerecorder(stream, steps)?;
            race.run(&mut |round| theirs(&recordings[round % 2]), &mut |round| {
                graph.update(stream, |s| enqueue(s, &recordings[round % 2], rig.hint))?;
                launch()
            })
        }
    }?;
    // A plan that tuning could not build would otherwise only show as a slower time.
    stream.device().take_background_error().map_or(Ok(row), |error| Err(error.into()))
}

impl Race<'_> {
    fn run(&self, theirs: Contender<'_, ()>, ours: Contender<'_, Report>) -> Result<Row> {
        // The first round also uploads both graphs, so the second tells how long a round takes.
        let (passes, mut identical) = self.compare(0, theirs, ours)?;
        let round_us = self.time(1, theirs)?.1 + self.time(1, ours)?.1;
        let runs = ((self.budget_us / round_us) as usize).clamp(FEWEST_RUNS, MOST_RUNS) | 1;

        let (mut their_times, mut our_times) = (Vec::new(), Vec::new());
        for round in 2..runs + 2 {
            their_times.push(self.time(round, theirs)?.1);
            let (report, time) = self.time(round, ours)?;
            identical &= agrees(&report, &passes);
            our_times.push(time);
        }
        identical &= self.compare(runs + 2, theirs, ours)?.1;

        let (baseline_us, graphloop_us) = (median(their_times), median(our_times));
        let plan = self.graph.explain();
        Ok(Row {
            case: self.name.into(),
            lowering: forms(&plan),
            baseline_us,
            graphloop_us,
            speedup: baseline_us / graphloop_us,
            identical,
            iterations: passes,
            runs,
            tuning: plan.tuning,
        })
    }

    fn time<T>(&self, round: usize, contender: Contender<'_, T>) -> Result<(T, f64)> {
        self.workload.reset(self.stream)?;
        timed(|| contender(round))
    }

    /// The baseline's passes of each loop, and whether graphloop gives those and the same bits.
    fn compare(
        &self,
        round: usize,
        theirs: Contender<'_, ()>,
        ours: Contender<'_, Report>,
    ) -> Result<(Vec<u64>, bool)> {
        let Self { stream, workload, .. } = self;
        self.time(round, theirs)?;
        let (passes, bits) = (workload.passes(stream)?, workload.snapshot(stream)?);
        let (report, _) = self.time(round, ours)?;
        let identical = agrees(&report, &passes) && workload.snapshot(stream)? == bits;
        Ok((passes, identical))
    }
}

fn agrees(report: &Report, passes: &[u64]) -> bool {
    report.converged() && report.loops.iter().map(|entry| &entry.iterations).eq(passes)
}
