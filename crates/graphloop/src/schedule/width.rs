//! How deep and how wide a program is once its order is freed, and what keeps it from being wider.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::order::{self, Order, Part};
use super::{Action, Schedule, free};
use crate::plan::Choices;
use crate::program::{Footprint, Item, Outline, Recorded, Segment};

/// For `explain`, of a program that has footprints.
pub(crate) fn describe_order(items: &[Item], outline: &Outline, choices: &Choices) -> String {
    let mut order = order::as_recorded(items);
    let recorded = Measure::of(&order, outline);
    free::free(&mut order, outline, choices);
    let Measure { nodes, depth, width, unknown } = Measure::of(&order, outline);
    let mut lines = vec![format!(
        "order: {nodes} nodes, {} deep as recorded; {depth} deep and {width} wide when freed",
        recorded.depth
    )];
    let total = |kinds: &Kinds| kinds.values().sum::<usize>();
    let mut reasons = Vec::from_iter(unknown);
    reasons.sort_by_key(|(_, kinds)| Reverse(total(kinds)));
    for (why, kinds) in reasons {
        lines.push(match total(&kinds) {
            1 => format!("  1 node keeps its order, since it {why}"),
            nodes => format!("  {nodes} nodes keep their order, since each {why}"),
        });
        let mut kinds = Vec::from_iter(kinds);
        kinds.sort_by_key(|&(_, count)| Reverse(count));
        lines.extend(kinds.into_iter().map(|(name, count)| format!("    {count} x {name}")));
    }
    lines.join("\n")
}

/// How many nodes there are of each kernel, or other kind of work.
type Kinds = BTreeMap<String, usize>;

#[derive(Default)]
struct Measure {
    nodes: usize,
    /// Nodes on the longest path, with one pass of each loop and the deepest arm of each branch.
    depth: usize,
    /// The most units of one body that can start at the same depth.
    width: usize,
    /// The nodes that meet everything, by the reason.
    unknown: BTreeMap<String, Kinds>,
}

impl Measure {
    fn of(order: &Order, outline: &Outline) -> Self {
        let mut measure = Self::default();
        measure.depth = measure.add(order, outline);
        measure
    }

    /// Returns the body's depth.
    fn add(&mut self, order: &Order, outline: &Outline) -> usize {
        let (mut ends, mut starting) = (Vec::<usize>::new(), FxHashMap::<usize, usize>::default());
        for unit in &order.units {
            let (depth, footprint, name) = match &unit.part {
                Part::Work(origin) => {
                    self.nodes += 1;
                    (1, origin.work().footprint.as_ref(), origin.work().title())
                }
                Part::Whole(_) => (1, None, String::new()),
                Part::Construct { site, bodies } => {
                    let construct = &outline.sites[*site].construct;
                    let (name, footprint) = (construct.head.name(), &construct.condition_footprint);
                    let depths = bodies.iter().map(|body| self.add(body, outline));
                    (depths.max().unwrap_or(0), footprint.as_ref(), name)
                }
            };
            if let Some(Footprint::Unknown(why)) = footprint {
                *self.unknown.entry(why.clone()).or_default().entry(name).or_default() += 1;
            }
            let start = unit.after.iter().map(|edge| ends[edge.from]).max().unwrap_or(0);
            *starting.entry(start).or_default() += 1;
            ends.push(start + depth);
        }
        self.width = starting.into_values().fold(self.width, usize::max);
        ends.into_iter().max().unwrap_or(0)
    }
}

/// For each node of each segment, how many of that segment's nodes are on the longest path to it.
#[derive(Default)]
pub(crate) struct Levels(FxHashMap<*const Recorded, Vec<usize>>);

impl Levels {
    /// Empty unless the schedule's order is freed.
    pub fn of(schedule: &Schedule) -> Self {
        let mut all = Self::default();
        if schedule.choices.free_order {
            all.add(&schedule.top);
        }
        all
    }

    fn add(&mut self, region: &super::Region) {
        for (place, node) in region.nodes.iter().enumerate() {
            node.bodies().iter().for_each(|body| self.add(body));
            let Action::Work(origin, _) = &node.action else { continue };
            let levels = self.0.entry(Arc::as_ptr(&origin.segment.recorded)).or_default();
            if levels.len() == origin.index {
                let within = node
                    .after
                    .iter()
                    .filter_map(|edge| edge.from.checked_sub(place - origin.index));
                levels.push(within.map(|from| levels[from] + 1).max().unwrap_or(0));
            }
        }
    }

    pub fn of_segment(&self, segment: &Segment) -> Option<&[usize]> {
        self.0.get(&Arc::as_ptr(&segment.recorded)).map(Vec::as_slice)
    }
}
