//! A chain of dependent kernels, the last of which decides: alone, in a loop, or in branches.

use graphloop::internal::cast;
use graphloop::{Buffer, Result, Source};

use super::kernels::{Decision, decide, vectors};
use super::{Kernels, Loop, Step, THREADS, Test, Workload};

/// Far beyond any trip count, as a cap is that only guards against a runaway.
const CAP: u64 = 1_000_000;

pub struct Chain<'a> {
    kernels: &'a Kernels,
    length: u32,
    blocks: u32,
    vectors: [Buffer<f32>; 2],
    decision: Decision,
}

impl<'a> Chain<'a> {
    /// `length` kernels, an odd number, of `blocks` blocks. The last of several has one thread.
    pub fn new(kernels: &'a Kernels, length: u32, blocks: u32) -> Result<Self> {
        let vector = || kernels.stream.zeros((blocks * THREADS) as usize);
        let (vectors, decision) = ([vector()?, vector()?], Decision::new(&kernels.stream)?);
        Ok(Self { kernels, length, blocks, vectors, decision })
    }

    /// One pass, in which `gain` is an argument of all kernels but the last.
    pub fn pass(&self, gain: f32, trips: u32) -> Result<Vec<Step>> {
        let Self { kernels, blocks, vectors: [x, y], .. } = self;
        let (decision, trips) = ((&self.decision.words).into(), trips.into());
        if self.length == 1 {
            let args = [x.into(), decision, trips];
            return Ok(vec![kernels.decider("chain_alone", (*blocks, THREADS), &args)?]);
        }
        let turns = [(x, y), (y, x)].into_iter().cycle().take(self.length as usize - 1);
        turns
            .map(|(from, to)| {
                kernels.call("chain_step", *blocks, &[from.into(), to.into(), gain.into()])
            })
            .chain([kernels.decider("chain_decide", (1, 1), &[decision, trips])])
            .collect()
    }

    /// A do-while loop of `trips` passes.
    pub fn repeated(&self, trips: u32) -> Result<Workload> {
        Ok(self.workload(vec![Step::Loop(Loop {
            label: "chain",
            tests_first: false,
            test: self.decision.go.clone(),
            cap: CAP,
            hint: trips.into(),
            passes: self.decision.made.clone(),
            body: self.pass(1.0, trips)?,
        })]))
    }

    /// `count` branches in a row, each around one pass.
    pub fn branches(&self, count: usize, taken: bool) -> Result<Workload> {
        let test = Test::Flag(self.kernels.stream.upload(&[taken.into()])?);
        Ok(self.workload(vec![Step::If { label: "chain", test, body: self.pass(1.0, 0)? }; count]))
    }

    pub fn workload(&self, steps: Vec<Step>) -> Workload {
        let state = self.vectors.iter().map(cast).chain([self.decision.words.clone()]).collect();
        Workload { steps, state }
    }
}

pub(super) fn on_host(source: Source<'_>) -> Source<'_> {
    source
        .host("chain_step", |launch| {
            let ([from, to], gain) = (vectors(launch)?, launch.value::<f32>(2)?);
            for (i, to) in to.iter().enumerate() {
                to.set(from[(i + 300) % from.len()].get() + if i % 3 == 0 { 0.5 } else { gain });
            }
            Ok(())
        })
        .host("chain_decide", |launch| {
            let decision = launch.slice::<u32>(0)?;
            decide(decision, decision[0].get() + 1 < launch.value(1)?);
            Ok(())
        })
        .host("chain_alone", |launch| {
            let ([x], decision) = (vectors(launch)?, launch.slice::<u32>(1)?);
            x.iter().for_each(|x| x.set(x.get() + 1.0));
            decide(decision, decision[0].get() + 1 < launch.value(2)?);
            Ok(())
        })
}
