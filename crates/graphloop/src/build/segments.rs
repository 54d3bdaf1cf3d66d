//! Draws a segment node by node: as copies, or as twins and the library's own kernels.

use bytemuck::bytes_of;
use graphloop_driver::control::{Guard, Move, Op, Twin};
use graphloop_driver::{EdgeData, KernelNode};

use super::blueprint::{Node, Sketch, What};
use super::lower::{Lowerer, Mask};
use crate::Result;
use crate::plan::SMALL_WAVES;
use crate::program::{Guardable, Segment, Work, move_dimensions};

fn knob(name: &str, default: u64) -> u64 {
    std::env::var(name).ok().and_then(|value| value.parse().ok()).unwrap_or(default)
}

/// The form that a recorded node takes.
struct Form {
    what: What,
    /// Whether it may be launched early.
    waits: bool,
    /// Whether a kernel may be launched early behind it.
    leads: bool,
}

impl Lowerer<'_> {
    /// Returns whether its last kernel does the work of the gate `cut`.
    pub fn segment(
        &mut self,
        sketch: &mut Sketch,
        segment: &Segment,
        mask: Mask,
        cut: Option<&Op>,
    ) -> Result<bool> {
        let (base, sinks) = (sketch.nodes.len(), segment.sinks());
        let guarded = matches!(mask, Mask::Guard(_));
        let cut = cut.filter(|_| guarded && sinks.len() == 1 && can_fold(&segment.nodes[sinks[0]]));
        // If the first kernels hold the others back until the guard is final, the others can read it
        // while they wait.
        let reads_early = self.early_launch
            && segment.nodes.len() as u64 >= knob("GL_READ_EARLY", 1000)
            && segment.nodes.iter().all(|work| {
                work.waves <= SMALL_WAVES
                    && matches!(work.guard, Ok(Guardable::Twin { twin, .. }) if twin.early)
            });

        for (index, work) in segment.nodes.iter().enumerate() {
            let mut twin = Twin { guard: mask.guard(), ..Twin::default() };
            if reads_early {
                twin.flags =
                    if work.after.is_empty() { Twin::TRIGGER_LATE } else { Twin::READ_EARLY };
            }
            if let Some(gate) = cut.filter(|_| index == sinks[0]) {
                (twin.cut, twin.test) = (gate.done, gate.test);
            }
            let Form { what, waits, leads } = self.form(work, mask, twin)?;
            let own: Vec<_> = work.after.iter().map(|&(from, data)| (base + from, data)).collect();
            let after = match own[..] {
                [] => sketch.edges(&sketch.tail, waits),
                [(only, data)] if data == EdgeData::default() => sketch.edges(&[only], waits),
                _ => own,
            };
            let mut node = Node { origin: Some(work.raw), ..Node::new(after, what, leads) };
            if let Mask::Switch(guard, table) = mask
                && !matches!(work.guard, Ok(Guardable::Harmless))
            {
                node.switch = Some((table, guard));
                self.tables[table] += 1;
            }
            sketch.nodes.push(node);
        }
        sketch.tail = sinks.into_iter().map(|sink| base + sink).collect();
        Ok(cut.is_some())
    }

    fn form(&self, work: &Work, mask: Mask, mut twin: Twin) -> Result<Form> {
        let guarded = matches!(mask, Mask::Guard(_));
        let switched = matches!(mask, Mask::Switch(..));
        let hastened =
            self.choices.hasten && work.waves <= SMALL_WAVES && knob("GL_HASTEN", 1) == 1;
        let early_launch = self.early_launch && !switched;
        let patched = |launch: KernelNode, args, waits| Form {
            what: What::Kernel { launch, args, like: Some(work.raw) },
            waits: waits && early_launch,
            leads: true,
        };
        if !guarded && let Some(memory) = self.layout.memory {
            let guard = Guard { word: memory.header(), low: 0, span: u32::MAX };
            twin = Twin { guard, flags: Twin::READ_EARLY, ..Twin::default() };
        }

        Ok(match (&work.guard, work.kernel()) {
            (Ok(Guardable::Twin { twin: kernel, args, .. }), Some(&launch))
                if guarded || hastened && early_launch && kernel.early && twin.guard.word != 0 =>
            {
                let args = args.iter().cloned().chain([bytes_of(&twin).to_vec()]).collect();
                patched(KernelNode { function: kernel.function, ..launch }, args, kernel.early)
            }
            // The compiler may have moved its read-only loads above any wait.
            (Ok(Guardable::Marked { args, index }), Some(&launch)) if guarded => {
                let mut args = args.clone();
                args[*index] = bytes_of(&twin.guard).to_vec();
                patched(launch, args, false)
            }
            (&Ok(Guardable::Move(kernel, what)), _) if guarded || switched || hastened => {
                let what =
                    Move { guard: if guarded { twin.guard } else { Guard::default() }, ..what };
                let (grid, block) = move_dimensions(&what);
                let function = self.layout.device.driver().builtin(kernel, false)?;
                let launch = KernelNode {
                    function,
                    grid,
                    block,
                    shared_bytes: 0,
                    cooperative: false,
                    clustered: false,
                };
                let what =
                    What::Kernel { launch, args: vec![bytes_of(&what).to_vec()], like: None };
                Form { what, waits: early_launch, leads: true }
            }
            (_, launch) => {
                let leads = work.is_ordinary_kernel();
                Form {
                    what: What::Copy(work.raw, launch.copied().filter(|_| !leads)),
                    waits: false,
                    leads,
                }
            }
        })
    }
}

fn can_fold(work: &Work) -> bool {
    matches!(work.guard, Ok(Guardable::Twin { twin, .. }) if twin.foldable)
        && work.kernel().is_some_and(|launch| {
            launch.grid == [1; 3]
                && u64::from(launch.block.iter().product::<u32>()) <= knob("GL_FOLD", 1024)
        })
}
