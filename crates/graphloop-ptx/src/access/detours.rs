//! Follows the numbers that a kernel adds to its pointers, since they may lead out of an allocation.
//!
//! [`Flow`] follows whole pointers. Here each value, of any width, is taken as a sum of terms in the
//! kernel's arguments. That finds a distance which the host has worked out, and a pointer of which
//! only a few bits are used, as in `int d = b - a`.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use super::flow::{Flow, Node};
use super::values::{Object, Place};
use super::{Detour, Distance, Field, Origin};

/// The most terms that are kept of a value, which keeps the time linear.
const MOST_TERMS: usize = 32;
/// The most of those that differ only in their scale, as a stride does that a loop doubles.
const MOST_SCALES: usize = 3;

/// How one value enters another.
#[derive(Clone, Copy)]
pub enum Link {
    /// Times the first number, and divided by the second.
    Scaled(i64, i64),
    /// Times this node.
    Times(Node),
    /// In a way that is not linear.
    Mixed,
}

pub const SAME: Link = Link::Scaled(1, 1);

/// A load or a store, which matters here if it turns out to be in the thread's own memory.
pub struct Transfer {
    pub address: Node,
    pub offset: i64,
    pub bytes: usize,
    pub value: Node,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Factor<'a> {
    Field(Field),
    Variable(&'a str),
}

/// A value that is not known, such as a thread's index, stands as 1: the term without factors.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Term<'a> {
    factors: [Option<Factor<'a>>; 2],
    times: i64,
    over: i64,
}

impl<'a> Term<'a> {
    fn of(factor: Option<Factor<'a>>, times: i64) -> Self {
        Self { factors: [factor, None], times, over: 1 }
    }

    fn scaled(self, times: i64, over: i64) -> Option<Self> {
        let (times, over) = (self.times.checked_mul(times)?, self.over.checked_mul(over)?);
        let twos = times.trailing_zeros().min(over.trailing_zeros());
        (times != 0 && over != 0).then(|| Self { times: times >> twos, over: over >> twos, ..self })
    }

    fn product(self, other: Self) -> Option<Self> {
        let factors = match (self.factors, other.factors) {
            (factors, [None, _]) | ([None, _], factors) => factors,
            ([one, None], [other, None]) => [one.min(other), one.max(other)],
            _ => return None,
        };
        Self { factors, ..self }.scaled(other.times, other.over)
    }

    /// What it is, if it could be a pointer.
    fn as_base(self) -> Option<Origin> {
        match self.factors {
            _ if (self.times, self.over) != (1, 1) => None,
            [Some(Factor::Field(Field { bytes: 8, .. }) | Factor::Variable(_)), None] => {
                self.factors[0].map(origin)
            }
            _ => None,
        }
    }

    fn as_distance(self) -> Option<Distance> {
        let (first, second) = match self.factors {
            [Some(Factor::Field(first)), None] => (first, None),
            [Some(Factor::Field(first)), Some(Factor::Field(second))] => (first, Some(second)),
            _ => return None,
        };
        Some(Distance { first, second, times: self.times, over: self.over })
    }
}

/// The eight bytes that hold a field.
fn origin(factor: Factor) -> Origin {
    match factor {
        Factor::Field(Field { index, offset, .. }) => {
            Origin::Argument { index, offset: offset / 8 * 8 }
        }
        Factor::Variable(name) => Origin::Variable(name.into()),
    }
}

/// A part of the thread's own memory. Those of unknown offset are kept apart by whether their values
/// have eight bytes, or else each index on a stack would seem to come from each pointer there.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Cell {
    Slot(Object, i64),
    /// What is stored in an object at unknown offsets.
    Scattered(Object, bool),
    All(Object, bool),
    /// What is stored where not even the object is known.
    Stray,
    /// Each field of this width in a kernel's parameter.
    Fields(Object, usize),
}

#[derive(Default)]
pub struct Numbers<'a> {
    links: Vec<(Node, Link, Node)>,
    seeds: Vec<(Node, Term<'a>)>,
    pub loads: Vec<Transfer>,
    pub stores: Vec<Transfer>,
    /// Values that may be negative, or less than a pointer that they are made from.
    pub signed: Vec<Node>,
    cells: HashMap<Cell, Node>,
}

impl<'a> Numbers<'a> {
    pub fn link(&mut self, from: Node, link: Link, to: Node) {
        self.links.push((from, link, to));
    }

    pub fn constant(&mut self, node: Node, value: i64) {
        self.seeds.extend((value != 0).then(|| (node, Term::of(None, value))));
    }

    pub fn variable(&mut self, node: Node, name: &'a str) {
        self.seeds.push((node, Term::of(Some(Factor::Variable(name)), 1)));
    }

    /// For each of `count` nodes, whether a signed value enters it.
    pub fn reached_by_signed(&self, count: usize) -> Vec<bool> {
        let mut targets = vec![Vec::new(); count];
        self.links.iter().for_each(|&(from, _, to)| targets[from].push(to));
        let (mut reached, mut ahead) = (vec![false; count], self.signed.clone());
        while let Some(node) = ahead.pop() {
            if !std::mem::replace(&mut reached[node], true) {
                ahead.extend(&targets[node]);
            }
        }
        reached
    }

    /// Where the `addresses`, each with whether it is written, may lead, once memory is linked.
    pub fn detours(
        self,
        flow: &Flow,
        parameters: &[(Object, usize)],
        addresses: &[(Node, bool)],
    ) -> Vec<Detour> {
        let reached = self.reached(flow.len(), addresses);
        let terms = self.terms(&reached);
        let mut found = BTreeSet::new();
        for &(node, Term { factors: [factor, _], .. }) in &self.seeds {
            let is_word = |factor: &Factor| match factor {
                Factor::Field(field) => field.offset / 8 < parameters[field.index].1 / 8,
                Factor::Variable(_) => true,
            };
            if let (Some(factor), Some(writes)) = (factor.filter(is_word), reached[node]) {
                found.insert(Detour { base: origin(factor), distance: None, writes });
            }
        }
        for &(address, writes) in addresses.iter().collect::<HashSet<_>>() {
            for (term, base) in terms[address].iter().filter_map(|it| Some((it, it.as_base()?))) {
                let others = terms[address].iter().filter(|other| *other != term);
                found.extend(others.filter_map(|other| other.as_distance()).map(|distance| {
                    Detour { base: base.clone(), distance: Some(distance), writes }
                }));
            }
        }
        found.into_iter().collect()
    }

    fn cell(&mut self, flow: &mut Flow, cell: Cell) -> Node {
        *self.cells.entry(cell).or_insert_with(|| flow.blank())
    }

    /// Links what is stored in the thread's own memory, or passed to the kernel, to what is loaded.
    /// `flow` has been solved. `parameters` are the kernel's, with their sizes.
    pub fn link_memory(&mut self, flow: &mut Flow, parameters: &[(Object, usize)]) {
        let cells = |flow: &mut Flow, it: &Transfer, of_slot: fn(Object, bool) -> Cell, is_load| {
            let (is_wide, other) =
                (it.bytes == 8, if is_load { Cell::All } else { Cell::Scattered });
            match flow.value(it.address).place.plus(it.offset) {
                Place::Nowhere => Vec::new(),
                Place::At(object, offset) => {
                    let root = flow.frames.root(object);
                    vec![Cell::Slot(root, offset.div_euclid(8)), of_slot(root, is_wide)]
                }
                Place::Within(object) => {
                    let root = flow.frames.root(object);
                    vec![other(root, is_wide), of_slot(root, is_wide)]
                }
                Place::Anywhere => vec![Cell::Stray],
            }
        };
        for store in std::mem::take(&mut self.stores) {
            for cell in cells(flow, &store, Cell::All, false) {
                let cell = self.cell(flow, cell);
                self.link(store.value, SAME, cell);
            }
        }
        let indices: HashMap<_, _> =
            (0..).zip(parameters).map(|(index, it)| (flow.frames.root(it.0), index)).collect();
        for load in std::mem::take(&mut self.loads) {
            let mut from = cells(flow, &load, Cell::Scattered, true);
            let field = |index, offset| {
                Term::of(Some(Factor::Field(Field { index, offset, bytes: load.bytes })), 1)
            };
            let place = flow.value(load.address).place.plus(load.offset);
            let root = match place {
                Place::At(object, _) | Place::Within(object) => Some(flow.frames.root(object)),
                Place::Nowhere | Place::Anywhere => None,
            };
            let parameter = root.and_then(|root| indices.get(&root));
            if parameter.is_none() || !flow.value(load.address).marks.is_empty() {
                self.signed.push(load.value);
            }
            match (root, parameter, place) {
                (None, ..) => self.constant(load.value, 1),
                (_, Some(&index), Place::At(_, offset @ 0..)) => {
                    self.seeds.push((load.value, field(index, offset as usize)));
                }
                (Some(root), Some(&index), _) => {
                    let each = Cell::Fields(root, load.bytes);
                    if !self.cells.contains_key(&each) {
                        let node = self.cell(flow, each);
                        let offsets = (0..parameters[index].1).step_by(load.bytes);
                        self.seeds.extend(offsets.map(|offset| (node, field(index, offset))));
                    }
                    from.push(each);
                }
                (_, None, _) => from.push(Cell::Stray),
            }
            for cell in from {
                let cell = self.cell(flow, cell);
                self.link(cell, SAME, load.value);
            }
        }
    }

    /// For each node that an address is made from, whether such an address is written.
    fn reached(&self, count: usize, addresses: &[(Node, bool)]) -> Vec<Option<bool>> {
        let mut sources = vec![Vec::new(); count];
        self.links.iter().for_each(|&(from, _, to)| sources[to].push(from));
        let (mut reached, mut asked) = (vec![None; count], addresses.to_vec());
        while let Some((node, writes)) = asked.pop() {
            if reached[node] < Some(writes) {
                reached[node] = Some(writes);
                asked.extend(sources[node].iter().map(|&from| (from, writes)));
            }
        }
        reached
    }

    /// The terms of each such node, the simplest first.
    fn terms(&self, reached: &[Option<bool>]) -> Vec<Vec<Term<'a>>> {
        let mut targets = vec![Vec::new(); reached.len()];
        for &(from, link, to) in self.links.iter().filter(|link| reached[link.2].is_some()) {
            targets[from].push((link, to));
        }
        let mut terms = vec![Vec::<Term>::new(); reached.len()];
        let mut new: VecDeque<_> = self.seeds.iter().copied().collect();
        while let Some((node, term)) = new.pop_front() {
            let known = &mut terms[node];
            let alike = known.iter().filter(|other| other.factors == term.factors).count();
            // A pointer comes first, however late it is found.
            let room = MOST_TERMS * if term.as_base().is_some() { 2 } else { 1 };
            if known.len() >= room || alike >= MOST_SCALES || known.contains(&term) {
                continue;
            }
            known.push(term);
            for &(link, to) in &targets[node] {
                match link {
                    Link::Scaled(times, over) => {
                        new.extend(term.scaled(times, over).map(|term| (to, term)));
                    }
                    Link::Times(other) => {
                        let products = terms[other].iter().filter_map(|it| term.product(*it));
                        new.extend(products.map(|term| (to, term)));
                    }
                    Link::Mixed => {}
                }
            }
        }
        terms
    }
}
