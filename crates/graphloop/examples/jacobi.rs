//! Solves a linear system by Jacobi's method. The device decides when it has converged.

mod support;

use anyhow::ensure;
use graphloop::{Grid, Loop, Source};

const N: usize = 1 << 14;
const TOLERANCE: f32 = 1e-5;

fn main() -> anyhow::Result<()> {
    let device = support::device()?;
    let relax =
        device.load(&Source::new().cuda(include_str!("support/jacobi.cu")))?.kernel("relax")?;
    let stream = device.stream()?;
    let wave: Vec<f32> = (0..N).map(|i| (i as f32 / 100.0).sin()).collect();
    let (b, residual) = (stream.upload(&wave)?, stream.zeros::<f32>(1)?);
    let (x, next) = (stream.zeros::<f32>(N)?, stream.zeros::<f32>(N)?);
    let grid = Grid::covering(N, 256);

    let graph = stream.capture(|s| {
        s.do_while("jacobi", residual.greater(TOLERANCE), Loop::capped(1000), |s| {
            s.fill(&residual, 0.0)?;
            // SAFETY: these are the kernel's parameters, and each vector has N elements.
            unsafe { s.launch(&relax, grid, &[&next, &residual, &x, &b, &(N as u32)]) }?;
            s.copy(&x, &next)
        })?;
        Ok(())
    })?;
    let report = graph.launch(&stream)?.wait()?;

    let error = true_residual(&stream.read(&x)?, &wave);
    println!("{}\n{report}\ntrue residual: {error:.2e}", graph.explain());
    ensure!(report.converged() && error < TOLERANCE.into(), "the system is not solved");
    Ok(())
}

/// The largest residual of `x`, worked out in `f64`.
fn true_residual(x: &[f32], b: &[f32]) -> f64 {
    let at = |i: usize| x.get(i).copied().map_or(0.0, f64::from);
    let error = |i: usize| f64::from(b[i]) + at(i.wrapping_sub(1)) + at(i + 1) - 3.0 * at(i);
    (0..x.len()).map(|i| error(i).abs()).max_by(f64::total_cmp).unwrap_or(0.0)
}
