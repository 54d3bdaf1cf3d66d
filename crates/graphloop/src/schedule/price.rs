//! The time that a schedule is expected to take: its longest path, by the cost table.

use graphloop_driver::Conditional;

use super::{Action, Job, Mask, Nested, Node, Region, Runner, Schedule, Wanted};
use crate::plan::{Choices, Expectation, Learnt, Shape, costs};
use crate::program::{EdgeKind, Outline};

/// In microseconds.
pub(crate) fn price(schedule: &Schedule, outline: &Outline, learnt: &Learnt) -> f64 {
    let expected = outline.sites.iter().map(|site| Expectation::of(site, learnt)).collect();
    let mut pricer =
        Pricer { choices: &schedule.choices, expected, reached: vec![1.0; outline.sites.len()] };
    costs::LAUNCH + pricer.region(&schedule.top, None)
}

struct Pricer<'a> {
    choices: &'a Choices,
    expected: Vec<Expectation>,
    /// For each site, the chance that the guard around it lets control reach it.
    reached: Vec<f64>,
}

/// How often a loop of this many passes runs the given pass of its repeated stretch.
fn repetitions(shape: Shape, passes: f64, pass: u32) -> f64 {
    ((passes - f64::from(shape.first + pass)) / f64::from(shape.repeat)).ceil().max(0.0)
}

impl Pricer<'_> {
    /// `repeats` is the loop whose repeated stretch this region is.
    fn region(&mut self, region: &Region, repeats: Option<usize>) -> f64 {
        let mut ends: Vec<f64> = Vec::with_capacity(region.nodes.len());
        // The chance that the next IF node is taken.
        let mut if_chances = std::collections::VecDeque::new();
        for node in &region.nodes {
            let wanted = node.mask.guard();
            let chance = wanted.map_or(1.0, |guard| self.chance(guard.site, guard.wanted, repeats));
            for control in node.controls() {
                match control.job {
                    Job::Enter { .. } | Job::Branch { .. } => self.reached[control.site] = chance,
                    Job::Select => if_chances.push_back(chance),
                    _ => {}
                }
                if let Job::Branch { if_arm: Some(arm) } = control.job {
                    if_chances.push_back(self.chance(control.site, Wanted::InArm(arm), None));
                }
            }
            let time = match &node.action {
                Action::Nested(nested) => self.nested(nested, || if_chances.pop_front()),
                _ => own_time(node, chance),
            };
            ends.push(node.after.iter().map(|edge| ends[edge.from]).fold(0.0, f64::max) + time);
        }
        ends.into_iter().fold(0.0, f64::max)
    }

    fn chance(&self, site: usize, wanted: Wanted, repeats: Option<usize>) -> f64 {
        let (expected, shape) = (&self.expected[site], self.choices.sites[site].shape);
        let share = |holds: &dyn Fn(f64) -> bool| expected.mean(|value| holds(value).into());
        match wanted {
            Wanted::InPass(pass) if repeats == Some(site) => {
                let runs = |pass| expected.mean(|passes| repetitions(shape, passes, pass));
                runs(pass) / runs(0).max(f64::MIN_POSITIVE)
            }
            Wanted::InPass(pass) => self.reached[site] * share(&|passes| passes > pass.into()),
            Wanted::InArm(arm) => self.reached[site] * share(&|taken| taken == f64::from(arm)),
        }
    }

    fn nested(&mut self, nested: &Nested, if_chance: impl FnOnce() -> Option<f64>) -> f64 {
        let Nested { site, runner, ref bodies } = *nested;
        let (shape, reached) = (self.choices.sites[site].shape, self.reached[site]);
        let mut a_loop = |each: f64| {
            let stretches = self.expected[site].mean(|passes| repetitions(shape, passes, 0));
            reached * stretches * (each + self.region(&bodies[0], Some(site)))
        };
        let entering = costs::NODE_ENTERED - costs::NODE_SKIPPED;
        match runner {
            Runner::Node { kind: Conditional::While, .. } => {
                costs::NODE_SKIPPED + a_loop(costs::WHILE_PASS)
            }
            Runner::HostLoop { ahead: true, .. } => a_loop(costs::HOST_STRETCH),
            Runner::HostLoop { ahead: false, .. } => {
                costs::HOST_DECISION + a_loop(costs::HOST_DECISION)
            }
            Runner::Node { kind: Conditional::If, .. } => {
                let taken = entering + self.region(&bodies[0], None);
                costs::NODE_SKIPPED + if_chance().unwrap_or(1.0) * taken
            }
            Runner::Node { kind: Conditional::Switch(_), .. } => {
                costs::NODE_SKIPPED + self.arms(nested, entering)
            }
            Runner::HostBranch => costs::HOST_DECISION + self.arms(nested, costs::HOST_STRETCH),
        }
    }

    fn arms(&mut self, nested: &Nested, entering: f64) -> f64 {
        let times: Vec<_> = nested.bodies.iter().map(|arm| self.region(arm, None)).collect();
        let time = |arm: f64| times.get(arm as usize).map_or(0.0, |time| entering + time);
        self.reached[nested.site] * self.expected[nested.site].mean(time)
    }
}

/// The time of a node without bodies, which runs with this chance.
fn own_time(node: &Node, chance: f64) -> f64 {
    match &node.action {
        Action::Work(origin, _) => {
            let starts_early = node.after.iter().any(|edge| edge.kind == EdgeKind::Early);
            let cost = match node.mask {
                Mask::Guard(_) => costs::guarded(origin.work(), starts_early),
                Mask::None | Mask::Switch(_) => costs::unguarded(origin.work(), starts_early),
            };
            chance * cost.run + (1.0 - chance) * cost.idle
        }
        Action::Control(control) if matches!(control.job, Job::Gate { .. }) => costs::GATE,
        Action::Control(control) if control.table.is_some() => costs::CONTROL + costs::SWITCHING,
        Action::Control(_) | Action::Row(_) => costs::CONTROL,
        Action::Whole(_) | Action::Nested(_) => costs::HOST_STRETCH,
    }
}
