//! Solves a linear system by Jacobi's method. The device decides when it has converged.

mod support;

use anyhow::ensure;
use graphloop::{Grid, Loop};

const N: usize = 1 << 14;
const TOLERANCE: f32 = 1e-5;

fn main() -> anyhow::Result<()> {
    let device = support::device()?;
    let relax = device.load(&support::jacobi())?.kernel("relax")?;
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

    let error = support::true_residual(&stream.read(&x)?, &wave);
    println!("{}\n{report}\ntrue residual: {error:.2e}", graph.explain());
    ensure!(report.converged() && error < TOLERANCE.into(), "the system is not solved");
    Ok(())
}
