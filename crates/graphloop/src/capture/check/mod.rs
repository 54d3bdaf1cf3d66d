//! Compares two recordings of one body. Whatever differs comes from state on the host, which a
//! graph would freeze.

mod arguments;
mod code;
mod guess;
mod pinned;
mod places;
mod signature;

use std::ops::Range;
use std::sync::Arc;

use graphloop_driver::{Address, CopyNode, FillNode, KernelNode, Node, NodeKind};

use super::launched::arguments;
use crate::location::Location;
use crate::program::{Construct, Guardable, Item, Segment, words};
use crate::{Device, Error, Result, Warning};
use arguments::Verdict;
use code::{Code, Usage};
use places::{Pair, Places};
use signature::Signature;

const REMEDY: &str = "A graph repeats one recording, so what the host changes from pass to pass \
    would be frozen: a counter, a schedule, a random number, a cache's position, a swap of two \
    buffers. Keep it on the device and update it in place. For state that is made on first use, \
    such as an optimizer's, warm up before recording. If either recording would do for every pass, \
    turn the option `check` off.";
const IF_A_FIELD: &str = "If the host changes that from pass to pass, the graph has frozen it: keep \
    it on the device. If it is padding, an unused member or another thread's doing, all is well. \
    With a kernel's PTX, graphloop can usually tell.";

/// One recording of a body.
pub(super) struct Take {
    pub items: Vec<Item>,
    /// The memory that other libraries allocated meanwhile.
    temporaries: Vec<Range<Address>>,
    /// Where its stream-ordered allocations begin, if its segments leave their nodes out.
    pub allocated: Vec<Address>,
    /// What the sources of its uploads held when it ended.
    uploads: Vec<(Address, Vec<u8>)>,
}

impl Take {
    pub fn new(
        device: &Device,
        items: Vec<Item>,
        temporaries: Vec<Range<Address>>,
        allocated: Vec<Address>,
    ) -> Result<Self> {
        let mut uploads = Vec::new();
        pinned::uploads(device, &items, &mut uploads)?;
        Ok(Self { items, temporaries, allocated, uploads })
    }

    /// The address and the two values of a number that both upload, and that has changed.
    pub fn rewritten_number(&self, next: &Self) -> Option<(Address, [String; 2])> {
        self.uploads.iter().zip(&next.uploads).find_map(|((at, one), (next_at, other))| {
            let both = [words(one).next()?, words(other).next()?];
            let has_changed = at == next_at && one != other && one.len() <= 8;
            (has_changed && arguments::is_number(one.len(), both))
                .then(|| (*at, guess::show(both, one.len())))
        })
    }

    /// Whether what it uploads is still as it left it.
    pub fn uploads_stand(&self, device: &Device) -> Result<bool> {
        let mut now = Vec::new();
        pinned::uploads(device, &self.items, &mut now)?;
        Ok(now == self.uploads)
    }
}

/// Fails with the first certain difference. One that unset bytes could explain is only a warning,
/// about the loop at `location`.
pub(super) fn require_same(
    device: &Device,
    takes: [&Take; 2],
    location: &Location,
) -> Result<Option<Warning>> {
    let mut places = Places::new(device, takes.map(|take| &*take.temporaries));
    for (&one, &other) in takes[0].allocated.iter().zip(&takes[1].allocated) {
        places.allocated([one, other]);
    }
    let mut comparer = Comparer { device, places, usage: Usage::default(), doubt: None };
    device.relaxed(|| comparer.items(takes.map(|take| &*take.items)))?;
    let mut uploads = takes[0].uploads.iter().zip(&takes[1].uploads);
    let rewritten = uploads.find(|(one, other)| one.0 == other.0 && one.1 != other.1);
    let doubt = comparer.doubt.or(rewritten.map(|((address, _), _)| {
        format!("{TWICE}: the pinned memory at {address:#x}, which it uploads, has changed")
    }));
    Ok(doubt.map(|cause| Warning::new(location, cause, IF_A_FIELD)))
}

pub(super) fn refuse_rewritten<T>((address, both): (Address, [String; 2])) -> Result<T> {
    differs(format!("the number that it uploads from {address:#x}"), both)
}

const TWICE: &str = "the body was recorded twice, and the two differ";

fn difference(what: impl AsRef<str>, [first, second]: [impl AsRef<str>; 2]) -> String {
    let (what, first, second) = (what.as_ref(), first.as_ref(), second.as_ref());
    format!("{TWICE}: {what} is {first} the first time, and {second} the second")
}

fn differs<T>(what: impl AsRef<str>, both: [impl AsRef<str>; 2]) -> Result<T> {
    Err(Error::capture(difference(what, both)).remedy(REMEDY))
}

fn same<T: PartialEq + std::fmt::Debug>(what: impl Fn() -> String, both: [T; 2]) -> Result<()> {
    if both[0] == both[1] { Ok(()) } else { differs(what(), both.map(|it| format!("{it:?}"))) }
}

struct Comparer<'a> {
    device: &'a Device,
    places: Places<'a>,
    usage: Usage,
    /// The first difference that is not certain.
    doubt: Option<String>,
}

/// A node or a construct of a body.
#[derive(Clone, Copy)]
enum Step<'a> {
    Node(&'a Arc<Segment>, usize),
    Construct(&'a Arc<Construct>),
}

fn steps(items: &[Item]) -> impl Iterator<Item = Step<'_>> {
    items.iter().flat_map(|item| match item {
        Item::Segment(segment) => {
            (0..segment.nodes.len()).map(|at| Step::Node(segment, at)).collect()
        }
        Item::Construct(construct) => vec![Step::Construct(construct)],
    })
}

impl Step<'_> {
    fn symbol(&self) -> Option<&str> {
        let Self::Node(segment, index) = self else { return None };
        segment.nodes[*index].kernel()?.name.as_deref()
    }

    fn title(&self) -> String {
        match (self, self.symbol()) {
            (_, Some(symbol)) => format!("kernel {}", signature::title(symbol)),
            (&Self::Node(segment, index), None) => segment.nodes[index].title(),
            (Self::Construct(construct), None) => construct.head.name(),
        }
    }
}

impl Comparer<'_> {
    fn items(&mut self, both: [&[Item]; 2]) -> Result<()> {
        let [mut first, mut second] = both.map(steps);
        for number in 1.. {
            let both = [first.next(), second.next()];
            let titles = || both.map(|step| step.map_or("missing".into(), |step| step.title()));
            let is_alike = match both {
                [None, None] => break,
                [Some(step @ Step::Node(one, at)), Some(Step::Node(other, other_at))] => {
                    let name = || format!("node {number} ({})", step.title());
                    self.node(&name, [(one, at), (other, other_at)])?
                }
                [Some(Step::Construct(one)), Some(Step::Construct(other))] => {
                    Arc::ptr_eq(one, other) || self.construct([one, other])?
                }
                _ => false,
            };
            if !is_alike {
                let [first, second] = titles();
                let second = if first == second { "another of that name".into() } else { second };
                return differs(format!("node {number}"), [first, second]);
            }
        }
        Ok(())
    }

    /// Returns false if the two are not even of one kind.
    fn construct(&mut self, both: [&Construct; 2]) -> Result<bool> {
        let heads = both.map(|construct| &construct.head);
        if heads[0].kind() != heads[1].kind() {
            return Ok(false);
        }
        let of = |part: &str| format!("the {part} of {}", heads[0].name());
        same(|| of("number of bodies"), heads.map(|head| head.arms()))?;
        same(|| of("cap"), heads.map(|head| head.limits()?.cap))?;
        let conditions = heads.map(|head| &head.condition);
        if conditions[0].text != conditions[1].text {
            return differs(of("condition"), conditions.map(|it| format!("`{}`", it.text)));
        }
        for (one, other) in conditions[0].terms().zip(conditions[1].terms()) {
            for sides in one.sides.into_iter().zip(other.sides).filter(|(side, _)| side.width != 0)
            {
                self.address(|| of("condition"), [sides.0.value, sides.1.value])?;
            }
        }
        for (one, other) in both[0].bodies.iter().zip(&both[1].bodies) {
            self.items([one, other]).map_err(|error| error.within([heads[0].name()]))?;
        }
        Ok(true)
    }

    /// Returns false if the two are not even of one kind, or one kernel.
    fn node(&mut self, name: &dyn Fn() -> String, both: [(&Segment, usize); 2]) -> Result<bool> {
        if !self.work(name, both.map(|(segment, at)| (segment, segment.handles[at].node)))? {
            return Ok(false);
        }
        // The library's own kernels fill what the driver cannot, and count passes.
        if let [Ok(Guardable::Move(_, one)), Ok(Guardable::Move(_, other))] =
            both.map(|(segment, at)| &segment.nodes[at].guard)
            && both[0].0.nodes[both[0].1].kernel().is_some()
        {
            let of = |part: &str| format!("the {part} of {}", name());
            same(|| of("length"), [one.count, other.count])?;
            self.address(|| of("destination"), [one.to, other.to])?;
            if one.from != other.from {
                return differs(of("value"), guess::show([one.from, other.from], 8));
            }
        }
        // A node's dependencies are counted back from it, since segments may start elsewhere.
        let behind = both.map(|(segment, at)| {
            let mut back: Vec<_> = segment.nodes[at].after.iter().map(|on| at - on.from).collect();
            back.sort_unstable();
            back
        });
        same(|| format!("how far back {} has its dependencies", name()), behind).map(|()| true)
    }

    /// The same for what two nodes do, which may be in child graphs of their segments.
    fn work(&mut self, name: &dyn Fn() -> String, both: [(&Segment, Node); 2]) -> Result<bool> {
        let of = |part: &str| format!("the {part} of {}", name());
        match both.map(|(_, node)| node.kind) {
            [NodeKind::Kernel(one), NodeKind::Kernel(other)] => {
                if one.function != other.function {
                    return Ok(false);
                }
                same(|| of("grid"), [one.grid, other.grid])?;
                same(|| of("block"), [one.block, other.block])?;
                same(|| of("shared memory"), [one.shared_bytes, other.shared_bytes])?;
                self.arguments(name, both, &one)?;
            }
            [NodeKind::Copy(one), NodeKind::Copy(other)] => {
                same(|| of("length"), [one.bytes, other.bytes].map(Option::unwrap_or_default))?;
                self.address(|| of("destination"), [one.to, other.to])?;
                if !self.uploads_the_same([one, other])? {
                    self.address(|| of("source"), [one.from, other.from])?;
                }
            }
            [NodeKind::Fill(one), NodeKind::Fill(other)] => {
                let bytes = |it: FillNode| it.count.unwrap_or_default() * u64::from(it.width);
                same(|| of("length"), [one, other].map(bytes))?;
                self.address(|| of("destination"), [one.to, other.to])?;
                if one.value != other.value {
                    let values = [one.value, other.value].map(u64::from);
                    return differs(of("value"), guess::show(values, one.width as usize));
                }
            }
            [NodeKind::Alloc(one), NodeKind::Alloc(other)] => self.places.allocated([one, other]),
            [NodeKind::Child(one), NodeKind::Child(other)] => {
                let driver = self.device.driver();
                let [one, other] = [driver.graph_topology(one)?, driver.graph_topology(other)?];
                same(|| of("number of nodes"), [one.nodes.len(), other.nodes.len()])?;
                for (number, (one, other)) in (1..).zip(one.nodes.into_iter().zip(other.nodes)) {
                    let inner = || format!("node {number} in {}", name());
                    if !self.work(&inner, [(both[0].0, one), (both[1].0, other)])? {
                        return Ok(false);
                    }
                }
            }
            [one, other] if std::mem::discriminant(&one) == std::mem::discriminant(&other) => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn address(&mut self, what: impl Fn() -> String, both: [Address; 2]) -> Result<()> {
        if both[0] == both[1] || self.places.pair(both)? == Pair::Temporaries {
            return Ok(());
        }
        differs(what(), both.map(|address| format!("at {address:#x}")))
    }

    /// Whether two copies take the same values from different pinned buffers.
    fn uploads_the_same(&mut self, both: [CopyNode; 2]) -> Result<bool> {
        if both[0].from == both[1].from {
            return Ok(false);
        }
        let [one, other] = both.map(|copy| pinned::contents(self.device, copy));
        let (Some(one), Some(other)) = (one?, other?) else { return Ok(false) };
        for (one, other) in words(&one).zip(words(&other)) {
            if one != other && self.places.pair([one, other])? != Pair::Temporaries {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn arguments(
        &mut self,
        name: &dyn Fn() -> String,
        both: [(&Segment, Node); 2],
        launch: &KernelNode,
    ) -> Result<()> {
        let [first, second] = both.map(|(segment, node)| arguments(segment, node.raw, launch));
        let (Some(first), Some(second)) = (first?, second?) else { return Ok(()) };
        if first == second {
            return Ok(());
        }
        let (device, (segment, node), function) = (self.device, both[0], launch.function);
        let ours = segment.recorded.kernels.get(&function);
        let symbol = match ours {
            Some(kernel) => kernel.name().to_owned(),
            None => device.driver().function_name(function)?.unwrap_or_default(),
        };
        // Rust passes only plain data, which has no padding.
        let is_whole = ours.is_some() && !Location::is_foreign();
        let sizes: Vec<_> = first.iter().map(Vec::len).collect();
        let signature = Signature::new(&symbol, &sizes, is_whole);
        let mut code = Code { device, ours, node, launch, symbol: &symbol, usage: &mut self.usage };
        let verdict = arguments::compare(&signature, [first, second], &self.places, &mut code)?;
        let (Verdict::Doubtful(change) | Verdict::Changed(change)) = verdict else { return Ok(()) };
        let within =
            if change.size > 8 { format!(", at byte {},", change.offset) } else { "".into() };
        let what = format!("argument {} of {}{within}", change.argument + 1, name());
        let shown = change.shown(signature.types[change.argument]);
        if let Verdict::Changed(_) = verdict {
            return differs(what, shown);
        }
        self.doubt.get_or_insert_with(|| difference(what, shown));
        Ok(())
    }
}
