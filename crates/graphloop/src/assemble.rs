//! Builds a graph from driver graphs that other code made, with no capture.

use std::sync::Arc;

use graphloop_driver::RawGraph;

use crate::capture::check_depth;
use crate::device::Owned;
use crate::location::Location;
use crate::program::{Body, Construct, Control, Head, Item, MAX_DEPTH, Program, Recorded, height};
use crate::{Condition, Device, Graph, Loop, Options, Result};

/// A part of a program.
pub struct Part(Item);

impl Part {
    /// How deep loops and branches can nest.
    pub const MAX_DEPTH: usize = MAX_DEPTH;

    /// A graph without control flow, or `None` if it does nothing. It is owned whatever the result.
    ///
    /// # Safety
    ///
    /// `graph` is a live graph of the device's driver that nothing else owns.
    pub unsafe fn segment(device: &Device, graph: RawGraph) -> Result<Option<Self>> {
        let recorded = Recorded {
            reading: Default::default(),
            graph: Owned::new(device, graph),
            kernels: Default::default(),
            allocations: None,
            has_copies: Default::default(),
            temporaries: Default::default(),
        };
        Ok(Arc::new(recorded).items()?.pop().map(Self))
    }

    /// A loop with no cap, which tests first.
    #[track_caller]
    pub fn while_loop(condition: Condition, body: Vec<Self>) -> Self {
        Self::construct(condition, Control::While(Loop::unbounded()), vec![body])
    }

    /// A branch with two sides.
    #[track_caller]
    pub fn if_else(condition: Condition, then: Vec<Self>, otherwise: Vec<Self>) -> Self {
        Self::construct(condition, Control::If, vec![then, otherwise])
    }

    /// A switch on the scalar of `index`, with no default.
    #[track_caller]
    pub fn switch(index: Condition, mut cases: Vec<Vec<Self>>) -> Self {
        let control = Control::Switch { cases: cases.len() as u32 };
        cases.push(Vec::new());
        Self::construct(index, control, cases)
    }

    #[track_caller]
    fn construct(condition: Condition, control: Control, bodies: Vec<Vec<Self>>) -> Self {
        let head = Head { label: "".into(), location: Location::caller(), condition, control };
        let bodies = bodies.into_iter().map(items).collect();
        Self(Item::Construct(Arc::new(Construct::new(head, bodies))))
    }
}

fn items(parts: Vec<Part>) -> Vec<Item> {
    parts.into_iter().map(|part| part.0).collect()
}

/// Plans and builds the program that runs `parts` in turn.
pub fn assemble(device: &Device, parts: Vec<Part>, options: Options) -> Result<Graph> {
    let items = items(parts);
    check_depth(height(&items))?;
    Graph::new(device, Program::new(Body::Tree(items), Default::default()), options)
}
