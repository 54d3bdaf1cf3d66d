//! Leaves to the first block the scalars of an ordinary kernel that no other block needs.
//!
//! Such are a loop's counter and its test. If every block read the counter, it could be overwritten
//! only in another launch.

use std::collections::HashSet;

use super::*;

pub fn scalars(plan: &mut Plan) {
    let is_first = |holder, elements| matches!(holder, Holder::Spread(chunk) if elements <= chunk);
    let mut needed_by_all = HashSet::new();
    for step in plan.steps.iter_mut().rev() {
        let Step::Stage(stage) = step else { continue };
        stage.is_confined =
            stage.holder == Holder::Thread && !needed_by_all.contains(&stage.store.buffer);
        if stage.is_confined {
            for load in &mut stage.loads {
                let buffer = &plan.buffers[load.buffer];
                if is_first(buffer.holder, buffer.elements()) {
                    load.reach = load.reach.min(Reach::Block);
                }
            }
        } else if !is_first(stage.holder, stage.elements) {
            needed_by_all.extend(stage.loads.iter().map(|load| load.buffer));
        }
    }
}
