//! Loads the workloads' kernels, and makes calls of them.

use std::cell::Cell;

use graphloop::{Backend, Buffer, HostLaunch, Module, Result, Source, Stream};
use graphloop_driver::control::Guard;

use super::{Call, Step, THREADS, Test, Value, chain, jacobi, newton};

const PTX: &str = include_str!("../../kernels/workloads.ptx");
const HIP: &str = concat!("#define USE_GUARD_MACRO\n", include_str!("../../kernels/workloads.cu"));

/// What a host closure gives: an error is a kernel fault.
pub(super) type OnHost<T> = std::result::Result<T, String>;

/// The loaded kernels, and the stream that runs them.
pub struct Kernels {
    pub stream: Stream,
    module: Module,
    /// The last argument of every kernel, where they use the guard macro.
    guard: Option<Value>,
}

impl Kernels {
    /// Without `guardable`, graphloop must treat them like a closed library's kernels.
    pub fn load(stream: &Stream, guardable: bool) -> Result<Self> {
        let source = Source::new().ptx(PTX).hip(HIP).guardable(guardable);
        let source = newton::on_host(jacobi::on_host(chain::on_host(source)));
        // A null guard lets the kernel run, and is not the marker that graphloop looks for.
        let guard = Value::Guard(if guardable { bytemuck::cast(Guard::MARKER) } else { [0; 2] });
        Ok(Self {
            stream: stream.clone(),
            module: stream.device().load(&source)?,
            guard: (stream.device().backend() == Backend::Hip).then_some(guard),
        })
    }

    /// A launch of full blocks.
    pub(super) fn call(&self, name: &str, blocks: u32, args: &[Value]) -> Result<Step> {
        self.step(name, (blocks, THREADS), args, false)
    }

    /// A launch of `(blocks, threads)` that writes the condition that is read next.
    pub(super) fn decider(&self, name: &str, grid: (u32, u32), args: &[Value]) -> Result<Step> {
        self.step(name, grid, args, true)
    }

    fn step(&self, name: &str, grid: (u32, u32), args: &[Value], decides: bool) -> Result<Step> {
        let (kernel, (blocks, threads)) = (self.module.kernel(name)?, grid);
        let args = args.iter().chain(&self.guard).cloned().collect();
        Ok(Step::Call(Call { kernel, blocks, threads, args, decides }))
    }
}

/// The kernels' `struct Decision`.
pub(super) struct Decision {
    pub words: Buffer<u32>,
    pub made: Buffer<u32>,
    pub go: Test,
}

impl Decision {
    pub fn new(stream: &Stream) -> Result<Self> {
        let words = stream.zeros(2)?;
        Ok(Self { made: words.slice(..1)?, go: Test::Flag(words.slice(1..)?), words })
    }
}

/// The kernels' `decide`.
pub(super) fn decide(decision: &[Cell<u32>], go: bool) {
    decision[0].set(decision[0].get() + 1);
    decision[1].set(go.into());
}

/// The first `N` arguments, as vectors with one element for each thread of the grid.
pub(super) fn vectors<'a, const N: usize>(
    launch: &'a HostLaunch<'_>,
) -> OnHost<[&'a [Cell<f32>]; N]> {
    let threads = launch.blocks()[0] as usize * launch.threads()[0] as usize;
    let mut vectors = [&[][..]; N];
    for (index, vector) in vectors.iter_mut().enumerate() {
        *vector = &launch.slice(index)?[..threads];
    }
    Ok(vectors)
}
