//! Draws a branch: one control kernel that puts the arm in the guard word, then the arms.

use graphloop_driver::Conditional;
use graphloop_driver::control::{Builtin, Guard, Op, flags};

use super::blueprint::{Sketch, Step, What};
use super::lower::{At, Cursor, Lowerer, Mask};
use crate::program::Control;
use crate::{Lowering, Result};

/// One body of a branch.
#[derive(Clone, Copy)]
struct Arm {
    index: usize,
    /// The site of its first construct.
    first_site: usize,
    guard: Guard,
}

impl Lowerer<'_> {
    pub fn a_branch(&mut self, cursor: &mut Cursor, at: &At<'_>) -> Result<()> {
        let op = match at.site.head().control {
            Control::Switch { cases } => {
                Op { flags: at.deciding.flags | flags::INDEX, done: cases, ..at.deciding }
            }
            _ => at.deciding,
        };
        let arms = self.arms(at);
        match at.shape.lowering {
            Lowering::Native => self.conditional_nodes(cursor, at, op, &arms),
            Lowering::Host => {
                self.control(&mut cursor.sketch, Builtin::Branch, op, None, None);
                self.end_piece(cursor);
                let mut scripts = Vec::new();
                for arm in arms {
                    let body = self.apart(at, arm)?;
                    scripts.push(self.finish(body));
                }
                cursor.script.push(Step::Branch { site: at.id, arms: scripts });
                Ok(())
            }
            lowering => {
                let table = (lowering == Lowering::Switched).then(|| self.new_table());
                self.control(&mut cursor.sketch, Builtin::Branch, op, None, table);
                arms.into_iter().try_for_each(|arm| {
                    let mask = table.map_or(Mask::Guard(arm.guard), |t| Mask::Switch(arm.guard, t));
                    self.arm(cursor, at, arm, mask)
                })
            }
        }
    }

    /// Whether a construct is one IF node and its control kernel, and so can stand in a row.
    pub fn is_lone_if_node(&self, id: usize) -> bool {
        let site = &self.layout.outline.sites[id];
        self.choices.sites[id].shape.lowering == Lowering::Native
            && matches!(site.head().control, Control::If)
            && site.clock.is_none()
            && site.construct.bodies.iter().filter(|body| !body.is_empty()).count() == 1
    }

    /// Draws adjacent IF nodes behind one control kernel. A body that runs may change the later
    /// conditions, so it ends by deciding those.
    pub fn a_row(&mut self, cursor: &mut Cursor, row: &[At<'_>]) -> Result<()> {
        let (mut arms, mut ops) = (Vec::new(), Vec::new());
        for at in row {
            let arm = self.arms(at)[usize::from(at.site.construct.bodies[0].is_empty())];
            arms.push(arm);
            ops.push((Op { next: arm.index as u32, ..at.deciding }, self.new_handle()));
        }
        cursor.sketch.append(What::Row(ops.clone()), self.early_launch, true);
        for (index, (at, arm)) in row.iter().zip(arms).enumerate() {
            let (mut body, later) = (self.apart(at, arm)?.sketch, &ops[index + 1..]);
            if !later.is_empty() {
                body.append(What::Row(later.to_vec()), self.early_launch, true);
            }
            let (handle, kind, bodies) = (ops[index].1, Conditional::If, vec![body]);
            let node = What::Conditional { handle, default: None, kind, bodies };
            cursor.sketch.append(node, false, false);
        }
        Ok(())
    }

    fn conditional_nodes(
        &mut self,
        cursor: &mut Cursor,
        at: &At<'_>,
        op: Op,
        arms: &[Arm],
    ) -> Result<()> {
        // Before CUDA 12.8 an empty body hangs, and an arm that does nothing needs no node anyway.
        let has_work = |arm: &&Arm| !at.site.construct.bodies[arm.index].is_empty();
        let used: Vec<Arm> = arms.iter().filter(has_work).copied().collect();
        let node = |handle, kind, bodies: Vec<Sketch>| What::Conditional {
            handle,
            default: None,
            kind,
            bodies,
        };

        if let [_, .., last] = used[..]
            && self.layout.device.can().switch_nodes
        {
            let (handle, op) =
                (self.new_handle(), Op { flags: op.flags | flags::SWITCH_NODE, ..op });
            self.control(&mut cursor.sketch, Builtin::Branch, op, Some(handle), None);
            let bodies = arms[..=last.index].iter().map(|&arm| Ok(self.apart(at, arm)?.sketch));
            let bodies: Vec<_> = bodies.collect::<Result<_>>()?;
            cursor.sketch.append(
                node(handle, Conditional::Switch(bodies.len() as u32), bodies),
                false,
                false,
            );
            return Ok(());
        }

        if used.is_empty() {
            self.control(&mut cursor.sketch, Builtin::Branch, op, None, None);
        }
        // The later nodes go by the guard word: an earlier arm may have changed the condition.
        for (position, &arm) in used.iter().enumerate() {
            let handle = self.new_handle();
            let (kernel, op) = match position {
                0 => (Builtin::Branch, Op { next: arm.index as u32, ..op }),
                _ => (Builtin::Select, Op { guard: arm.guard, ..at.op }),
            };
            self.control(&mut cursor.sketch, kernel, op, Some(handle), None);
            let body = self.apart(at, arm)?.sketch;
            cursor.sketch.append(node(handle, Conditional::If, vec![body]), false, false);
        }
        Ok(())
    }

    fn arms(&self, at: &At<'_>) -> Vec<Arm> {
        let outline = self.layout.outline;
        let mut children = outline.children(at.id).peekable();
        let arms = (0..at.site.construct.bodies.len()).map(|index| {
            let first_site = children.peek().copied().unwrap_or(at.site.end);
            while children.next_if(|&child| outline.sites[child].arm == index).is_some() {}
            Arm {
                index,
                first_site,
                guard: Guard { word: at.op.state, low: index as u32 + 1, span: 0 },
            }
        });
        arms.collect()
    }

    fn arm(&mut self, cursor: &mut Cursor, at: &At<'_>, arm: Arm, mask: Mask) -> Result<()> {
        self.items(cursor, &at.site.construct.bodies[arm.index], arm.first_site, mask, None)
            .map(drop)
    }

    /// Draws an arm that is only reached when it is taken.
    fn apart(&mut self, at: &At<'_>, arm: Arm) -> Result<Cursor> {
        let mut body = Cursor::default();
        self.arm(&mut body, at, arm, Mask::None).map(|()| body)
    }
}
