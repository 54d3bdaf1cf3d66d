//! From a program to stages, their memory and their barriers, for the layout that costs least.

mod banks;
mod barriers;
mod coalesce;
mod confine;
mod cost;
mod fuse;
mod lower;
mod memory;
mod order;
mod split;
mod steps;
pub mod tiles;
mod windows;

pub use cost::{most_cycles, pass_cycles};
pub use steps::*;

use crate::ir::Program;
use crate::{Device, Error, Layout};

pub const WARP: i64 = 32;
/// One block takes about as long over this many elements as the grid takes over a barrier.
const GRAIN: i64 = 2048;
/// Compilers take minutes over larger kernels.
const MAX_VALUES: usize = 20_000;
const MAX_STAGES: usize = 1000;
/// What a thread can keep in registers and the L1 cache.
const MAX_THREAD_BYTES: i64 = 1024;
/// A launch passes at most 4 KiB.
const MAX_ARGUMENTS: usize = 500;

fn check_size(program: &Program) -> Result<(), Error> {
    if program.nodes.len() > MAX_VALUES {
        return Err(Error::TooLarge(MAX_VALUES, "values"));
    }
    if program.arguments.len() > MAX_ARGUMENTS {
        return Err(Error::TooLarge(MAX_ARGUMENTS, "inputs and outputs"));
    }
    Ok(())
}

/// For one of many lanes, each of which gets a thread or a block.
pub fn best_of_lanes(program: &Program, device: &Device, lanes: u32) -> Result<Plan, Error> {
    check_size(program)?;
    let sizes = device.layout.map_or(vec![1, 32, 128, 512], |layout| vec![layout.threads]);
    let plans = sizes.into_iter().map(|threads| {
        let plan = plan(program, Layout::new(1, threads, 0), device)?;
        let spills = plan.is_serial() && plan.shared_bytes + plan.global_bytes > MAX_THREAD_BYTES;
        // A block for each lane must gain clearly, since it loses more where the estimate is off.
        let margin = if spills {
            f64::INFINITY
        } else if plan.is_serial() {
            1.0
        } else {
            1.5
        };
        let cycles = margin * plan.cycles * plan.waves(lanes, device);
        Ok(Plan { cycles, ..plan })
    });
    let plans = plans.collect::<Result<Vec<_>, _>>()?;
    Ok(plans.into_iter().min_by(|a, b| a.cycles.total_cmp(&b.cycles)).expect("there are sizes"))
}

pub fn best(program: &Program, device: &Device) -> Result<Plan, Error> {
    check_size(program)?;
    let best = device
        .layout
        .map_or_else(|| search(program, device), |layout| plan(program, layout, device))?;
    let unsplit = plan(program, Layout::new(1, WARP as u32, 0), device)?;
    Ok(Plan { separate_cycles: cost::separately(&unsplit, device), ..best })
}

fn search(program: &Program, device: &Device) -> Result<Plan, Error> {
    // The size of the grid matters most, so it is settled before that of the blocks.
    let mut best = plan(program, Layout::new(1, 512, 0), device)?;
    let grids = [8, 16, 32, 64].into_iter().filter(|blocks| *blocks < device.processors);
    for blocks in grids.chain([device.processors]) {
        for replicated in [1, 128, 1024, 4096] {
            keep_better(&mut best, program, Layout::new(blocks, 512, replicated), device);
        }
    }
    if split::has_wide_product(program, device.processors) {
        for row_groups in [2, 4, 8, 16, 32, 64] {
            let layout = Layout { row_groups, ..Layout::new(device.processors, 512, 128) };
            keep_better(&mut best, program, layout, device);
        }
    }
    for threads in [256, 128, 1024] {
        let layout = Layout { threads, ..best.layout };
        keep_better(&mut best, program, layout, device);
    }
    // Smaller shares of a large tensor stay in the caches from stage to stage, which the estimates
    // do not know. So these win a tie.
    let largest = best.stages().iter().map(|(stage, _)| stage.elements).max().unwrap_or(0);
    let (mut blocks, least) = (4 * device.processors, best.cycles);
    while device.is_ordinary && i64::from(blocks) * GRAIN <= largest {
        let rival = plan(program, Layout::new(blocks, 256, 1), device);
        best =
            rival.ok().filter(|rival| rival.cycles < 1.1 * least.min(best.cycles)).unwrap_or(best);
        blocks *= 2;
    }
    Ok(best)
}

fn keep_better(best: &mut Plan, program: &Program, layout: Layout, device: &Device) {
    match plan(program, layout, device) {
        // The simpler layouts come first, and the estimates are rough.
        Ok(rival) if rival.cycles < 0.95 * best.cycles => *best = rival,
        _ => {}
    }
}

fn plan(program: &Program, layout: Layout, device: &Device) -> Result<Plan, Error> {
    let (program, pinned) = split::reductions(program, layout, device);
    let fusion = fuse::decide(&program, &pinned);
    let mut plan = lower::stages(&program, &fusion, &pinned, layout);
    if plan.stages().len() > MAX_STAGES {
        return Err(Error::TooLarge(MAX_STAGES, "stages"));
    }
    coalesce::copies(&mut plan, device);
    if device.is_ordinary {
        confine::scalars(&mut plan);
    }
    tiles::find(&mut plan, device);
    windows::before_stages(&mut plan, device);
    order::by_barriers(&mut plan, device);
    memory::assign(&mut plan, device);
    if !plan.is_serial() {
        windows::before_loops(&mut plan, device);
    }
    barriers::insert(&mut plan, device);
    plan.cycles = cost::cycles(&plan, device);
    Ok(plan)
}

/// How many consecutive elements of a spread tensor fall to each block, at this many instructions
/// for each. They are whole rows, so that tensors with the same rows are spread alike, unless the
/// rows are long and too few for half of the blocks.
fn chunk(shape: &[i64], blocks: u32, instructions: f64) -> i64 {
    let (mut rows, size, blocks) = (1, crate::ir::elements(shape), i64::from(blocks));
    for extent in shape {
        let is_long = (size / rows) as f64 * (instructions / 64.0).max(1.0) > GRAIN as f64;
        if rows == 1 || (2 * rows <= blocks && is_long) {
            rows *= extent;
        }
    }
    ceil_div(rows, blocks) * (size / rows)
}

pub fn ceil_div(a: i64, b: i64) -> i64 {
    (a + b - 1) / b
}

impl Layout {
    /// Whether every block should compute all of a tensor, for this many instructions in all.
    fn replicates(self, elements: i64, work: f64) -> bool {
        let most = self.replicated;
        self.blocks > 1 && elements <= i64::from(most) && work <= 64.0 * f64::from(most)
    }
}
