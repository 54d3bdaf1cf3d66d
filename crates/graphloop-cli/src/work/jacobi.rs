//! Weighted Jacobi sweeps for tridiag(-1, 2.5, -1) x = b, two a pass.

use std::cell::Cell;

use graphloop::internal::cast;
use graphloop::{Buffer, Result, Source};

use super::{Kernels, Loop, Step, THREADS, Test, Value, Workload};

/// The solve ends when no unknown changes by more than this in a sweep.
pub const TOLERANCE: f32 = 1e-5;
pub const DIAGONAL: f32 = 2.5;
const CAP: u64 = 500;
const USUAL_PASSES: u64 = 26;
const MOST_PARTIALS: u32 = 1024;

pub struct Jacobi<'a> {
    kernels: &'a Kernels,
    pub x: Buffer<f32>,
    y: Buffer<f32>,
    b: Buffer<f32>,
    partials: Buffer<u32>,
    /// The largest change of the last sweep.
    pub residual: Buffer<f32>,
    passes: Buffer<u32>,
}

/// An element of b, between 1 and 1.5.
pub fn right_side(index: usize) -> f32 {
    1.0 + (index % 97) as f32 / 192.0
}

impl<'a> Jacobi<'a> {
    pub fn new(kernels: &'a Kernels, size: usize) -> Result<Self> {
        let stream = &kernels.stream;
        Ok(Self {
            kernels,
            x: stream.zeros(size)?,
            y: stream.zeros(size)?,
            b: stream.upload(&(0..size).map(right_side).collect::<Vec<_>>())?,
            partials: stream.zeros(MOST_PARTIALS as usize)?,
            residual: stream.zeros(1)?,
            passes: stream.zeros(1)?,
        })
    }

    /// The solve from x = 0, with the weight `omega`.
    pub fn solve(&self, omega: f32) -> Result<Workload> {
        let Self { kernels, x, y, b, partials, residual, passes } = self;
        let blocks = u32::try_from(x.len().div_ceil(THREADS as usize)).unwrap_or(u32::MAX);
        let (count, size) = (blocks.min(MOST_PARTIALS), Value::Size(x.len() as u64));
        let sweep = |from: &Buffer<f32>, to: &Buffer<f32>| {
            let args = [from.into(), to.into(), b.into(), omega.into(), size.clone()];
            kernels.call("jacobi_sweep", blocks, &args)
        };
        let change = [x.into(), y.into(), partials.into(), size.clone()];
        let finish = [partials.into(), count.into(), residual.into(), passes.into()];
        let steps = vec![Step::Loop(Loop {
            label: "jacobi",
            tests_first: false,
            test: Test::Above(residual.clone(), TOLERANCE),
            cap: CAP,
            hint: USUAL_PASSES,
            passes: passes.clone(),
            body: vec![
                sweep(x, y)?,
                sweep(y, x)?,
                kernels.call("jacobi_change", count, &change)?,
                kernels.decider("jacobi_residual", (1, THREADS), &finish)?,
            ],
        })];
        Ok(Workload { steps, state: vec![cast(x), cast(residual), passes.clone()] })
    }
}

pub(super) fn on_host(source: Source<'_>) -> Source<'_> {
    source
        .host("jacobi_sweep", |launch| {
            let size = launch.value::<u64>(4)? as usize;
            let vector = |index| launch.slice(index).map(|vector| &vector[..size]);
            sweep(vector(0)?, vector(1)?, vector(2)?, launch.value(3)?);
            Ok(())
        })
        .host("jacobi_change", |launch| {
            let (size, blocks) = (launch.value::<u64>(3)? as usize, launch.blocks()[0] as usize);
            let share = |index| {
                launch
                    .slice::<f32>(index)
                    .map(|vector| vector[..size].chunks(size.div_ceil(blocks)))
            };
            for ((x, y), partial) in share(0)?.zip(share(1)?).zip(launch.slice::<u32>(2)?) {
                let changes = x.iter().zip(y).map(|(x, y)| (x.get() - y.get()).abs().to_bits());
                // The bits of a NaN are above those of any magnitude, so it is passed on.
                partial.set(changes.fold(0, u32::max));
            }
            Ok(())
        })
        .host("jacobi_residual", |launch| {
            let partials = &launch.slice::<u32>(0)?[..launch.value::<u32>(1)? as usize];
            launch.slice(2)?[0].set(partials.iter().map(Cell::get).fold(0, u32::max));
            launch.slice::<u32>(3)?[0].update(|passes| passes + 1);
            Ok(())
        })
}

fn sweep(from: &[Cell<f32>], to: &[Cell<f32>], b: &[Cell<f32>], omega: f32) {
    let relaxed = |b: f32, left: f32, own: f32, right: f32| {
        (1.0 - omega) * own + omega * ((b + left + right) * (1.0 / DIAGONAL))
    };
    // With the ends apart, the compiler vectorises the rest.
    for (near, (to, b)) in from.windows(3).zip(to[1..].iter().zip(&b[1..])) {
        to.set(relaxed(b.get(), near[0].get(), near[1].get(), near[2].get()));
    }
    let at = |index: usize| from.get(index).map_or(0.0, Cell::get);
    for end in [0, from.len() - 1] {
        to[end].set(relaxed(b[end].get(), at(end.wrapping_sub(1)), at(end), at(end + 1)));
    }
}

#[cfg(test)]
mod tests {
    use graphloop::{Device, Stop};

    use super::*;
    use crate::work::enqueue;

    #[test]
    fn a_nan_in_one_unknown_stops_the_solve_and_is_reported() -> Result<()> {
        let stream = Device::auto().stream()?;
        let kernels = Kernels::load(&stream, true)?;
        let jacobi = Jacobi::new(&kernels, 5000)?;
        stream.write(&jacobi.b.slice(3333..3334)?, &[f32::NAN])?;
        let steps = jacobi.solve(0.8)?.steps;
        let report = stream.capture(|s| enqueue(s, &steps, true))?.launch(&stream)?.wait()?;
        assert_eq!((report.loops[0].iterations, report.loops[0].stop), (1, Stop::Nan));
        Ok(())
    }
}
