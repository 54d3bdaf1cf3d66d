//! Walks a program, and draws each part as its plan says.

use graphloop_driver::control::{Builtin, Guard, Op, ROW, flags};

use super::ControlMemory;
use super::blueprint::{Blueprint, Piece, Sketch, Step, What};
use crate::plan::{Choices, Shape};
use crate::program::{Item, Outline, Site};
use crate::{Device, Error, Result};

/// Microseconds between two reads of the cancel word.
const POLL_MICROSECONDS: u64 = 200;
/// Up to this many tallies, the last decision's one thread publishes them as well.
const FEW_TALLIES: usize = 16;

/// What all plans for one program share.
#[derive(Clone, Copy)]
pub(crate) struct Layout<'a> {
    pub device: &'a Device,
    pub outline: &'a Outline,
    pub memory: Option<&'a ControlMemory>,
    pub embedded: bool,
}

/// How the work of a body is kept from running when it is not wanted.
#[derive(Clone, Copy)]
pub(super) enum Mask {
    /// It is only reached when it is wanted.
    None,
    /// Its kernels read the guard.
    Guard(Guard),
    /// Its kernels are disabled through this table.
    Switch(Guard, usize),
}

impl Mask {
    /// What the control kernels in the body obey.
    pub fn guard(self) -> Guard {
        match self {
            Self::None => Guard::default(),
            Self::Guard(guard) | Self::Switch(guard, _) => guard,
        }
    }
}

/// Where nodes go: the piece being drawn, after the steps that are finished.
#[derive(Default)]
pub(super) struct Cursor {
    pub sketch: Sketch,
    pub script: Vec<Step>,
}

pub(super) struct Lowerer<'a> {
    pub layout: Layout<'a>,
    pub choices: &'a Choices,
    pub early_launch: bool,
    pub tables: Vec<u32>,
    pieces: Vec<Piece>,
    handles: usize,
    /// The last construct at the top level, and whether its decision publishes the report.
    last: Option<(usize, bool)>,
}

/// A construct that is being drawn.
pub(super) struct At<'a> {
    pub id: usize,
    pub site: &'a Site,
    pub shape: Shape,
    /// What its control kernels have in common.
    pub op: Op,
    /// The same for those that decide, with the guard of the body around.
    pub deciding: Op,
    /// The same for those that time it, when profiling.
    clock: Option<Op>,
}

impl Layout<'_> {
    pub fn lower(&self, items: &[Item], choices: &Choices) -> Result<Blueprint> {
        let sites = &self.outline.sites;
        let last = sites.iter().rposition(|site| site.parent.is_none()).map(|id| {
            let decides_last = sites[id].head().limits().is_some() || sites[id].end == id + 1;
            (id, decides_last && sites[id].clock.is_none() && self.outline.tallies <= FEW_TALLIES)
        });
        let mut lowerer = Lowerer {
            layout: *self,
            choices,
            early_launch: self.device.can().early_launch,
            tables: Vec::new(),
            pieces: Vec::new(),
            handles: 0,
            last,
        };
        let mut cursor = Cursor::default();
        lowerer.items(&mut cursor, items, 0, Mask::None, None)?;
        let script = lowerer.finish(cursor);
        Ok(Blueprint { pieces: lowerer.pieces, script, tables: lowerer.tables })
    }
}

impl<'a> Lowerer<'a> {
    /// Draws a body whose first construct is site `id`. With `cut`, its last kernel is asked to do
    /// that gate's work, and the result says whether it does.
    pub fn items(
        &mut self,
        cursor: &mut Cursor,
        items: &[Item],
        mut id: usize,
        mask: Mask,
        cut: Option<&Op>,
    ) -> Result<bool> {
        let mut folded = false;
        let mut rest = items.iter().enumerate();
        while let Some((index, item)) = rest.next() {
            match item {
                Item::Segment(segment) if segment.standalone.is_some() => {
                    self.end_piece(cursor);
                    cursor.script.push(Step::Launch(self.pieces.len()));
                    self.pieces.push(Piece::Whole(segment.recorded.clone()));
                }
                Item::Segment(segment) => {
                    let cut = cut.filter(|_| index + 1 == items.len());
                    folded = self.segment(&mut cursor.sketch, segment, mask, cut)?;
                }
                Item::Construct(_) => {
                    let mut row = vec![self.at(id, mask.guard())?];
                    id = row[0].site.end;
                    while row.len() < ROW
                        && self.is_lone_if_node(row[0].id)
                        && matches!(items.get(index + row.len()), Some(Item::Construct(_)))
                        && self.is_lone_if_node(id)
                    {
                        row.push(self.at(id, mask.guard())?);
                        id = self.layout.outline.sites[id].end;
                        rest.next();
                    }
                    self.constructs(cursor, &row)?;
                }
            }
        }
        Ok(folded)
    }

    fn at(&self, id: usize, around: Guard) -> Result<At<'a>> {
        let Layout { device, outline, memory, .. } = self.layout;
        let memory = memory.ok_or_else(|| Error::unsupported("the graph has no control memory"))?;
        let site = &outline.sites[id];
        let op = Op {
            test: site.head().condition.test,
            state: memory.state(id),
            tally: memory.tally(site.tally),
            header: memory.header(),
            ring: memory.ring.address(),
            cap: site.head().limits().and_then(|limits| limits.cap).unwrap_or(u64::MAX),
            poll_ticks: device.info().clock_khz * POLL_MICROSECONDS / 1000,
            tallies: outline.tallies as u32,
            slot_mask: memory.ring.slots() as u32 - 1,
            ..Op::default()
        };
        let shape = self.choices.sites[id].shape;
        let hosted = shape.lowering == crate::Lowering::Host;
        let deciding = Op {
            guard: around,
            mailbox: if hosted { memory.ring.mailbox_address(id) } else { 0 },
            flags: if self.last == Some((id, true)) { flags::PUBLISH } else { 0 },
            ..op
        };
        let clock = site.clock.map(|clock| Op { guard: around, tally: memory.tally(clock), ..op });
        Ok(At { id, site, shape, op, deciding, clock })
    }

    /// Draws one construct, or a row of IF nodes.
    fn constructs(&mut self, cursor: &mut Cursor, row: &[At<'_>]) -> Result<()> {
        let Some(at) = row.last() else { return Ok(()) };
        if let Some(clock) = at.clock {
            self.control(&mut cursor.sketch, Builtin::Mark, clock, None, None);
        }
        match at.site.head().limits() {
            Some(_) => self.a_loop(cursor, at)?,
            None if row.len() == 1 => self.a_branch(cursor, at)?,
            None => self.a_row(cursor, row)?,
        }
        if let Some(clock) = at.clock {
            let stop = Op { flags: flags::STOP_CLOCK, ..clock };
            self.control(&mut cursor.sketch, Builtin::Mark, stop, None, None);
        }
        if self.last == Some((at.id, false)) {
            self.control(&mut cursor.sketch, Builtin::Publish, at.op, None, None);
        }
        Ok(())
    }

    pub fn control(
        &self,
        sketch: &mut Sketch,
        kernel: Builtin,
        op: Op,
        handle: Option<usize>,
        table: Option<usize>,
    ) {
        // Nothing may start behind a kernel that is still switching nodes.
        let what = What::Control { kernel, op: Box::new(op), handle, table };
        sketch.append(what, self.early_launch, table.is_none());
    }

    pub fn new_handle(&mut self) -> usize {
        self.handles += 1;
        self.handles - 1
    }

    pub fn new_table(&mut self) -> usize {
        self.tables.push(0);
        self.tables.len() - 1
    }

    /// Ends the piece being drawn, so that the host can act before the next.
    pub fn end_piece(&mut self, cursor: &mut Cursor) {
        if !cursor.sketch.nodes.is_empty() {
            cursor.script.push(Step::Launch(self.pieces.len()));
            self.pieces.push(Piece::Drawn(std::mem::take(&mut cursor.sketch)));
        }
    }

    pub fn finish(&mut self, mut cursor: Cursor) -> Vec<Step> {
        self.end_piece(&mut cursor);
        cursor.script
    }
}
