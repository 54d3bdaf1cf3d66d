//! One recorded node as plain data: its size, where it may stand, and how it can be masked.

use graphloop_driver::EdgeData;
use graphloop_driver::control::{Builtin, Move};
use smallvec::SmallVec;

use super::Footprint;

#[derive(Clone)]
pub(crate) struct Work {
    pub kind: Kind,
    /// Its dependencies, by their places in the segment.
    pub after: Edges,
    /// How many times it fills the GPU.
    pub waves: f64,
    /// The reasons here and below continue the sentence that [`Work::describe`] begins.
    pub guard: Result<Guardable, String>,
    /// Why the body of a conditional node cannot hold it.
    pub refused: Option<&'static str>,
    pub uncopyable: Option<&'static str>,
    /// Whether the user recorded a programmatic edge into it or out of it. The later kernel may
    /// then count on when the earlier one starts, so both must start just as they were recorded.
    pub programmatic: bool,
    /// Whether it is a copy or a fill that only the library's kernel can do. The driver's own must
    /// stay within one allocation, and a temporary's fixed memory may be made of several.
    pub needs_kernel: bool,
    /// `None` until the program has been examined.
    pub footprint: Option<Footprint>,
}

#[derive(Clone)]
pub(crate) enum Kind {
    Kernel(KernelLaunch),
    /// It only joins its dependencies.
    Empty,
    /// Anything else, in words: "a copy".
    Other(&'static str),
}

#[derive(Clone)]
pub(crate) struct KernelLaunch {
    pub name: Option<String>,
    pub blocks: u64,
    /// In each block.
    pub threads: u64,
    pub cooperative: bool,
    pub clustered: bool,
}

/// How a node can be made to read a guard.
#[derive(Clone, Copy)]
pub(crate) enum Guardable {
    /// A kernel with a twin.
    Twin {
        /// Whether the twin may be launched early.
        early: bool,
        /// Whether it can do a gate's work when it ends.
        foldable: bool,
    },
    /// A kernel whose argument of this index is the macro's guard.
    Marked(usize),
    /// A copy, fill or count, as the library's kernel for it.
    Move(Builtin, Move),
    /// An empty node, which needs none.
    Harmless,
}

/// Nearly every node has one.
pub(crate) type Edges = SmallVec<[Edge; 1]>;

/// A dependency on an earlier node of the same list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Edge {
    pub from: usize,
    pub kind: EdgeKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EdgeKind {
    /// The later node starts when the earlier one has ended.
    Full,
    /// Ours: the later kernel may start before that, and waits for the earlier one by itself.
    Early,
    /// The user's own programmatic edge, as it was recorded.
    Programmatic(EdgeData),
}

impl Edge {
    pub fn full(from: usize) -> Self {
        Self { from, kind: EdgeKind::Full }
    }
}

/// The places in a list of nodes, given by their dependencies, that no other depends on.
pub(crate) fn sinks<'a>(nodes: impl ExactSizeIterator<Item = &'a Edges>) -> SmallVec<[usize; 2]> {
    let mut is_sink = SmallVec::<[bool; 16]>::from_elem(true, nodes.len());
    nodes.flatten().for_each(|edge| is_sink[edge.from] = false);
    (0..is_sink.len()).filter(|&index| is_sink[index]).collect()
}

impl Work {
    /// For people: `node 2 (kernel relax)`.
    pub fn describe(&self, index: usize) -> String {
        format!("node {} ({})", index + 1, self.title())
    }

    pub fn title(&self) -> String {
        match &self.kind {
            Kind::Kernel(KernelLaunch { name: Some(name), .. }) => {
                format!("kernel {}", readable(name))
            }
            Kind::Kernel(_) => "a kernel".into(),
            Kind::Empty => "an empty node".into(),
            &Kind::Other(words) => words.into(),
        }
    }

    pub fn kernel(&self) -> Option<&KernelLaunch> {
        match &self.kind {
            Kind::Kernel(kernel) => Some(kernel),
            Kind::Empty | Kind::Other(_) => None,
        }
    }

    /// Whether it is a kernel that is neither cooperative nor clustered.
    pub fn is_ordinary_kernel(&self) -> bool {
        self.kernel().is_some_and(|kernel| !kernel.cooperative && !kernel.clustered)
    }

    pub fn has_early_twin(&self) -> bool {
        matches!(self.guard, Ok(Guardable::Twin { early: true, .. }))
    }

    pub fn unswitchable(&self) -> Option<&str> {
        match (self.kernel(), &self.guard) {
            (Some(kernel), _) if kernel.cooperative => Some("is a cooperative launch"),
            // Once enabled from the device, such a node runs a whole cluster for each of its blocks.
            (Some(kernel), _) if kernel.clustered => Some("runs in clusters"),
            (Some(_), _) | (None, Ok(_)) => None,
            (None, Err(why)) => Some(why),
        }
    }
}

/// A kernel's name as its source spells it, in 60 characters at most.
fn readable(symbol: &str) -> String {
    let brief = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    // Without this mark, a short plain name would be read as a type.
    let parsed = symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol).ok()).flatten();
    let name = parsed.and_then(|parsed| parsed.demangle_with_options(&brief).ok());
    let name = name.as_deref().unwrap_or(symbol).replace("(anonymous namespace)::", "");
    if name.chars().count() <= 60 {
        name
    } else {
        name.chars().take(57).collect::<String>() + "..."
    }
}

#[test]
fn a_kernel_is_named_as_its_source_spells_it() {
    let private = "_ZN49_GLOBAL__N__eba8852f_10_runtime_cu_29960cf8_144366closedEPii";
    let names = ["f", "_Z5sweepPfPKfS_", "_ZN2la5scaleIfEEvPT_", private, "_Zbroken"];
    assert_eq!(names.map(readable), ["f", "sweep", "la::scale<float>", "closed", "_Zbroken"]);
}
