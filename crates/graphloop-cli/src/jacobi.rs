//! `graphloop jacobi`: one solve under three ways of deciding when to stop, and then an update.

use std::fmt;
use std::hint::black_box;

use anyhow::{Context, Result, bail, ensure};
use graphloop::{Backend, Graph, Stream, Update};
use serde::Serialize;

use crate::args::Common;
use crate::baseline::HostDecided;
use crate::output::{self, Machine};
use crate::work::jacobi::{DIAGONAL, Jacobi, TOLERANCE, right_side};
use crate::work::{Kernels, Workload, enqueue};
use crate::{interrupt, timing};

const OMEGAS: [f32; 2] = [1.0, 0.7];
/// graphloop is told the usual trip count.
const HINT: bool = true;
const GPU_RUNS: usize = 11;

/// |Ax - b| is at most `DIAGONAL / omega` times a sweep's change. The rest is room for rounding.
const TRUE_RESIDUAL_BOUND: f64 = 4.0 * (DIAGONAL * TOLERANCE) as f64;

#[derive(Serialize)]
struct Outcome {
    #[serde(flatten)]
    machine: Machine,
    size: usize,
    lowering: String,
    strategies: Vec<Strategy>,
    true_residual: f64,
    update: Updated,
    /// The checks that failed.
    problems: Vec<String>,
}

#[derive(Serialize)]
struct Strategy {
    name: &'static str,
    iterations: u64,
    residual: f32,
    checksum: String,
    time_us: f64,
}

#[derive(Serialize)]
struct Updated {
    in_place: bool,
    how: String,
    iterations: u64,
    checksum: String,
    true_residual: f64,
}

/// Runs solves, and holds each to the first one of the same weight.
struct Judge<'a> {
    stream: &'a Stream,
    system: &'a Jacobi<'a>,
    first: Option<(u64, Vec<f32>)>,
    problems: Vec<String>,
}

pub fn run(common: &Common, size: u64) -> Result<()> {
    let device = common.device()?;
    let on_cpu = device.backend() == Backend::Cpu;
    let size = fitting(size, if on_cpu { 5 } else { 2 })?;
    let stream = &device.stream()?;
    let kernels = Kernels::load(stream, true)?;
    let system = &Jacobi::new(&kernels, size)
        .with_context(|| format!("cannot set up a system of {size} unknowns"))?;
    let mut judge = Judge { stream, system, first: None, problems: Vec::new() };

    let solve = &system.solve(OMEGAS[0])?;
    // The cpu backend's times mean little, and are not worth dozens of solves.
    let (runs, options) = (if on_cpu { 1 } else { GPU_RUNS }, common.options().tuning(!on_cpu));
    let graph = &stream.capture_with(&options, |s| enqueue(s, &solve.steps, HINT))?;
    timing::settle(graph, stream, solve)?;
    let per_iteration = HostDecided::new(stream, &solve.steps)?;
    let strategies = vec![
        judge.direct(solve, runs)?,
        judge
            .strategy("graph per iteration", solve, runs, || per_iteration.run().map(|()| None))?,
        judge.launched(graph, solve, runs)?,
    ];
    let (lowering, true_residual) = (timing::forms(&graph.explain()), judge.close());

    let solve = &system.solve(OMEGAS[1])?;
    let update = graph.update(stream, |s| enqueue(s, &solve.steps, HINT))?;
    let in_place = update == Update::InPlace;
    if !in_place && device.features().update_in_place {
        judge.problems.push(format!("the graph was {update}"));
    }
    let Strategy { iterations, checksum, .. } = judge.launched(graph, solve, 1)?;
    judge.direct(solve, 1)?;
    let how = update.to_string();
    let update = Updated { in_place, how, iterations, checksum, true_residual: judge.close() };

    let (machine, problems) = (Machine::of(&device), judge.problems);
    let outcome = Outcome { machine, size, lowering, strategies, true_residual, update, problems };
    output::print(&outcome, common.json)?;
    ensure!(outcome.problems.is_empty(), "{}", outcome.problems.join("; "));
    Ok(())
}

/// `size`, if the host has room for this many vectors of it.
fn fitting(size: u64, vectors: u64) -> Result<usize> {
    // A system that overcommits would grant the vectors one by one, and then kill the process.
    let bytes = size * vectors * size_of::<f32>() as u64;
    let mut room = Vec::<u8>::new();
    if !usize::try_from(bytes).is_ok_and(|bytes| black_box(&mut room).try_reserve(bytes).is_ok()) {
        bail!("--size {size} needs {} MiB of host memory, more than there is", bytes >> 20);
    }
    black_box(&room);
    Ok(size as usize)
}

impl Judge<'_> {
    fn direct(&mut self, solve: &Workload, runs: usize) -> Result<Strategy> {
        let stream = self.stream;
        let run = || Ok(enqueue(stream, &solve.steps, HINT).map(|()| None)?);
        self.strategy("host loop", solve, runs, run)
    }

    fn launched(&mut self, graph: &Graph, solve: &Workload, runs: usize) -> Result<Strategy> {
        let (stream, options) = (self.stream, interrupt::launch_options());
        let run = || Ok(Some(graph.launch_with(stream, &options)?.wait()?.loops[0].iterations));
        self.strategy("device loop", solve, runs, run)
    }

    /// Times `run`, which solves and returns the iterations of its report if it has one.
    fn strategy(
        &mut self,
        name: &'static str,
        solve: &Workload,
        runs: usize,
        run: impl Fn() -> Result<Option<u64>>,
    ) -> Result<Strategy> {
        let once =
            |_| solve.reset(self.stream).map_err(Into::into).and_then(|()| timing::timed(&run));
        let (reported, times): (Vec<_>, _) = (0..runs).map(once).collect::<Result<_>>()?;
        let (iterations, x) = (solve.passes(self.stream)?[0], self.stream.read(&self.system.x)?);
        let residual = self.stream.read(&self.system.residual)?[0];
        let (checksum, time_us) = (checksum(&x), timing::median(times));

        if residual.is_nan() || residual > TOLERANCE {
            self.problems.push(format!("the {name} stopped at a residual of {residual:e}"));
        }
        if let Some(wrong) = reported.into_iter().flatten().find(|count| *count != iterations) {
            self.problems.push(format!("the {name} reported {wrong} of {iterations} iterations"));
        }
        match &self.first {
            None => self.first = Some((iterations, x)),
            Some((count, first)) if *count == iterations && bits(first) == bits(&x) => {}
            Some(_) => self.problems.push(format!("the {name} disagrees with the solve before it")),
        }
        Ok(Strategy { name, iterations, residual, checksum, time_us })
    }

    /// Checks and returns the true residual of the solves so far, and forgets them.
    fn close(&mut self) -> f64 {
        let residual = self.first.take().map_or(f64::NAN, |(_, x)| true_residual(&x));
        if residual.is_nan() || residual > TRUE_RESIDUAL_BOUND {
            self.problems.push(format!("the true residual is {residual:e}"));
        }
        residual
    }
}

fn bits(x: &[f32]) -> &[u32] {
    bytemuck::cast_slice(x)
}

/// FNV-1a over 32-bit words.
fn checksum(x: &[f32]) -> String {
    let mix = |hash: u64, word: &u32| (hash ^ u64::from(*word)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", bits(x).iter().fold(0xcbf2_9ce4_8422_2325, mix))
}

/// The largest element of |Ax - b|, or NaN if there is one.
fn true_residual(x: &[f32]) -> f64 {
    let at = |index: usize| x.get(index).copied().map_or(0.0, f64::from);
    let row = |i: usize| {
        let product = f64::from(DIAGONAL) * at(i) - at(i.wrapping_sub(1)) - at(i + 1);
        (product - f64::from(right_side(i))).abs()
    };
    (0..x.len()).map(row).max_by(f64::total_cmp).unwrap_or(0.0)
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { machine, size, lowering, true_residual, update, .. } = self;
        let rows = self.strategies.iter().map(|it| {
            let (residual, time) = (format!("{:.3e}", it.residual), format!("{:.1}", it.time_us));
            [it.name.into(), it.iterations.to_string(), residual, it.checksum.clone(), time]
        });
        let titles = ["strategy", ">iterations", ">residual", "checksum", ">time µs"];
        writeln!(f, "Jacobi solve of {size} unknowns on {machine}\n")?;
        writeln!(f, "{}", output::table(titles, rows))?;
        writeln!(f, "The device loop ran as: {lowering}. True residual: {true_residual:.3e}.")?;
        writeln!(f, "Update to omega {}: {}.", OMEGAS[1], update.how)?;
        let Updated { iterations, true_residual, .. } = update;
        writeln!(f, "It then took {iterations} iterations. True residual: {true_residual:.3e}.")?;
        if self.problems.is_empty() {
            writeln!(f, "All strategies agree, bit for bit.")?;
        }
        if machine.is_cpu() {
            writeln!(f, "This ran on the cpu backend, so its times say nothing about GPUs.")?;
        }
        Ok(())
    }
}
