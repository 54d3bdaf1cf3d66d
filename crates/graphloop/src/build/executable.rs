//! One plan, instantiated; and its update in place.

use graphloop_driver::control::{SwitchEntry, SwitchTable};
use graphloop_driver::{
    Address, DriverError, Pinned, RawExec, RawGraph, RawNode, RawStream, UpdateOutcome,
};

use super::blueprint::{Blueprint, Piece, Sketch, Step, What};
use super::realise::{Realised, Realiser, TablePlace};
use crate::device::Owned;
use crate::plan::Choices;
use crate::program::{Item, Outline, segments};
use crate::{Device, Error, Result};

pub(crate) struct Executable {
    pub choices: Choices,
    pub script: Vec<Step>,
    pieces: Vec<Built>,
    signature: Vec<u64>,
    tables: Option<Tables>,
    /// Whether the next launch must first put the switchable nodes on the device.
    needs_upload: bool,
}

struct Built {
    exec: Owned<RawExec>,
    /// A graph with switchable nodes takes updates node by node, by these handles.
    by_node: Option<(Owned<RawGraph>, Realised)>,
}

struct Tables {
    places: Vec<TablePlace>,
    on_device: Owned<Address>,
    /// What they hold before the first launch. It is pinned so that copying it never blocks.
    staged: Owned<Pinned>,
    bytes: usize,
    /// The kernels that the graphs' own nodes still name after an update.
    _origins: Vec<Item>,
}

impl Executable {
    pub fn new(
        device: &Device,
        blueprint: Blueprint,
        choices: Choices,
        items: &[Item],
        outline: &Outline,
    ) -> Result<Self> {
        let driver = device.driver();
        let tables = Tables::new(device, &blueprint.tables, items)?;
        let realiser = Realiser { device, tables: places(tables.as_ref()) };
        let mut pieces = Vec::with_capacity(blueprint.pieces.len());
        for piece in &blueprint.pieces {
            pieces.push(match piece {
                Piece::Whole(recorded) => Built {
                    exec: Owned::new(device, driver.instantiate(recorded.graph.raw())?),
                    by_node: None,
                },
                Piece::Drawn(sketch) => {
                    let (graph, realised) = realiser.graph(sketch)?;
                    let exec = driver.instantiate(graph.raw());
                    let exec = exec.map_err(|error| blame(error, sketch, &realised, outline))?;
                    let by_node = (!realised.switchable.is_empty()).then_some((graph, realised));
                    Built { exec: Owned::new(device, exec), by_node }
                }
            });
        }
        if let Some(tables) = &tables {
            let realised = pieces.iter().filter_map(|piece| piece.by_node.as_ref());
            tables.stage(realised.flat_map(|(_, realised)| &realised.switchable));
        }
        let (signature, needs_upload) = (blueprint.signature(), tables.is_some());
        Ok(Self { choices, script: blueprint.script, pieces, signature, tables, needs_upload })
    }

    pub fn exec(&self, piece: usize) -> RawExec {
        self.pieces[piece].exec.raw()
    }

    /// Enqueues what must come before a launch.
    pub fn prepare(&mut self, stream: RawStream) -> Result<()> {
        if let Some(tables) = self.tables.as_ref().filter(|_| self.needs_upload) {
            let driver = tables.on_device.device().driver();
            driver.copy(
                stream,
                tables.on_device.raw(),
                tables.staged.raw().device,
                tables.bytes,
            )?;
            for piece in self.pieces.iter().filter(|piece| piece.by_node.is_some()) {
                driver.exec_upload(piece.exec.raw(), stream)?;
            }
            self.needs_upload = false;
        }
        Ok(())
    }

    pub fn fits(&self, blueprint: &Blueprint) -> bool {
        self.script == blueprint.script && self.signature == blueprint.signature()
    }

    /// Takes the parameters of a blueprint that [`fits`](Self::fits). Unless that succeeds, it is
    /// left a mix of old and new.
    pub fn update(&mut self, device: &Device, blueprint: &Blueprint) -> Result<UpdateOutcome> {
        let driver = device.driver();
        let realiser = Realiser { device, tables: places(self.tables.as_ref()) };
        self.needs_upload = self.tables.is_some();
        for (built, piece) in self.pieces.iter().zip(&blueprint.pieces) {
            let exec = built.exec.raw();
            let outcome = match (piece, &built.by_node) {
                (Piece::Whole(recorded), _) => driver.exec_update(exec, recorded.graph.raw())?,
                (Piece::Drawn(sketch), None) => {
                    driver.exec_update(exec, realiser.graph(sketch)?.0.raw())?
                }
                (Piece::Drawn(sketch), Some((_, realised))) => {
                    realiser.set_nodes(exec, sketch, realised)?
                }
            };
            if outcome != UpdateOutcome::Updated {
                return Ok(outcome);
            }
        }
        Ok(UpdateOutcome::Updated)
    }
}

impl Realiser<'_> {
    fn graph(&self, sketch: &Sketch) -> Result<(Owned<RawGraph>, Realised)> {
        let graph = Owned::new(self.device, self.device.driver().graph_create()?);
        let mut realised = Realised::default();
        self.add(sketch, graph.raw(), &[], &mut realised)?;
        Ok((graph, realised))
    }

    fn set_nodes(
        &self,
        exec: RawExec,
        sketch: &Sketch,
        realised: &Realised,
    ) -> Result<UpdateOutcome> {
        let mut nodes = Vec::new();
        sketch.walk(&mut nodes);
        for (node, &raw) in nodes.into_iter().zip(&realised.nodes) {
            let outcome = match &node.what {
                What::Conditional { .. } => continue,
                What::Copy(_, Some(_)) => UpdateOutcome::Refused(
                    "it cannot set a cooperative or clustered launch node by node".into(),
                ),
                what => self.describe(what, realised, |new| {
                    self.device.driver().exec_set_node(exec, raw, new)
                })?,
            };
            if outcome != UpdateOutcome::Updated {
                return Ok(outcome);
            }
        }
        Ok(UpdateOutcome::Updated)
    }
}

/// Names the recorded node that instantiation refused, and the construct that it is in.
fn blame(error: DriverError, sketch: &Sketch, realised: &Realised, outline: &Outline) -> Error {
    let mut nodes = Vec::new();
    sketch.walk(&mut nodes);
    let at_fault = realised.nodes.iter().position(|&raw| Some(raw) == error.node);
    let origin: Option<RawNode> = at_fault.and_then(|index| nodes[index].origin);
    for (id, site) in outline.sites.iter().enumerate() {
        for segment in site.construct.bodies.iter().flat_map(|body| segments(body)) {
            if let Some(index) = segment.nodes.iter().position(|work| Some(work.raw) == origin) {
                let cause = format!("the driver refuses {}", segment.nodes[index].describe(index));
                let error = Error::from(error).because(cause).remedy("Try the host lowering.");
                return outline.blame(id, "build", error);
            }
        }
    }
    error.into()
}

fn places(tables: Option<&Tables>) -> &[TablePlace] {
    tables.map_or(&[], |tables| &tables.places)
}

impl Tables {
    fn new(device: &Device, lens: &[u32], items: &[Item]) -> Result<Option<Self>> {
        if lens.is_empty() {
            return Ok(None);
        }
        let size = |len: u32| size_of::<SwitchTable>() + len as usize * size_of::<SwitchEntry>();
        let bytes = lens.iter().map(|&len| size(len)).sum();
        let on_device = Owned::new(device, device.driver().alloc(bytes)?);
        let staged = Owned::new(device, device.driver().alloc_pinned(bytes)?);
        let places = lens.iter().scan(on_device.raw(), |next, &len| {
            let address = std::mem::replace(next, *next + size(len) as u64);
            Some(TablePlace { address, len })
        });
        Ok(Some(Self {
            places: places.collect(),
            on_device,
            staged,
            bytes,
            _origins: items.to_vec(),
        }))
    }

    fn stage<'a>(&self, entries: impl Iterator<Item = &'a (usize, SwitchEntry)>) {
        let mut tables = vec![vec![0; size_of::<SwitchTable>()]; self.places.len()];
        entries.for_each(|(table, entry)| tables[*table].extend(bytemuck::bytes_of(entry)));
        let mut image = tables.concat();
        image.resize(self.bytes, 0);
        // SAFETY: the allocation has `bytes` bytes, and no work uses it yet.
        unsafe { (self.staged.raw().host as *mut u8).copy_from(image.as_ptr(), self.bytes) };
    }
}
