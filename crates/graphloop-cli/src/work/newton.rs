//! Newton's method around conjugate gradient, with a branch that shortens long steps.
//!
//! The problem is tridiag(-1, 2.05, -1) u + 0.1 u³ = b.

use std::cell::Cell;

use graphloop::internal::cast;
use graphloop::{Buffer, HostLaunch, Result, Source};

use super::jacobi::right_side;
use super::kernels::{Decision, OnHost, decide, vectors};
use super::{Kernels, Loop, Step, THREADS, Value, Workload};

// The fields of the kernels' `struct Scalars`.
const SQUARED_RESIDUAL: usize = 0;
const GOAL: usize = 1;
const SHORTENING: usize = 2;

/// The solve from u = 0, with an unknown for each thread of `blocks` blocks.
pub fn solve(kernels: &Kernels, blocks: u32) -> Result<Workload> {
    let (stream, size) = (&kernels.stream, (blocks * THREADS) as usize);
    let mut state = Vec::new();
    let mut floats = |len| -> Result<Value> {
        let buffer: Buffer<f32> = stream.zeros(len)?;
        state.push(cast(&buffer));
        Ok((&buffer).into())
    };
    let [u, r, p, q, d] =
        &[floats(size)?, floats(size)?, floats(size)?, floats(size)?, floats(size)?];
    let [rr, pq, scalars] = &[floats(blocks as usize)?, floats(blocks as usize)?, floats(3)?];
    let b = &Value::from(&stream.upload(&(0..size).map(right_side).collect::<Vec<_>>())?);
    let (newton, cg, too_long) =
        (Decision::new(stream)?, Decision::new(stream)?, Decision::new(stream)?);
    state.extend([&newton, &cg, &too_long].map(|decision| decision.words.clone()));

    let owned = |args: &[&Value]| args.iter().copied().cloned().collect::<Vec<_>>();
    let call = |name, args: &[&Value]| kernels.call(name, blocks, &owned(args));
    let decider = |name, args: &[&Value], decision: &Decision| {
        let args = [owned(args), vec![(&decision.words).into()]].concat();
        kernels.decider(name, (1, 1), &args)
    };
    let count = &Value::from(blocks);
    let residual = call("newton_residual", &[u, b, r, p, d, rr])?;
    let inner = Loop {
        label: "cg",
        tests_first: true,
        test: cg.go.clone(),
        cap: 1000,
        hint: 12,
        passes: cg.made.clone(),
        body: vec![
            call("cg_apply", &[u, p, q, pq])?,
            call("cg_advance", &[p, q, d, r, pq, rr, scalars])?,
            call("cg_turn", &[r, p, rr, scalars])?,
            decider("cg_decide", &[rr, count, scalars], &cg)?,
        ],
    };
    let shorten = vec![call("step_shorten", &[d, scalars])?];
    let outer = Loop {
        label: "newton",
        tests_first: false,
        test: newton.go.clone(),
        cap: 100,
        hint: 6,
        passes: newton.made.clone(),
        body: vec![
            decider("cg_start", &[rr, count, scalars], &cg)?,
            Step::Loop(inner),
            call("step_measure", &[d, pq])?,
            decider("step_decide", &[pq, count, scalars], &too_long)?,
            Step::If { label: "too long", test: too_long.go.clone(), body: shorten },
            call("step_take", &[d, u])?,
            residual.clone(),
            decider("newton_decide", &[rr, count], &newton)?,
        ],
    };
    Ok(Workload { steps: vec![residual, Step::Loop(outer)], state })
}

fn stencil(v: &[Cell<f32>], i: usize) -> f32 {
    let at = |index: usize| v.get(index).map_or(0.0, Cell::get);
    2.05 * at(i) - at(i.wrapping_sub(1)) - at(i + 1)
}

/// Leaves each block's share of a dot product.
fn dot(partials: &[Cell<f32>], a: &[Cell<f32>], b: &[Cell<f32>]) {
    let shares = a.chunks(THREADS as usize).zip(b.chunks(THREADS as usize));
    for (partial, (a, b)) in partials.iter().zip(shares) {
        partial.set(a.iter().zip(b).map(|(a, b)| a.get() * b.get()).sum());
    }
}

/// Adds up `count` partial sums at an argument.
fn total(launch: &HostLaunch<'_>, index: usize, count: u32) -> OnHost<f32> {
    Ok(launch.slice::<f32>(index)?[..count as usize].iter().map(Cell::get).sum())
}

/// What a deciding kernel starts from: the dot product, and how many terms it has.
fn reduced(launch: &HostLaunch<'_>) -> OnHost<(f32, f32)> {
    let count = launch.value(1)?;
    Ok((total(launch, 0, count)?, (count * THREADS) as f32))
}

fn add_scaled(to: &[Cell<f32>], scale: f32, from: &[Cell<f32>]) {
    to.iter().zip(from).for_each(|(to, from)| to.set(to.get() + scale * from.get()));
}

pub(super) fn on_host(source: Source<'_>) -> Source<'_> {
    cg_on_host(source)
        .host("newton_residual", |launch| {
            let [u, b, r, p, d] = vectors(launch)?;
            for i in 0..u.len() {
                r[i].set(b[i].get() - stencil(u, i) - 0.1 * u[i].get().powi(3));
                p[i].set(r[i].get());
                d[i].set(0.0);
            }
            dot(launch.slice(5)?, r, r);
            Ok(())
        })
        .host("step_measure", |launch| {
            let [d] = vectors(launch)?;
            dot(launch.slice(1)?, d, d);
            Ok(())
        })
        .host("step_decide", |launch| {
            let (squared, size) = reduced(launch)?;
            let shortening = (size / squared).sqrt();
            launch.slice(2)?[SHORTENING].set(shortening);
            decide(launch.slice(3)?, shortening < 1.0);
            Ok(())
        })
        .host("step_shorten", |launch| {
            let ([d], shortening) = (vectors(launch)?, launch.slice::<f32>(1)?[SHORTENING].get());
            d.iter().for_each(|d| d.set(d.get() * shortening));
            Ok(())
        })
        .host("step_take", |launch| vectors(launch).map(|[d, u]| add_scaled(u, 1.0, d)))
        .host("newton_decide", |launch| {
            let (squared, size) = reduced(launch)?;
            decide(launch.slice(2)?, squared > 1e-10 * size);
            Ok(())
        })
}

fn cg_on_host(source: Source<'_>) -> Source<'_> {
    source
        .host("cg_start", |launch| {
            let ((squared, _), scalars) = (reduced(launch)?, launch.slice(2)?);
            scalars[SQUARED_RESIDUAL].set(squared);
            scalars[GOAL].set(1e-8 * squared);
            launch.slice::<u32>(3)?[1].set((squared > 0.0).into());
            Ok(())
        })
        .host("cg_apply", |launch| {
            let [u, p, q] = vectors(launch)?;
            for (i, q) in q.iter().enumerate() {
                q.set(stencil(p, i) + 0.3 * u[i].get() * u[i].get() * p[i].get());
            }
            dot(launch.slice(3)?, p, q);
            Ok(())
        })
        .host("cg_advance", |launch| {
            let ([p, q, d, r], scalars) = (vectors(launch)?, launch.slice::<f32>(6)?);
            let alpha = scalars[SQUARED_RESIDUAL].get() / total(launch, 4, launch.blocks()[0])?;
            add_scaled(d, alpha, p);
            add_scaled(r, -alpha, q);
            dot(launch.slice(5)?, r, r);
            Ok(())
        })
        .host("cg_turn", |launch| {
            let ([r, p], scalars) = (vectors(launch)?, launch.slice::<f32>(3)?);
            let beta = total(launch, 2, launch.blocks()[0])? / scalars[SQUARED_RESIDUAL].get();
            p.iter().zip(r).for_each(|(p, r)| p.set(r.get() + beta * p.get()));
            Ok(())
        })
        .host("cg_decide", |launch| {
            let ((squared, _), scalars) = (reduced(launch)?, launch.slice(2)?);
            scalars[SQUARED_RESIDUAL].set(squared);
            decide(launch.slice(3)?, squared > scalars[GOAL].get());
            Ok(())
        })
}
