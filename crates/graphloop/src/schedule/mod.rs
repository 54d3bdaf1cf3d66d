//! The schedule: every node and edge of a plan as plain data, and the passes that make it.
//!
//! Nodes stand in the order of the source, so that running them one by one is always right. The
//! edges say how much of that order the device must keep.

mod early;
mod free;
mod gates;
mod masks;
mod node;
mod order;
mod price;
mod print;
mod publish;
mod region;
mod rivals;
mod rows;
mod unroll;
mod verify;
mod width;

pub(crate) use node::{
    Action, Control, Form, Guard, Job, Mask, Nested, Node, Origin, Runner, Steered, Timing, Wanted,
    Whole,
};
pub(crate) use price::price;
pub(crate) use print::print;
pub(crate) use region::Region;
pub(crate) use rivals::{Field, rivals};
pub(crate) use width::{Levels, describe_order};

use crate::plan::{Choices, Planner};
use crate::program::{Body, Edges};
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct Schedule {
    /// The plan that it was made from.
    pub choices: Choices,
    pub top: Region,
    /// How many tables of switchable nodes there are.
    pub tables: usize,
}

impl Schedule {
    /// Runs the passes, and in a debug build the verifier.
    pub fn new(body: &Body, planner: &Planner<'_>, choices: Choices) -> Result<Self> {
        let items = match body {
            Body::Plain(recorded) => {
                let action = Action::Whole(Whole(recorded.clone()));
                let nodes = vec![Node { action, mask: Mask::None, after: Edges::new() }];
                return Ok(Self { choices, top: Region { nodes }, tables: 0 });
            }
            Body::Tree(items) => items,
        };
        let mut order = order::as_recorded(items);
        if choices.free_order {
            free::free(&mut order, planner.outline, &choices);
        }
        let mut schedule = unroll::unroll(&order, planner, choices);
        schedule.top.each_region(&mut |region| {
            masks::choose(region, planner, &schedule.choices);
            gates::fold(region, planner.outline);
            rows::merge(region, planner.outline);
        });
        publish::fold(&mut schedule.top, planner.outline);
        early::place(&mut schedule.top, planner);

        if cfg!(debug_assertions) {
            verify::verify(&schedule, items, planner).map_err(|fault| {
                Error::unsupported(format!("the schedule is unsound: {fault}"))
                    .remedy("This is a fault in graphloop. Please report it.")
            })?;
        }
        Ok(schedule)
    }

    /// Whether it is one recording, as it is.
    pub fn is_plain(&self) -> bool {
        matches!(self.top.nodes[..], [Node { action: Action::Whole(_), .. }])
    }
}
