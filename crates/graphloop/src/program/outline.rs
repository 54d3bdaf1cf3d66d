//! A program's constructs in a flat list, which gives each its number and its tallies.

use std::sync::Arc;

use graphloop_driver::control::loop_tally;

use super::{Construct, Head, Item, constructs};
use crate::Error;

/// One place where a construct stands. A reused graph's constructs stand in several.
pub(crate) struct Site {
    pub construct: Arc<Construct>,
    pub parent: Option<usize>,
    /// Which body of its parent it is in.
    pub arm: usize,
    pub depth: usize,
    /// The number after its last descendant's.
    pub end: usize,
    /// Its first tally.
    pub tally: usize,
    /// The tally of its time, when profiling.
    pub clock: Option<usize>,
}

/// The sites in the order of the source, each before those nested in it.
#[derive(Default)]
pub(crate) struct Outline {
    pub sites: Vec<Site>,
    pub tallies: usize,
}

impl Site {
    pub fn head(&self) -> &Head {
        &self.construct.head
    }
}

impl Outline {
    pub fn new(items: &[Item], profiling: bool) -> Self {
        let mut outline = Self::default();
        outline.add(items, None, 0, profiling);
        outline
    }

    fn add(&mut self, items: &[Item], parent: Option<usize>, arm: usize, profiling: bool) {
        let depth = parent.map_or(0, |parent| self.sites[parent].depth + 1);
        for construct in constructs(items) {
            let (id, tally, head) = (self.sites.len(), self.tallies, &construct.head);
            self.tallies += if head.limits().is_some() { loop_tally::LEN } else { head.arms() };
            let clock = profiling.then_some(self.tallies);
            self.tallies += usize::from(profiling);
            let site =
                Site { construct: construct.clone(), parent, arm, depth, end: 0, tally, clock };
            self.sites.push(site);
            for (arm, body) in construct.bodies.iter().enumerate() {
                self.add(body, Some(id), arm, profiling);
            }
            self.sites[id].end = self.sites.len();
        }
    }

    /// The sites directly inside one.
    pub fn children(&self, id: usize) -> impl Iterator<Item = usize> {
        let within = move |child: usize| (child < self.sites[id].end).then_some(child);
        std::iter::successors(within(id + 1), move |&child| within(self.sites[child].end))
    }

    /// Places an error at a site.
    pub fn blame(&self, id: usize, action: &'static str, error: Error) -> Error {
        let outwards = std::iter::successors(Some(id), |&id| self.sites[id].parent);
        let mut path: Vec<_> = outwards.map(|id| self.sites[id].head().name()).collect();
        path.reverse();
        error.within(path).during(action, &self.sites[id].head().location)
    }

    /// Whether both have the same kinds of constructs in the same places.
    pub fn matches(&self, other: &Self) -> bool {
        let shape = |site: &Site| (site.head().kind(), site.head().arms(), site.parent, site.arm);
        self.sites.iter().map(shape).eq(other.sites.iter().map(shape))
    }
}
