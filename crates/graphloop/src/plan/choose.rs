//! Picks each construct's shape, innermost first.

use smallvec::{SmallVec, smallvec};

use super::costs::{self, Cost};
use super::expect::Expectation;
use super::menu::Shapes;
use super::reasons::ONLY_INNERMOST;
use super::rules::Contents;
use super::{Choice, Choices, Learnt, Masking, Planner, Shape};
use crate::options::Dataflow;
use crate::{Error, Lowering, Result};

/// The most nodes of one unrolled loop, and of all of a program's together.
const LOOP_NODES: u64 = 512;
const PROGRAM_NODES: u64 = 32_768;
/// Without knowing what a construct does, no shape is taken that can be this much slower than the
/// plainest one.
const WORST_LOSS: f64 = 1.3;

/// Which shapes a plan takes.
#[derive(Clone, Copy)]
enum Goal<'a> {
    /// The cheapest of this lowering wherever it can be had. `Auto` means those that are safe to
    /// take unmeasured.
    Prefer(Lowering, FirstStretch),
    /// These, or nothing.
    Keep(&'a Choices),
    /// These where they can be had, and safe ones elsewhere.
    Follow(&'a Choices),
    /// One conditional node for each construct where that can be had, and safe shapes elsewhere.
    Plainest,
}

/// Whether a loop that repeats may have a stretch before its repeater.
#[derive(Clone, Copy, PartialEq)]
enum FirstStretch {
    Allowed,
    Avoided,
}

const SAFE: Goal<'_> = Goal::Prefer(Lowering::Auto, FirstStretch::Allowed);

/// What a construct, once it has a shape, is to the one around it.
#[derive(Clone, Copy, Default)]
struct Planned {
    cost: Cost,
    nodes: u64,
    hosted: bool,
    holds_loop: bool,
}

impl Planner<'_> {
    /// The plan for a program that has not run yet.
    pub fn first(&self) -> Result<Choices> {
        self.plan(&Learnt::default(), SAFE)
    }

    /// The same shapes for a new recording, if it can have them.
    pub fn keep(&self, choices: &Choices) -> Option<Choices> {
        self.plan(&Learnt::default(), Goal::Keep(choices)).ok()
    }

    /// The plan that is nearest to one that was made for a graph of its own.
    pub fn follow(&self, choices: &Choices) -> Result<Choices> {
        self.plan(&Learnt::default(), Goal::Follow(choices))
    }

    /// The plan that changes nothing: the recorded nodes in their order, and no unrolling.
    pub fn as_recorded(&self) -> Result<Choices> {
        let plan = self.plan(&Learnt::default(), Goal::Plainest)?;
        Ok(Choices { early_everywhere: false, free_order: false, ..plan })
    }

    /// The plans that may be worth timing, given real launches.
    pub fn candidates(&self, learnt: &Learnt) -> Vec<Choices> {
        let mut goals = vec![SAFE];
        for lowering in [Lowering::Guarded, Lowering::Switched, Lowering::Native] {
            goals.push(Goal::Prefer(lowering, FirstStretch::Allowed));
            goals.push(Goal::Prefer(lowering, FirstStretch::Avoided));
        }
        let mut plans: Vec<Choices> = Vec::new();
        for plan in goals.into_iter().filter_map(|goal| self.plan(learnt, goal).ok()) {
            if !plans.iter().any(|other| other.same_shapes(&plan)) {
                plans.push(plan);
            }
        }
        if self.options.dataflow == Dataflow::IfFaster {
            let freed: Vec<_> =
                plans.iter().map(|plan| Choices { free_order: true, ..plan.clone() }).collect();
            // A kernel that starts early holds room that one on another path could use.
            let late =
                freed.first().map(|plan| Choices { early_everywhere: false, ..plan.clone() });
            plans.extend(late.into_iter().chain(freed));
        }
        plans
    }

    fn plan(&self, learnt: &Learnt, goal: Goal<'_>) -> Result<Choices> {
        let sites = &self.outline.sites;
        let loops = sites.iter().filter(|site| site.head().limits().is_some()).count();
        let budget = LOOP_NODES.min(PROGRAM_NODES / loops.max(1) as u64);
        let mut planned = vec![Planned::default(); sites.len()];
        let mut choices = Vec::with_capacity(sites.len());
        for id in (0..sites.len()).rev() {
            let chooser = Chooser::new(self, id, &planned, learnt, budget);
            let or_safe = |_| chooser.choose(Lowering::Auto, FirstStretch::Allowed);
            let choice = match goal {
                Goal::Prefer(lowering, first) => chooser.choose(lowering, first),
                Goal::Keep(choices) => chooser.keep(&choices.sites[id]),
                Goal::Follow(choices) => chooser.keep(&choices.sites[id]).or_else(or_safe),
                Goal::Plainest => chooser.plainest().or_else(or_safe),
            };
            let choice = choice.map_err(|error| self.outline.blame(id, "planning", error))?;
            planned[id] = chooser.outcome(choice.shape);
            choices.push(choice);
        }
        choices.reverse();
        if let Goal::Keep(&Choices { early_everywhere, free_order, .. })
        | Goal::Follow(&Choices { early_everywhere, free_order, .. }) = goal
        {
            return Ok(Choices { sites: choices, early_everywhere, free_order });
        }
        let early_everywhere = match self.options.lowering {
            Lowering::Native | Lowering::Host => false,
            Lowering::Auto | Lowering::Guarded | Lowering::Switched => true,
        };
        let free_order = self.options.dataflow == Dataflow::Always;
        Ok(Choices { sites: choices, early_everywhere, free_order })
    }
}

/// The choice at one site.
pub(super) struct Chooser<'a> {
    pub planner: &'a Planner<'a>,
    pub contents: Contents<'a>,
    pub expected: Expectation,
    /// For each body, the cost of the constructs in it.
    nested: SmallVec<[Cost; 2]>,
    /// The most nodes that it may be unrolled to.
    pub budget: u64,
}

impl<'a> Chooser<'a> {
    fn new(
        planner: &'a Planner<'a>,
        id: usize,
        planned: &[Planned],
        learnt: &Learnt,
        budget: u64,
    ) -> Self {
        let (outline, site) = (planner.outline, &planner.outline.sites[id]);
        let mut nested: SmallVec<[Cost; 2]> =
            smallvec![Cost::default(); site.construct.bodies.len()];
        let refusal = planner.refusals.iter().find(|it| it.site.is_none_or(|site| site == id));
        let refusal = refusal.map(|refusal| refusal.why.as_str());
        let mut contents = Contents { site, hosted: None, refusal, holds_loop: false, nodes: 0 };
        contents.nodes = contents.segments().map(|segment| segment.nodes.len() as u64).sum();
        for child in outline.children(id) {
            let (inner, arm) = (planned[child], outline.sites[child].arm);
            nested[arm] = nested[arm] + inner.cost;
            contents.nodes += inner.nodes;
            contents.holds_loop |= inner.holds_loop;
            if inner.hosted {
                contents.hosted.get_or_insert_with(|| outline.sites[child].head().name());
            }
        }
        Self { planner, contents, expected: Expectation::of(site, learnt), nested, budget }
    }

    fn keep(&self, choice: &Choice) -> Result<Choice> {
        self.planner.permits(&self.contents, choice.shape).map_err(Error::unsupported)?;
        Ok(choice.clone())
    }

    fn plainest(&self) -> Result<Choice> {
        let shape = self.shapes(Lowering::Native)[0];
        self.keep(&Choice { shape, reason: "no other form was faster".into() })
    }

    fn choose(&self, preferred: Lowering, first: FirstStretch) -> Result<Choice> {
        if self.planner.options.lowering != Lowering::Auto {
            return self.asked_for(self.planner.options.lowering);
        }
        let best = |lowering| {
            let mut shapes = self.permitted(lowering).ok()?;
            if first == FirstStretch::Avoided {
                shapes.retain(|shape| shape.first == 0 || shape.repeat == 0);
            }
            self.cheapest(&shapes)
        };
        match [preferred, Lowering::Auto, Lowering::Host].into_iter().find_map(best) {
            Some(shape) => Ok(Choice { shape, reason: self.reason(shape) }),
            None => {
                let causes =
                    [Lowering::Native, Lowering::Guarded, Lowering::Host].map(|lowering| {
                        format!("not {lowering}: {}", self.objection(lowering).unwrap_or_default())
                    });
                Err(Error::unsupported(format!("no lowering can run it; {}", causes.join("; ")))
                    .remedy(
                        "Remove that cause, or let graphloop begin the capture and use the host.",
                    ))
            }
        }
    }

    fn asked_for(&self, lowering: Lowering) -> Result<Choice> {
        let unrolls = matches!(lowering, Lowering::Guarded | Lowering::Switched);
        let stays_native =
            unrolls && self.contents.is_outer_loop() && self.planner.can.conditional_nodes;
        let (lowering, reason) =
            if stays_native { (Lowering::Native, ONLY_INNERMOST) } else { (lowering, "asked for") };
        let mut shapes = self.permitted(lowering).map_err(|why| {
            Error::unsupported(format!("the {lowering} lowering cannot be had: {why}"))
                .remedy("The auto lowering takes one that can.")
        })?;
        // Whoever asks for a lowering gets it in its typical form.
        let is_typical = |shape: &Shape| match lowering {
            Lowering::Native | Lowering::Auto => shape.first == 0,
            Lowering::Guarded | Lowering::Switched | Lowering::Host => {
                shape.first.max(shape.repeat) > 1
            }
        };
        if shapes.iter().any(is_typical) {
            shapes.retain(|shape| is_typical(shape));
        }
        Ok(Choice { shape: self.cheapest(&shapes).unwrap_or(shapes[0]), reason: reason.into() })
    }

    /// The shapes of a lowering that may be taken, or why there is none.
    fn permitted(&self, lowering: Lowering) -> std::result::Result<Shapes, String> {
        let mut objection = None;
        let mut shapes = self.shapes(lowering);
        shapes.retain(|&mut shape| {
            let verdict = self.planner.permits(&self.contents, shape);
            verdict.map_err(|why| _ = objection.get_or_insert(why)).is_ok()
        });
        if shapes.is_empty() { Err(objection.unwrap_or_default()) } else { Ok(shapes) }
    }

    pub fn objection(&self, lowering: Lowering) -> Option<String> {
        self.permitted(lowering).err()
    }

    /// The cost of each body.
    fn bodies(&self, masking: Masking) -> SmallVec<[Cost; 2]> {
        let bodies = self.contents.site.construct.bodies.iter().zip(&self.nested);
        let own = |body| costs::own_work(body, masking, self.planner.can.early_launch);
        bodies.map(|(body, &nested)| own(body.as_slice()) + nested).collect()
    }

    /// The time of one entry, for a number of passes or an arm.
    fn timer(&self, shape: Shape, bodies: &'a [Cost]) -> impl Fn(f64) -> f64 {
        let (idle, is_loop) = (bodies.iter().map(|body| body.idle).sum(), self.contents.is_loop());
        move |outcome| match is_loop {
            true => costs::of_loop(shape, bodies[0], outcome),
            false => costs::of_branch(shape.masking, bodies[outcome as usize], idle),
        }
    }

    /// The shape that is cheapest on the expected outcomes, of those that cannot lose badly.
    fn cheapest(&self, shapes: &[Shape]) -> Option<Shape> {
        let has_nodes = self.planner.can.conditional_nodes;
        let plainest = self.shapes(if has_nodes { Lowering::Native } else { Lowering::Host })[0];
        let plain_bodies = self.bodies(plainest.masking);
        let plain = self.timer(plainest, &plain_bodies);
        let around = costs::surroundings(self.planner.outline.sites.len());
        let [mut safe, mut risky]: [SmallVec<[_; 2]>; 2] = Default::default();
        for alike in shapes.chunk_by(|a, b| a.masking == b.masking) {
            let bodies = self.bodies(alike[0].masking);
            for &shape in alike {
                let time = self.timer(shape, &bodies);
                let loss = |outcome| (around + time(outcome)) / (around + plain(outcome));
                if self.expected.known {
                    safe.push((self.expected.mean(&time), shape));
                } else {
                    let mut outcomes = self.expected.outcomes.iter();
                    let can_lose = outcomes.any(|outcome| loss(outcome.value) > WORST_LOSS);
                    let list = if can_lose { &mut risky } else { &mut safe };
                    list.push((self.expected.mean(loss), shape));
                }
            }
        }
        let scored = if safe.is_empty() { risky } else { safe };
        scored.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, shape)| shape)
    }

    fn outcome(&self, shape: Shape) -> Planned {
        let (bodies, is_loop) = (self.bodies(shape.masking), self.contents.is_loop());
        let time = self.timer(shape, &bodies);
        let all_idle = bodies.iter().map(|body| body.idle).sum();
        let idle = match is_loop {
            true => time(0.0),
            false => costs::of_branch(shape.masking, Cost::default(), all_idle),
        };
        let copies = u64::from(shape.first) + u64::from(shape.repeat);
        Planned {
            cost: Cost { run: self.expected.mean(&time), idle },
            nodes: copies * (self.contents.nodes + 1) + 2,
            hosted: shape.needs_host(),
            holds_loop: is_loop || self.contents.holds_loop,
        }
    }
}
