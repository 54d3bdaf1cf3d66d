//! Picks each construct's shape, innermost first.

use super::costs::{self, Cost, SMALL_WAVES};
use super::expect::Expectation;
use super::rules::Contents;
use super::{Choice, Choices, Learnt, Planner, Shape};
use crate::{Error, Lowering, Result};

/// The most nodes of one unrolled loop, and of all of a program's together.
const LOOP_NODES: u64 = 512;
const PROGRAM_NODES: u64 = 32_768;
/// The most passes of one stretch, which also bounds how late a cancel is seen.
const STRETCH_PASSES: u64 = 64;
/// Without knowing what a construct does, no shape is taken that can be this much slower than the
/// plainest one.
const WORST_LOSS: f64 = 1.3;

/// Which shapes a plan leans to.
#[derive(Clone, Copy)]
enum Leaning<'a> {
    /// The cheapest that is safe to take unmeasured.
    Safe,
    /// This lowering wherever it can be had, with or without a first stretch.
    To(Lowering, bool),
    /// These, or nothing.
    Keep(&'a Choices),
}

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
        self.plan(&Learnt::default(), Leaning::Safe)
    }

    /// The same shapes for a new recording, if it can have them.
    pub fn keep(&self, choices: &Choices) -> Option<Choices> {
        self.plan(&Learnt::default(), Leaning::Keep(choices)).ok()
    }

    /// The plans that are worth timing, given real launches.
    pub fn candidates(&self, learnt: &Learnt) -> Vec<Choices> {
        let lowerings = [Lowering::Guarded, Lowering::Switched, Lowering::Native];
        let leanings =
            lowerings.into_iter().flat_map(|to| [true, false].map(|first| Leaning::To(to, first)));
        let mut plans: Vec<Choices> = Vec::new();
        for leaning in std::iter::once(Leaning::Safe).chain(leanings) {
            if let Ok(plan) = self.plan(learnt, leaning)
                && !plans.iter().any(|other| other.same_shapes(&plan))
            {
                plans.push(plan);
            }
        }
        plans
    }

    fn plan(&self, learnt: &Learnt, leaning: Leaning<'_>) -> Result<Choices> {
        let sites = &self.outline.sites;
        let loops = sites.iter().filter(|site| site.head().limits().is_some()).count();
        let budget = LOOP_NODES.min(PROGRAM_NODES / loops.max(1) as u64);
        let mut planned = vec![Planned::default(); sites.len()];
        let mut choices = Vec::with_capacity(sites.len());
        for id in (0..sites.len()).rev() {
            let site = Pick::new(self, id, &planned, learnt, budget);
            let choice =
                site.choose(leaning).map_err(|error| self.outline.blame(id, "planning", error))?;
            planned[id] = site.outcome(choice.shape);
            choices.push(choice);
        }
        choices.reverse();
        let hasten = match leaning {
            Leaning::Keep(choices) => choices.hasten,
            _ => !matches!(self.options.lowering, Lowering::Native | Lowering::Host),
        };
        Ok(Choices { sites: choices, hasten })
    }
}

/// The choice at one site.
struct Pick<'a> {
    planner: &'a Planner<'a>,
    id: usize,
    contents: Contents<'a>,
    expected: Expectation,
    /// The cost of each body, with plain kernels and with guarded ones.
    bodies: [Vec<Cost>; 2],
    budget: u64,
}

impl<'a> Pick<'a> {
    fn new(
        planner: &'a Planner<'a>,
        id: usize,
        planned: &[Planned],
        learnt: &Learnt,
        budget: u64,
    ) -> Self {
        let (outline, site) = (planner.outline, &planner.outline.sites[id]);
        let mut bodies = [Lowering::Native, Lowering::Guarded].map(|lowering| {
            let (shape, early) = (Shape::simple(lowering), planner.can.early_launch);
            let own = site.construct.bodies.iter().map(|body| costs::own_work(body, shape, early));
            own.collect::<Vec<_>>()
        });
        let mut contents = Contents { site, hosted: None, holds_loop: false, nodes: 0 };
        contents.nodes = contents.segments().map(|segment| segment.nodes.len() as u64).sum();
        for child in outline.children(id) {
            let (inner, arm) = (planned[child], outline.sites[child].arm);
            bodies
                .iter_mut()
                .for_each(|costs| costs[arm] = [costs[arm], inner.cost].into_iter().sum());
            contents.nodes += inner.nodes;
            contents.holds_loop |= inner.holds_loop;
            if inner.hosted {
                contents.hosted.get_or_insert_with(|| outline.sites[child].head().name());
            }
        }
        Self { planner, id, contents, expected: Expectation::of(site, learnt), bodies, budget }
    }

    fn choose(&self, leaning: Leaning<'_>) -> Result<Choice> {
        let (wanted, with_first) = match leaning {
            Leaning::Keep(choices) => {
                let choice = &choices.sites[self.id];
                self.planner.permits(&self.contents, choice.shape).map_err(Error::unsupported)?;
                return Ok(choice.clone());
            }
            Leaning::To(lowering, with_first) => (Some(lowering), with_first),
            Leaning::Safe => (None, true),
        };
        if self.planner.options.lowering != Lowering::Auto {
            return self.asked_for(self.planner.options.lowering);
        }
        let best = |lowerings: &[Lowering]| {
            let shapes =
                lowerings.iter().flat_map(|&lowering| self.permitted(lowering).unwrap_or_default());
            self.cheapest(
                shapes.filter(|shape| with_first || shape.first == 0 || shape.repeat == 0),
            )
        };
        let shape = wanted
            .and_then(|lowering| best(&[lowering]))
            .or_else(|| best(&[Lowering::Native, Lowering::Guarded]))
            .or_else(|| best(&[Lowering::Host]));
        match shape {
            Some(shape) => Ok(Choice { shape, reason: self.reason(shape) }),
            None => {
                let cause = [Lowering::Native, Lowering::Guarded, Lowering::Host]
                    .map(|lowering| format!("not {lowering}: {}", self.objection(lowering)));
                Err(Error::unsupported(format!("no lowering can run it; {}", cause.join("; ")))
                    .remedy(
                        "Remove that cause, or let graphloop begin the capture and use the host.",
                    ))
            }
        }
    }

    fn asked_for(&self, lowering: Lowering) -> Result<Choice> {
        let unrolls = matches!(lowering, Lowering::Guarded | Lowering::Switched);
        let outer = self.contents.is_loop() && self.contents.holds_loop;
        let (lowering, reason) = if unrolls && outer && self.planner.can.conditional_nodes {
            (Lowering::Native, "only innermost loops are unrolled")
        } else {
            (lowering, "asked for")
        };
        let refuse = |why: String| {
            Error::unsupported(format!("the {lowering} lowering cannot be had: {why}"))
                .remedy("The auto lowering takes one that can.")
        };
        let mut shapes = self.permitted(lowering).map_err(refuse)?;
        // Whoever asks for a lowering gets it in its typical form.
        let typical = |shape: &Shape| match lowering {
            Lowering::Native => shape.first == 0,
            _ => shape.first.max(shape.repeat) > 1,
        };
        if shapes.iter().any(typical) {
            shapes.retain(typical);
        }
        let shape = self.cheapest(shapes.iter().copied()).unwrap_or(shapes[0]);
        Ok(Choice { shape, reason: reason.into() })
    }

    /// The shapes of a lowering that may be taken, or why there is none.
    fn permitted(&self, lowering: Lowering) -> std::result::Result<Vec<Shape>, String> {
        let mut objection = None;
        let mut shapes = self.shapes(lowering);
        shapes.retain(|&shape| {
            let verdict = self.planner.permits(&self.contents, shape);
            verdict.map_err(|why| _ = objection.get_or_insert(why)).is_ok()
        });
        if shapes.is_empty() { Err(objection.unwrap_or_default()) } else { Ok(shapes) }
    }

    fn objection(&self, lowering: Lowering) -> String {
        self.permitted(lowering).err().unwrap_or_default()
    }

    /// The shapes of a lowering that are worth a look, the plainest first.
    fn shapes(&self, lowering: Lowering) -> Vec<Shape> {
        let simple = Shape::simple(lowering);
        let Some(limits) = self.contents.site.head().limits() else { return vec![simple] };
        let (cap, options) = (self.contents.cap(), self.planner.options);
        let shape = |first: u64, repeat: u64| Shape {
            lowering,
            first: first.min(cap).try_into().unwrap_or(u32::MAX),
            repeat: if first >= cap { 0 } else { repeat.min(cap) as u32 },
            ahead: lowering == Lowering::Host,
        };
        let room = self.budget / (self.contents.nodes + 1);
        let mut stretches = vec![(0, 1)];
        if let Some((first, repeat)) = limits.stretches {
            stretches = vec![(first.into(), repeat.max(1).into())];
        } else if !self.contents.holds_loop {
            let most = room.clamp(1, STRETCH_PASSES);
            let trips = self.expected.outcomes.iter().map(|&(passes, _)| passes as u64);
            let trips: Vec<_> = trips.filter(|_| self.expected.known).collect();
            let even = trips.iter().map(|&trips| trips.div_ceil(trips.div_ceil(most).max(1)));
            let mut lengths: Vec<_> =
                [1, 2, 3, 4, 6, 8, 12, 16, 32, 64].into_iter().chain(even).collect();
            lengths.retain(|length| (1..=most).contains(length));
            lengths.sort_unstable();
            lengths.dedup();
            let pairs = std::iter::once(&0)
                .chain(&lengths)
                .flat_map(|&first| lengths.iter().map(move |&repeat| (first, repeat)));
            stretches =
                pairs.filter(|(first, repeat)| first + repeat <= most.max(room).max(2)).collect();
        }
        let mut shapes = match lowering {
            Lowering::Native if self.contents.holds_loop => vec![simple],
            Lowering::Native => vec![simple, Shape { first: 1, ..simple }],
            Lowering::Host => {
                let ahead = stretches.iter().filter(|pair| pair.0 == 0 || stretches.len() == 1);
                std::iter::once(simple).chain(ahead.map(|pair| shape(0, pair.1))).collect()
            }
            _ => stretches.into_iter().map(|(first, repeat)| shape(first, repeat)).collect(),
        };
        let must = options.device_only || self.planner.embedded || options.lowering == lowering;
        let small = cap <= room.min(STRETCH_PASSES) && limits.stretches.is_none();
        if lowering == Lowering::Guarded && (small || must && !self.planner.can.conditional_nodes) {
            shapes.push(shape(cap, 0));
        }
        shapes
    }

    /// The time of one entry, for a number of passes or an arm.
    fn timer(&self, shape: Shape) -> impl Fn(f64) -> f64 {
        let bodies = &self.bodies[usize::from(shape.is_guarded())];
        let (idle, is_loop) = (bodies.iter().map(|body| body.idle).sum(), self.contents.is_loop());
        move |outcome| match is_loop {
            true => costs::of_loop(shape, bodies[0], outcome),
            false => costs::of_branch(shape, bodies[outcome as usize], idle),
        }
    }

    /// The shape that is cheapest on the expected outcomes, of those that cannot lose badly.
    fn cheapest(&self, shapes: impl Iterator<Item = Shape>) -> Option<Shape> {
        let plainest =
            if self.planner.can.conditional_nodes { Lowering::Native } else { Lowering::Host };
        let plain = self.timer(Shape::simple(plainest));
        let around = costs::surroundings(self.planner.outline.sites.len());
        let scored = shapes.map(|shape| {
            let time = self.timer(shape);
            let (mut total, mut worst) = (0.0, 0.0f64);
            for &(outcome, weight) in &self.expected.outcomes {
                let ratio = (around + time(outcome)) / (around + plain(outcome));
                total += weight * if self.expected.known { time(outcome) } else { ratio };
                worst = worst.max(ratio);
            }
            (!self.expected.known && worst > WORST_LOSS, total, shape)
        });
        scored.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).map(|(.., shape)| shape)
    }

    fn outcome(&self, shape: Shape) -> Planned {
        let (time, outcomes) = (self.timer(shape), &self.expected.outcomes);
        let weights: f64 = outcomes.iter().map(|(_, weight)| weight).sum();
        let run =
            outcomes.iter().map(|&(outcome, weight)| weight * time(outcome)).sum::<f64>() / weights;
        let bodies = &self.bodies[usize::from(shape.is_guarded())];
        let is_loop = self.contents.is_loop();
        let idle = match is_loop {
            true => time(0.0),
            false => {
                costs::of_branch(shape, Cost::default(), bodies.iter().map(|body| body.idle).sum())
            }
        };
        let copies = u64::from(shape.first) + u64::from(shape.repeat);
        Planned {
            cost: Cost { run, idle },
            nodes: copies * (self.contents.nodes + 1) + 2,
            hosted: shape.lowering == Lowering::Host,
            holds_loop: is_loop || self.contents.holds_loop,
        }
    }

    fn reason(&self, shape: Shape) -> String {
        let nodes = || self.contents.segments().flat_map(|segment| &segment.nodes);
        let small = nodes().all(|work| work.waves <= SMALL_WAVES);
        let count = match (nodes().count(), if small { "small " } else { "" }) {
            (1, size) => format!("1 {size}kernel"),
            (count, size) => format!("{count} {size}kernels"),
        };
        let unguardable = self.objection(Lowering::Guarded);
        match shape.lowering {
            Lowering::Host => {
                let native = self.objection(Lowering::Native);
                match self.planner.permits(&self.contents, Shape { ahead: true, ..shape }) {
                    _ if shape.ahead => format!("{native}; {count}, guarded, launched ahead"),
                    Err(why) if !native.contains(&why) && self.contents.hosted.is_none() => {
                        format!("{native}; {why}")
                    }
                    _ => native,
                }
            }
            Lowering::Guarded => format!("{count}, all guardable"),
            Lowering::Switched if unguardable.is_empty() => count,
            Lowering::Switched => format!("{count}; {unguardable}"),
            _ if self.contents.is_loop() && self.contents.holds_loop => {
                "only innermost loops are unrolled".into()
            }
            _ if !unguardable.is_empty() => unguardable,
            _ if !small => format!("{count}: a guard costs more than it saves on grids this large"),
            _ if self.contents.is_loop() => format!("{count}: unrolling is not expected to pay"),
            _ => format!("{count}: skipping them is cheaper than guarding them"),
        }
    }
}
