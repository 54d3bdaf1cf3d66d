//! The data that the named tests work on, and the comparison of a graph with the direct run.

use std::fmt::Debug;
use std::sync::Arc;

use graphloop::{
    Buffer, Error, ErrorKind, Graph, Loop, Lowering, Report, Result, Stop, Stream, internal,
};
use graphloop_driver::Driver;

use crate::support::kernels::hash;
use crate::support::{Decide, Form, Kernels, Outcome, Rig};

/// A cap that a driver without conditional nodes can still unroll to.
pub const CAP: u64 = 20;
/// Several blocks of the `mix` kernel, the last one partly filled.
const WORDS: usize = 200;

/// Two vectors that every kernel stirs, and two integers to decide on.
pub struct Scene {
    pub rig: Rig,
    pub kernels: Kernels,
    pub a: Buffer<u32>,
    pub b: Buffer<u32>,
    pub n: Buffer<i32>,
    pub m: Buffer<i32>,
    all: Buffer<u32>,
}

impl Scene {
    pub fn new(rig: &Rig) -> Result<Self> {
        Self::of_size(rig, WORDS)
    }

    pub fn of_size(rig: &Rig, words: usize) -> Result<Self> {
        let all = rig.stream.zeros::<u32>(2 + 2 * words)?;
        let integer = |at| all.slice(at..=at).map(|word| internal::cast(&word));
        let (n, m) = (integer(0)?, integer(1)?);
        let (a, b) = (all.slice(2..2 + words)?, all.slice(2 + words..)?);
        Ok(Self { rig: rig.clone(), kernels: rig.kernels.clone(), a, b, n, m, all })
    }

    pub fn with_form(self, form: Form) -> Self {
        Self { kernels: self.kernels.form(form), ..self }
    }

    /// Gives the vectors their first values, and `n` and `m` these.
    pub fn reset(&self, [n, m]: [i32; 2]) -> Result<()> {
        let vectors = (2..self.all.len()).map(|at| hash(at as u32, 0));
        let words: Vec<_> = [n as u32, m as u32].into_iter().chain(vectors).collect();
        self.rig.stream.write(&self.all, &words)
    }

    pub fn bits(&self) -> Result<Vec<u32>> {
        self.rig.stream.read(&self.all)
    }

    pub fn value(&self, of: &Buffer<i32>) -> Result<i32> {
        Ok(self.rig.stream.read(of)?[0])
    }

    /// Two kernels that leave a trace of `salt`, and of their place in the order of all work.
    pub fn work(&self, s: &Stream, salt: u32) -> Result<()> {
        self.kernels.mix(s, [&self.a, &self.b], salt, Decide::Nothing)?;
        self.kernels.mix(s, [&self.b, &self.a], salt, Decide::Nothing)
    }

    /// Work that ends in a one-block kernel, which takes 1 from `left`.
    pub fn pass(&self, s: &Stream, salt: u32, left: &Buffer<i32>) -> Result<()> {
        self.kernels.mix(s, [&self.a, &self.b], salt, Decide::Nothing)?;
        self.kernels.reduce(s, [&self.b, &self.a], salt, Decide::Add(left, -1))
    }

    /// A loop that makes `n` passes, with work after it.
    pub fn countdown(&self, s: &Stream, limits: &Loop, salt: u32) -> Result<()> {
        s.while_loop("countdown", self.n.greater(0), limits.clone(), |s| {
            self.pass(s, salt, &self.n)
        })?;
        self.work(s, salt + 1)
    }

    /// The bits that `program` leaves when it runs directly. The data is reset afterwards.
    pub fn directly(
        &self,
        start: [i32; 2],
        program: impl FnOnce(&Stream) -> Result<()>,
    ) -> Result<Vec<u32>> {
        self.reset(start)?;
        program(&self.rig.stream)?;
        let bits = self.bits()?;
        self.reset(start).map(|()| bits)
    }

    /// Launches `graph` from `start`, and requires the bits that `program` leaves directly.
    #[track_caller]
    pub fn check(
        &self,
        graph: &Graph,
        start: [i32; 2],
        program: impl FnOnce(&Stream) -> Result<()>,
    ) -> Outcome<Report> {
        let expected = self.directly(start, program)?;
        let report = self.rig.run(graph)?;
        let wrong = self.bits()?.iter().zip(expected).position(|(got, wanted)| *got != wanted);
        assert_eq!(wrong, None, "this word differs, from {start:?}\n{}", graph.diagram());
        Ok(report)
    }
}

/// Each loop's entries, passes and reason to stop.
pub fn loops(report: &Report) -> Vec<(u64, u64, Stop)> {
    report.loops.iter().map(|of| (of.entries, of.iterations, of.stop)).collect()
}

/// How often each side of each branch was taken.
pub fn taken(report: &Report) -> Vec<Vec<u64>> {
    report.branches.iter().map(|of| of.taken.clone()).collect()
}

pub fn lowerings(graph: &Graph) -> Vec<Lowering> {
    graph.explain().entries.iter().map(|entry| entry.lowering).collect()
}

/// Requires an error of this kind that has all these words.
#[track_caller]
pub fn refused<T: Debug>(result: Result<T>, kind: ErrorKind, words: &[&str]) -> Error {
    let error = result.expect_err("it must be refused");
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "{word:?} is not in: {error}");
    }
    error
}

/// The driver, to do what another library would.
pub fn driver(rig: &Rig) -> Arc<dyn Driver> {
    // SAFETY: the tests pass it only handles and addresses that are alive.
    unsafe { internal::driver_of(&rig.device) }
}

pub fn raw(stream: &Stream) -> graphloop_driver::RawStream {
    graphloop_driver::RawStream(stream.as_raw() as usize)
}
