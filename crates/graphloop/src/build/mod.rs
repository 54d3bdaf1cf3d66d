//! Building: a plan becomes a blueprint of nodes, and the blueprint becomes driver graphs.

mod blueprint;
mod branches;
mod executable;
mod loops;
mod lower;
mod memory;
mod realise;
mod segments;

use std::sync::Arc;

use graphloop_driver::{RawGraph, RawNode};

pub(crate) use blueprint::{Blueprint, Step};
pub(crate) use executable::Executable;
pub(crate) use lower::Layout;
pub(crate) use memory::ControlMemory;

use crate::device::Owned;
use crate::plan::Planner;
use crate::program::{Outline, Program, standalone};
use crate::trace::stage;
use crate::{Device, Error, Options, Result};

/// Adds a program to a graph that other code will launch, and returns the nodes that end it. That
/// graph then owns all that the nodes use.
pub(crate) fn embed(
    device: &Device,
    program: Program,
    options: &Options,
    graph: RawGraph,
    after: &[RawNode],
) -> Result<Vec<RawNode>> {
    let _stage = stage!("build");
    let (driver, items) = (device.driver(), program.tree()?);
    if let Some(why) = standalone(&items) {
        return Err(Error::unsupported(format!("{why}, and other code began this capture"))
            .remedy("Let graphloop begin the capture."));
    }
    let outline = Outline::new(&items, false);
    let choices =
        Planner { outline: &outline, can: device.can(), options, embedded: true }.first()?;
    let memory = ControlMemory::new(device, &outline)?.map(Arc::new);
    if let Some(memory) = &memory {
        // No launch of ours will come to do it.
        let stream = Owned::new(device, driver.stream_create()?);
        memory.reset(stream.raw(), 0)?;
        driver.stream_synchronize(stream.raw())?;
    }
    let layout = Layout { device, outline: &outline, memory: memory.as_deref(), embedded: true };
    let blueprint = layout.lower(&items, &choices)?;
    driver.graph_retain(graph, Box::new((program, items, memory.clone())))?;
    match blueprint.pieces.first() {
        Some(blueprint::Piece::Drawn(sketch)) => realise::append(device, sketch, graph, after),
        _ => Ok(after.to_vec()),
    }
}
