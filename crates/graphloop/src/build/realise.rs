//! Turns a sketch into driver nodes.

use std::collections::HashMap;

use graphloop_driver::control::{Builtin, Op, Row, SwitchEntry, flags};
use graphloop_driver::{
    Address, ConditionHandle, Dependency, EdgeData, Launch, NewNode, RawGraph, RawNode,
};

use super::blueprint::{Sketch, What};
use crate::{Device, Error, Result};

/// The most threads of a control kernel that has many nodes or tallies to go through.
const WIDE: u32 = 128;

/// Where a table of switchable nodes is.
#[derive(Clone, Copy)]
pub(super) struct TablePlace {
    pub address: Address,
    pub len: u32,
}

/// The driver's values for a sketch's nodes and handles.
#[derive(Default)]
pub(super) struct Realised {
    /// In the order of [`Sketch::walk`].
    pub nodes: Vec<RawNode>,
    pub handles: HashMap<usize, ConditionHandle>,
    /// Each switchable node, with its table.
    pub switchable: Vec<(usize, SwitchEntry)>,
}

impl Realised {
    fn steering(&self, op: Op, handle: usize) -> Op {
        Op { handle: self.handles[&handle].0, flags: op.flags | flags::HANDLE, ..op }
    }
}

pub(super) struct Realiser<'a> {
    pub device: &'a Device,
    pub tables: &'a [TablePlace],
}

/// Adds a sketch without switchable nodes to a graph, and returns the nodes that end it.
pub(super) fn append(
    device: &Device,
    sketch: &Sketch,
    graph: RawGraph,
    after: &[RawNode],
) -> Result<Vec<RawNode>> {
    Realiser { device, tables: &[] }.add(sketch, graph, after, &mut Realised::default())
}

impl Realiser<'_> {
    pub fn add(
        &self,
        sketch: &Sketch,
        graph: RawGraph,
        roots_after: &[RawNode],
        out: &mut Realised,
    ) -> Result<Vec<RawNode>> {
        let driver = self.device.driver();
        for node in &sketch.nodes {
            if let What::Conditional { handle, default, .. } = node.what {
                out.handles.insert(handle, driver.condition_create(graph, default)?);
            }
        }
        let mut added: Vec<RawNode> = Vec::with_capacity(sketch.nodes.len());
        for node in &sketch.nodes {
            let after: Vec<_> = if node.after.is_empty() {
                roots_after
                    .iter()
                    .map(|&node| Dependency { node, data: EdgeData::default() })
                    .collect()
            } else {
                node.after
                    .iter()
                    .map(|&(from, data)| Dependency { node: added[from], data })
                    .collect()
            };
            if let What::Conditional { handle, kind, bodies, .. } = &node.what {
                let (raw, graphs) =
                    driver.add_conditional(graph, &after, out.handles[handle], *kind)?;
                added.push(raw);
                out.nodes.push(raw);
                for (body, graph) in bodies.iter().zip(graphs) {
                    self.add(body, graph, &[], out)?;
                }
                continue;
            }
            let raw = self.describe(&node.what, out, |new| driver.add_node(graph, &after, new))?;
            added.push(raw);
            out.nodes.push(raw);
            if let Some((table, guard)) = node.switch {
                let node = driver.make_switchable(raw)?;
                out.switchable
                    .push((table, SwitchEntry { node, low: guard.low, span: guard.span }));
            }
        }
        Ok(sketch.tail.iter().map(|&index| added[index]).collect())
    }

    /// Hands `call` any node but a conditional one, in the driver's terms.
    pub fn describe<T>(
        &self,
        what: &What,
        realised: &Realised,
        call: impl FnOnce(&NewNode<'_>) -> graphloop_driver::Result<T>,
    ) -> Result<T> {
        match what {
            What::Copy(node, _) => Ok(call(&NewNode::CopyOf(*node))?),
            What::Kernel { launch, args, like } => {
                let args: Vec<&[u8]> = args.iter().map(Vec::as_slice).collect();
                let (function, grid, block) = (launch.function, launch.grid, launch.block);
                let launch = Launch {
                    function,
                    grid,
                    block,
                    shared_bytes: launch.shared_bytes,
                    args: &args,
                };
                Ok(call(&NewNode::Kernel { launch, like: *like })?)
            }
            What::Control { kernel, op, handle, table } => {
                let mut op = handle.map_or(**op, |handle| realised.steering(**op, handle));
                let table = table.map(|table| self.tables[table]).filter(|table| table.len > 0);
                if let Some(table) = table {
                    (op.table, op.table_len) = (table.address, table.len);
                }
                let steering = handle.is_some() || table.is_some();
                let items = if *kernel == Builtin::Publish { op.tallies } else { op.table_len };
                self.control(*kernel, steering, items, bytemuck::bytes_of(&op), call)
            }
            What::Row(ops) => {
                let mut row = Row::default();
                for (place, &(op, handle)) in row.iter_mut().zip(ops) {
                    *place = realised.steering(op, handle);
                }
                self.control(Builtin::Row, true, 1, bytemuck::bytes_of(&row), call)
            }
            What::Conditional { .. } => {
                Err(Error::unsupported("a conditional node has no parameters"))
            }
        }
    }

    fn control<T>(
        &self,
        kernel: Builtin,
        steering: bool,
        items: u32,
        argument: &[u8],
        call: impl FnOnce(&NewNode<'_>) -> graphloop_driver::Result<T>,
    ) -> Result<T> {
        let launch = Launch {
            function: self.device.driver().builtin(kernel, steering)?,
            grid: [1; 3],
            block: [items.clamp(1, WIDE), 1, 1],
            shared_bytes: 0,
            args: &[argument],
        };
        Ok(call(&NewNode::Kernel { launch, like: None })?)
    }
}
