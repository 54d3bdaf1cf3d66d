//! Gives each recorded node its mask, and the form in which it can obey that.

use super::{Action, Form, Mask, Region, Timing};
use crate::plan::costs::SMALL_WAVES;
use crate::plan::{Choices, Planner};
use crate::program::Guardable;

pub(super) fn choose(region: &mut Region, planner: &Planner<'_>, choices: &Choices) {
    for node in &mut region.nodes {
        let Action::Work(origin, form) = &mut node.action else { continue };
        let work = origin.work();
        node.mask = match node.mask.guard() {
            _ if matches!(work.guard, Ok(Guardable::Harmless)) => Mask::None,
            Some(guard) if choices.sites[guard.site].shape.masking.guards(work) => {
                Mask::Guard(guard)
            }
            Some(guard) => Mask::Switch(guard),
            None => Mask::None,
        };

        let wants_early = choices.early_everywhere && work.waves <= SMALL_WAVES;
        let twin = Form::Twin { timing: Timing::Usual, gate: None };
        *form = match (&work.guard, node.mask) {
            (Ok(Guardable::Twin { .. }), Mask::Guard(_)) => twin,
            (Ok(Guardable::Twin { early: true, .. }), Mask::None)
                if wants_early && planner.can.early_launch =>
            {
                twin
            }
            (Ok(Guardable::Marked(_)), Mask::Guard(_)) => Form::Marked,
            // Only kernels can read a guard, be switched, or start early.
            (Ok(Guardable::Move(..)), mask) if mask != Mask::None || wants_early => Form::Builtin,
            _ if work.needs_kernel => Form::Builtin,
            _ => Form::Recorded,
        };
    }
}
