//! Takes back, at the end of a graph, the addresses that the graph has freed.

use std::ops::Range;

use graphloop_driver::{Address, Driver, RawGraph, RawNode};

use crate::Result;
use crate::program::{merge, padded};

/// Addresses, as sorted ranges that do not overlap.
#[derive(Debug, PartialEq)]
pub(super) struct Addresses(Vec<Range<Address>>);

impl Addresses {
    pub fn of<'a>(blocks: impl IntoIterator<Item = &'a Range<Address>>) -> Self {
        let mut runs: Vec<_> = blocks.into_iter().map(padded).collect();
        merge(&mut runs);
        Self(runs)
    }

    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|run| run.end - run.start).sum()
    }

    pub fn remove(&mut self, block: &Range<Address>) {
        let Range { start, end } = padded(block);
        let sides =
            |run: &Range<Address>| [run.start..run.end.min(start), run.start.max(end)..run.end];
        self.0 = self.0.iter().flat_map(sides).filter(|side| !side.is_empty()).collect();
    }

    fn longest(&self) -> Option<usize> {
        (0..self.0.len()).rev().max_by_key(|&place| self.0[place].end - self.0[place].start)
    }

    /// Cuts a run in two at the edge of a block that is nearest its middle, if it has one.
    fn cut(&mut self, place: usize, blocks: &[Range<Address>]) -> bool {
        let Range { start, end } = self.0[place];
        let edges = blocks.iter().map(padded).flat_map(|block| [block.start, block.end]);
        let inner = edges.filter(|&edge| start < edge && edge < end);
        let nearest = inner.min_by_key(|edge| edge.abs_diff(start.midpoint(end)));
        nearest.map(|edge| self.0.splice(place..=place, [start..edge, edge..end])).is_some()
    }
}

/// The end of a graph, to which nodes are added in a chain.
pub(super) struct Tail<'a> {
    pub driver: &'a dyn Driver,
    pub graph: RawGraph,
    pub after: Vec<RawNode>,
}

impl Tail<'_> {
    /// Adds allocations that are never freed, until they hold all of `wanted`, which is made of
    /// `blocks`. If the driver hands out more than `waste` bytes elsewhere, all are freed again.
    pub fn cover(
        &mut self,
        mut wanted: Addresses,
        blocks: &[Range<Address>],
        waste: u64,
    ) -> Result<Option<Vec<Range<Address>>>> {
        let (mut hits, mut misses, mut wasted) = (Vec::new(), Vec::new(), 0);
        while let Some(run) = wanted.longest() {
            let bytes = wanted.0[run].end - wanted.0[run].start;
            let (node, address) = self.driver.add_allocation(self.graph, &self.after, bytes)?;
            self.after = vec![node];
            let (got, lacking) = (address..address + bytes, wanted.bytes());
            wanted.remove(&got);
            if wanted.bytes() < lacking {
                hits.push(got);
                continue;
            }
            misses.push(got);
            wasted += bytes;
            // The driver does not join what two branches have freed.
            if wasted > waste || !wanted.cut(run, blocks) {
                break;
            }
        }
        self.free(&misses)?;
        if wanted.bytes() > 0 { self.free(&hits).map(|()| None) } else { Ok(Some(hits)) }
    }

    pub fn free(&mut self, blocks: &[Range<Address>]) -> Result<()> {
        for block in blocks {
            self.after = vec![self.driver.add_free(self.graph, &self.after, block.start)?];
        }
        Ok(())
    }
}

#[test]
fn blocks_that_touch_are_one_run_until_something_is_taken_from_it() {
    let mut all = Addresses::of(&[1024..1030, 0..600, 4096..4100, 512..513, 8192..8192]);
    assert_eq!(all, Addresses(vec![0..1536, 4096..4608]));
    all.remove(&(512..520));
    assert_eq!(all, Addresses(vec![0..512, 1024..1536, 4096..4608]));
    all.remove(&(0..4097));
    assert_eq!((all.bytes(), all.longest()), (0, None));
}

#[test]
fn a_run_is_cut_only_between_blocks() {
    let blocks = [0..100, 512..2048, 2048..2049];
    let mut all = Addresses::of(&blocks);
    assert!(all.cut(0, &blocks) && all.cut(1, &blocks) && !all.cut(1, &blocks));
    assert_eq!((&all.0[..], all.longest()), (&[0..512, 512..2048, 2048..2560][..], Some(1)));
}
