//! The memory that a node may touch.

use std::ops::Range;

use graphloop_driver::Address;

/// Leaves the same addresses as sorted ranges that are not empty and do not touch.
pub(crate) fn merge(ranges: &mut Vec<Range<Address>>) {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|later, kept| {
        let joins = later.start <= kept.end;
        kept.end = if joins { kept.end.max(later.end) } else { kept.end };
        joins
    });
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Footprint {
    /// It may meet anything. The reason continues the sentence "node 2 (kernel relax) ...".
    Unknown(String),
    /// It touches only these ranges, which may overlap. What it writes, it may read too.
    Known { reads: Vec<Range<Address>>, writes: Vec<Range<Address>> },
}

/// A known footprint, with its ranges sorted and apart.
#[derive(Default)]
pub(crate) struct Extent {
    /// Read or written.
    touched: Vec<Range<Address>>,
    written: Vec<Range<Address>>,
    /// Constructs meet each other, in the graph's control words.
    pub is_construct: bool,
}

impl Extent {
    pub fn of(footprint: Option<&Footprint>) -> Option<Self> {
        let Some(Footprint::Known { reads, writes }) = footprint else { return None };
        let (touched, written) = ([&reads[..], writes].concat(), writes.clone());
        Some(Self { touched, written, is_construct: false })
    }

    pub fn include(&mut self, other: &Self) {
        self.touched.extend_from_slice(&other.touched);
        self.written.extend_from_slice(&other.written);
    }

    pub fn tidied(mut self) -> Self {
        merge(&mut self.touched);
        merge(&mut self.written);
        self
    }

    pub fn meets(&self, other: &Self) -> bool {
        self.is_construct && other.is_construct
            || overlap(&self.written, &other.touched)
            || overlap(&other.written, &self.touched)
    }
}

fn overlap(a: &[Range<Address>], b: &[Range<Address>]) -> bool {
    let (few, many) = if a.len() < b.len() { (a, b) } else { (b, a) };
    few.iter().any(|range| {
        let next = many.partition_point(|other| other.end <= range.start);
        many.get(next).is_some_and(|other| other.start < range.end)
    })
}
