//! Conjugate gradients in candle's tensor operations, looping on the GPU, timed beside the same
//! solver with an ordinary `while`.
//!
//!     cargo run --release --features candle --example candle

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor, Var};
use graphloop::Loop;
use graphloop::candle::{buffer, capture};

const SIZE: usize = 256;
/// For the square of the residual's norm.
const TOLERANCE: f32 = 1e-8;
const MOST_PASSES: u64 = 1000;

/// The solution, the residual, the direction, and the square of the residual's norm.
type State = [Tensor; 4];

fn dot(x: &Tensor, y: &Tensor) -> candle_core::Result<Tensor> {
    (x * y)?.sum_all()
}

fn start(b: &Tensor) -> candle_core::Result<State> {
    Ok([b.zeros_like()?, b.clone(), b.clone(), dot(b, b)?])
}

fn step(a: &Tensor, [x, r, p, rr]: &State) -> candle_core::Result<State> {
    let ap = a.matmul(p)?;
    let alpha = (rr / dot(p, &ap)?)?;
    let x = (x + p.broadcast_mul(&alpha)?)?;
    let r = (r - ap.broadcast_mul(&alpha)?)?;
    let next = dot(&r, &r)?;
    let p = (&r + p.broadcast_mul(&(&next / rr)?)?)?;
    Ok([x, r, p, next])
}

/// candle's own loop, which reads the residual in every pass.
fn solve_on_the_host(a: &Tensor, b: &Tensor) -> Result<(Tensor, u64)> {
    let (mut state, mut passes) = (start(b)?, 0);
    while passes < MOST_PASSES && state[3].to_scalar::<f32>()? > TOLERANCE {
        (state, passes) = (step(a, &state)?, passes + 1);
    }
    Ok((state[0].clone(), passes))
}

fn median(mut solve: impl FnMut() -> Result<()>) -> Result<Duration> {
    let time = |_| {
        let start = Instant::now();
        solve().map(|()| start.elapsed())
    };
    let mut times = (0..21).map(time).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times[times.len() / 2])
}

fn main() -> Result<()> {
    let device = Device::new_cuda(0)?;
    // A screened Poisson equation on a line, as a dense matrix.
    let entry =
        |at: usize| [2.02, -1.0].get((at / SIZE).abs_diff(at % SIZE)).map_or(0f32, |&it| it);
    let a = Tensor::from_iter((0..SIZE * SIZE).map(entry), &device)?.reshape((SIZE, SIZE))?;
    let b = Tensor::from_iter((0..SIZE).map(|at| (at * at % 17) as f32), &device)?.unsqueeze(1)?;

    // A graph works on fixed memory, so the state is set in place.
    let variables: Vec<Var> = start(&b)?.iter().map(Var::from_tensor).collect::<Result<_, _>>()?;
    let set = |new: State| variables.iter().zip(&new).try_for_each(|(to, from)| to.set(from));
    let state: State = std::array::from_fn(|at| variables[at].detach());

    let graph = capture(&device, |s| {
        set(start(&b)?)?;
        let going = buffer::<f32>(&state[3])?.greater(TOLERANCE);
        s.while_loop("cg", going, Loop::capped(MOST_PASSES), |_| Ok(set(step(&a, &state)?)?))?;
        Ok(())
    })?;
    while graph.is_tuning() {
        graph.launch()?.wait()?;
    }

    let passes = graph.launch()?.wait()?.loops[0].iterations;
    let (expected, expected_passes) = solve_on_the_host(&a, &b)?;
    ensure!(passes == expected_passes && passes < MOST_PASSES, "{passes} passes");
    ensure!(state[0].to_vec2::<f32>()? == expected.to_vec2::<f32>()?, "the solutions differ");
    println!("{}\n{SIZE} unknowns, {passes} passes, the same bits", graph.explain());

    let ours = median(|| Ok(graph.launch()?.wait().map(drop)?))?;
    let own = median(|| solve_on_the_host(&a, &b).map(drop))?;
    // With this cache candle uploads no shapes, which is the fastest that its own loop can go.
    let _cached = device.as_cuda_device()?.enable_cuda_graph_htod_cache();
    let cached = median(|| solve_on_the_host(&a, &b).map(drop))?;
    for (name, time) in [("candle", own), ("candle, cached shapes", cached), ("graphloop", ours)] {
        println!("{name:22}{:8} µs {:6.1}x", time.as_micros(), time.div_duration_f64(ours));
    }
    Ok(())
}
