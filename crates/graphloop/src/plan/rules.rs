//! Which shapes a construct can have, and why not the others.

use super::{Planner, Shape};
use crate::Lowering;
use crate::program::{Control, Segment, Site, segments};

/// The most nodes of a loop that is unrolled up to its cap because nothing else will do.
const FLAT_NODES: u64 = 4096;

/// What a construct's bodies hold, given the choices for the constructs nested in them.
pub(super) struct Contents<'a> {
    pub site: &'a Site,
    /// The name of a nested construct that needs the host.
    pub hosted: Option<String>,
    pub holds_loop: bool,
    /// Nodes in all its bodies, once.
    pub nodes: u64,
}

impl Contents<'_> {
    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.site.construct.bodies.iter().flat_map(|body| segments(body)).map(|segment| &**segment)
    }

    pub fn cap(&self) -> u64 {
        self.site.head().limits().and_then(|limits| limits.cap).unwrap_or(u64::MAX)
    }

    pub fn is_loop(&self) -> bool {
        self.site.head().limits().is_some()
    }

    /// Whether the first pass always runs, and so needs no guard.
    pub fn first_pass_is_certain(&self) -> bool {
        self.site.parent.is_none() && matches!(self.site.head().control, Control::DoWhile(_))
    }

    fn objection(&self, of: fn(&Segment) -> &Option<String>) -> Result<(), String> {
        self.segments().find_map(|segment| of(segment).clone()).map_or(Ok(()), Err)
    }

    fn on_device(&self) -> Result<(), String> {
        self.hosted.as_ref().map_or(Ok(()), |name| Err(format!("{name} inside it needs the host")))
    }
}

impl Planner<'_> {
    pub(super) fn permits(&self, contents: &Contents<'_>, shape: Shape) -> Result<(), String> {
        let need = |holds: bool, why: &str| holds.then_some(()).ok_or_else(|| why.to_owned());
        let conditional = || {
            need(self.can.conditional_nodes, "the driver has no conditional nodes")?;
            contents.objection(|segment| &segment.refused)
        };
        match shape.lowering {
            Lowering::Native => {
                conditional()?;
                contents.on_device()?;
                need(shape.first == 0 || contents.first_pass_is_certain(), "it may not run")?;
            }
            Lowering::Guarded => {
                contents.objection(|segment| &segment.unguardable)?;
                contents.on_device()?;
                need(
                    !contents.is_loop() || shape.repeat == 0 || self.can.conditional_nodes,
                    "the driver has no conditional nodes, and the cap is too large to unroll to",
                )?;
            }
            Lowering::Switched => {
                need(self.can.switchable_nodes, "the driver has no device-updatable nodes")?;
                need(
                    !self.embedded,
                    "nodes cannot be switched in a graph that other code launches",
                )?;
                conditional()?;
                contents.objection(|segment| &segment.unswitchable)?;
                contents.on_device()?;
            }
            Lowering::Host | Lowering::Auto => {
                need(!self.embedded, "the host cannot steer a graph that other code launches")?;
                need(!self.options.device_only, "the host is ruled out by `device_only`")?;
                if shape.ahead {
                    contents.objection(|segment| &segment.unguardable)?;
                    contents.on_device()?;
                }
            }
        }
        let (cap, first) = (contents.cap(), u64::from(shape.first));
        need(first.max(shape.repeat.into()) <= cap, "its stretches are longer than its cap")?;
        need(
            shape.repeat > 0
                || first == cap && cap.saturating_mul(contents.nodes + 1) <= FLAT_NODES,
            "the cap is too large to unroll to",
        )
    }
}
