//! Draws a loop: `Enter, [first stretch, Step], repeat { stretch, Step }`.
//!
//! The guard word holds how many passes of the current stretch run. Enter and Step set it, and
//! alone count, cap and cancel. Between two passes a gate only lowers it if the condition has
//! failed, which is so little that a one-block kernel at the end of the pass can do it instead.

use graphloop_driver::Conditional;
use graphloop_driver::control::{Builtin, Guard, Op, flags};

use super::blueprint::{Step, What};
use super::lower::{At, Cursor, Lowerer, Mask};
use crate::program::Control;
use crate::{Lowering, Result};

/// An unrolled run of passes.
#[derive(Clone, Copy)]
struct Stretch {
    passes: u32,
    /// Whether its first pass is wanted whenever it is reached.
    starts_certain: bool,
    table: Option<usize>,
}

impl Lowerer<'_> {
    pub fn a_loop(&mut self, cursor: &mut Cursor, at: &At<'_>) -> Result<()> {
        let (shape, hosted) = (at.shape, at.shape.lowering == Lowering::Host);
        let do_first = matches!(at.site.head().control, Control::DoWhile(_));
        let mut stretch = |passes: u32, starts_certain: bool| {
            let masks_any = passes > u32::from(starts_certain);
            let table =
                (shape.lowering == Lowering::Switched && masks_any).then(|| self.new_table());
            (passes > 0).then_some(Stretch { passes, starts_certain, table })
        };
        let first = stretch(shape.first, do_first && at.deciding.guard.word == 0);
        let repeat = stretch(shape.repeat, !shape.ahead);
        let handle = (!hosted && repeat.is_some()).then(|| self.new_handle());
        let repeat_table = repeat.and_then(|stretch| stretch.table);

        // A do-while at the start of a graph of ours needs no Enter: each launch leaves its words
        // ready for the next, and the driver sets its handle once a launch. Every plan that tuning
        // may mix with this one must leave the words so too.
        let rearms =
            at.id == 0 && do_first && !hosted && self.layout.device.can().conditional_nodes;
        let opening = first.or(repeat);
        let opening_table = opening.and_then(|stretch| stretch.table);
        let enters = !rearms || self.layout.embedded || opening_table.is_some();
        if enters {
            let flags = at.deciding.flags | if do_first { flags::DO_FIRST } else { 0 };
            let op = Op { flags, next: opening.map_or(0, |stretch| stretch.passes), ..at.deciding };
            let handle = handle.filter(|_| first.is_none());
            self.control(&mut cursor.sketch, Builtin::Enter, op, handle, opening_table);
        }

        let step = |stretch: Stretch| Op {
            flags: at.deciding.flags | if rearms { flags::REARM } else { 0 },
            done: stretch.passes,
            next: shape.repeat,
            ..at.deciding
        };
        if let Some(first) = first {
            self.stretch(cursor, at, first)?;
            self.control(&mut cursor.sketch, Builtin::Step, step(first), handle, repeat_table);
        }
        let Some(repeat) = repeat else { return Ok(()) };
        let draw = |this: &mut Self| {
            let mut body = Cursor::default();
            this.stretch(&mut body, at, repeat)?;
            this.control(&mut body.sketch, Builtin::Step, step(repeat), handle, repeat_table);
            Result::Ok(body)
        };
        let body = draw(self)?;

        if let Some(handle) = handle {
            let default = (!enters && first.is_none()).then_some(1);
            let (kind, bodies) = (Conditional::While, vec![body.sketch]);
            cursor.sketch.append(What::Conditional { handle, default, kind, bodies }, false, false);
        } else {
            let mut bodies = vec![self.finish(body)];
            // An executable starts later if its own last launch has not quite ended, so two take
            // turns. Not around other constructs, whose copies would multiply.
            if !shape.ahead && at.site.end == at.id + 1 && bodies[0].len() == 1 {
                let second = draw(self)?;
                bodies.push(self.finish(second));
            }
            self.end_piece(cursor);
            let (certain, ahead) = (do_first.into(), shape.ahead.into());
            cursor.script.push(Step::Loop { site: at.id, bodies, certain, ahead });
        }
        Ok(())
    }

    fn stretch(&mut self, cursor: &mut Cursor, at: &At<'_>, stretch: Stretch) -> Result<()> {
        for pass in 0..stretch.passes {
            let guard = Guard { word: at.op.state, low: pass + 1, span: u32::MAX - (pass + 1) };
            let certain = pass == 0 && stretch.starts_certain;
            let gate = (pass + 1 < stretch.passes).then_some(Op { done: pass + 1, ..at.op });
            let mask = match stretch.table {
                Some(table) if !certain => Mask::Switch(guard, table),
                _ if at.shape.is_guarded() && (!certain || gate.is_some()) => Mask::Guard(guard),
                _ => Mask::None,
            };
            let body = &at.site.construct.bodies[0];
            let folded = self.items(cursor, body, at.id + 1, mask, gate.as_ref())?;
            if let Some(gate) = gate.filter(|_| !folded) {
                self.control(&mut cursor.sketch, Builtin::Gate, gate, None, stretch.table);
            }
        }
        Ok(())
    }
}
