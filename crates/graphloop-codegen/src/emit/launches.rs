//! An ordinary kernel, whose blocks meet only at the end of a launch.
//!
//! The steps between two barriers of the grid make one launch, which `turn` picks. A scalar that a
//! later launch needs waits in the scratch.

use super::Emitter;
use crate::plan::{Holder, Step};

impl Emitter<'_> {
    pub(super) fn launches(&mut self) {
        let (plan, mut position) = (self.plan, 0);
        let mut slots = Vec::new();
        for (turn, steps) in plan.launches().enumerate() {
            self.body.text.open(format!("if (turn == {turn})"));
            for (slot, number) in slots.iter().enumerate() {
                self.body.text.line(format!("restore(saved + {slot}, r{number});"));
            }
            steps.iter().for_each(|step| self.step(step));
            let stages = steps.iter().filter_map(|step| match step {
                Step::Stage(stage) => Some(stage),
                _ => None,
            });
            position += steps.len() + 1;
            let later = crate::plan::stages(plan.steps.get(position..).unwrap_or_default());
            for stage in stages.filter(|stage| stage.holder == Holder::Thread) {
                let number = stage.store.buffer;
                let mut loads = later.iter().flat_map(|(stage, _)| &stage.loads);
                if loads.any(|load| load.buffer == number) {
                    let save = format!("save(saved + {}, r{number});", slots.len());
                    self.body.text.line(format!("if (!thread && !k0) {save}"));
                    slots.push(number);
                }
            }
            self.body.text.close();
        }
        self.body.saved = slots.len();
    }
}
