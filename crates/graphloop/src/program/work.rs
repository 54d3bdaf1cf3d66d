//! One recorded node: its size, where it may stand, and how it can be guarded.

use std::sync::Weak;

use graphloop_driver::control::{Builtin, Guard, Move};
use graphloop_driver::{
    CopyNode, EdgeData, FillNode, KernelNode, MemoryKind, Node, NodeKind, RawNode,
};

use super::Recorded;
use crate::device::TwinKernel;
use crate::{Device, Kernel, Result};

const MOVE_THREADS: u64 = 256;
const MOVE_BLOCKS: u64 = 1024;

pub(crate) struct Work {
    pub raw: RawNode,
    pub kind: NodeKind,
    /// Its dependencies, by their places in the segment.
    pub after: Vec<(usize, EdgeData)>,
    /// A kernel's name, where it is known.
    pub name: Option<String>,
    /// How many times it fills the GPU.
    pub waves: f64,
    /// The reasons here and below continue the sentence that [`Work::describe`] begins.
    pub guard: std::result::Result<Guardable, String>,
    pub refused: Option<&'static str>,
    pub uncopyable: Option<&'static str>,
}

pub(crate) enum Guardable {
    /// A kernel with a twin, which `_owner` keeps loaded.
    Twin { twin: TwinKernel, args: Vec<Vec<u8>>, _owner: Kernel },
    /// A kernel whose argument `index` is the macro's guard.
    Marked { args: Vec<Vec<u8>>, index: usize },
    /// A copy, fill or count, as the library's kernel for it.
    Move(Builtin, Move),
    /// An empty node.
    Harmless,
}

type Verdict = std::result::Result<Guardable, String>;

impl Work {
    pub fn read(recorded: &Recorded, node: Node, after: Vec<(usize, EdgeData)>) -> Result<Self> {
        let device = recorded.graph.device();
        let mut name = None;
        let mut guard = match node.kind {
            NodeKind::Kernel(kernel) => {
                let adopted = || device.shared().adopted.lock().get(&kernel.function).cloned();
                let known = recorded.kernels.get(&kernel.function).cloned();
                let known =
                    known.or_else(|| adopted().as_ref().and_then(Weak::upgrade).map(Kernel));
                name = match &known {
                    Some(known) => Some(known.name().into()),
                    None => device.driver().function_name(kernel.function)?,
                };
                guard_kernel(device, node.raw, &kernel, known)?
            }
            NodeKind::Copy(copy) => guard_copy(device, &copy)?,
            NodeKind::Fill(fill) => guard_fill(&fill),
            NodeKind::Empty => Ok(Guardable::Harmless),
            _ => Err("is not a kernel".into()),
        };
        if after.iter().any(|(_, data)| *data != EdgeData::default()) {
            guard = Err("was recorded behind a programmatic edge".into());
        }
        let (blocks, threads) = match (&guard, node.kind) {
            (Ok(Guardable::Move(_, work)), _) => (work.count.div_ceil(MOVE_THREADS), MOVE_THREADS),
            (_, NodeKind::Kernel(kernel)) => (volume(kernel.grid), volume(kernel.block)),
            _ => (0, 0),
        };
        // A multiprocessor holds 32 blocks at most, so a small block takes the room of 64 threads.
        let info = device.info();
        let room = f64::from(info.multiprocessors) * f64::from(info.threads_per_multiprocessor);
        let waves = blocks as f64 * threads.max(64) as f64 / room.max(1.0);
        let (refused, uncopyable) = placement(device, node.kind)?;
        Ok(Self { raw: node.raw, kind: node.kind, after, name, waves, guard, refused, uncopyable })
    }

    /// For people: `node 2 (kernel relax)`.
    pub fn describe(&self, index: usize) -> String {
        format!("node {} ({})", index + 1, self.title())
    }

    pub fn title(&self) -> String {
        match (self.kind, &self.name) {
            (NodeKind::Kernel(_), Some(name)) => format!("kernel {}", readable(name)),
            (NodeKind::Kernel(_), None) => "a kernel".into(),
            (NodeKind::Copy(_), _) => "a copy".into(),
            (NodeKind::Fill(_), _) => "a fill".into(),
            (NodeKind::Empty, _) => "an empty node".into(),
            (NodeKind::Host, _) => "a host callback".into(),
            (NodeKind::Child(_), _) => "a child graph".into(),
            (NodeKind::EventRecord, _) => "an event record".into(),
            (NodeKind::EventWait, _) => "an event wait".into(),
            (NodeKind::Alloc(_), _) => "a stream-ordered allocation".into(),
            (NodeKind::Free(_), _) => "a stream-ordered free".into(),
            (NodeKind::Conditional, _) => "a conditional node made elsewhere".into(),
            (NodeKind::Other(kind), _) => format!("of the driver's type {kind}"),
        }
    }

    pub fn kernel(&self) -> Option<&KernelNode> {
        match &self.kind {
            NodeKind::Kernel(kernel) => Some(kernel),
            _ => None,
        }
    }

    /// Whether it is a kernel that a programmatic edge may touch.
    pub fn is_ordinary_kernel(&self) -> bool {
        self.kernel().is_some_and(|kernel| !kernel.cooperative && !kernel.clustered)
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

fn volume(dimensions: [u32; 3]) -> u64 {
    dimensions.into_iter().fold(1, |volume, side| volume.saturating_mul(side.into()))
}

/// The grid and block of one of the library's copy, fill and count kernels.
pub(crate) fn move_dimensions(work: &Move) -> ([u32; 3], [u32; 3]) {
    let blocks = work.count.div_ceil(MOVE_THREADS).clamp(1, MOVE_BLOCKS);
    ([blocks as u32, 1, 1], [work.count.clamp(1, MOVE_THREADS) as u32, 1, 1])
}

/// Why a conditional body refuses a node, and why it cannot be copied.
fn placement(
    device: &Device,
    kind: NodeKind,
) -> Result<(Option<&'static str>, Option<&'static str>)> {
    const REFUSED: Option<&str> = Some("cannot be in the body of a conditional node");
    let driver = device.driver();
    let pageable =
        |at| Ok::<_, crate::Error>(at != 0 && driver.memory_kind(at)? == MemoryKind::Pageable);
    Ok(match kind {
        NodeKind::Kernel(kernel) if kernel.cooperative && !device.can().cooperative_bodies => {
            (Some("is a cooperative launch, which a body takes only from CUDA 12.6"), None)
        }
        NodeKind::Copy(copy) if pageable(copy.to)? || pageable(copy.from)? => (
            Some("touches pageable host memory, which the body of a conditional node cannot"),
            None,
        ),
        NodeKind::Kernel(_) | NodeKind::Copy(_) | NodeKind::Fill(_) | NodeKind::Empty => {
            (None, None)
        }
        NodeKind::Host | NodeKind::EventRecord | NodeKind::EventWait => (REFUSED, None),
        NodeKind::Child(graph) => {
            let mut verdict = (None, None);
            for node in driver.graph_topology(graph)?.nodes {
                let (refused, uncopyable) = placement(device, node.kind)?;
                verdict = (verdict.0.or(refused), verdict.1.or(uncopyable));
            }
            verdict
        }
        NodeKind::Alloc(_) | NodeKind::Free(_) | NodeKind::Conditional | NodeKind::Other(_) => {
            (REFUSED, Some("cannot be copied into another graph"))
        }
    })
}

fn guard_kernel(
    device: &Device,
    node: RawNode,
    launch: &KernelNode,
    known: Option<Kernel>,
) -> Result<Verdict> {
    let driver = device.driver();
    if launch.cooperative || launch.clustered {
        return Ok(Err("is a cooperative or clustered launch".into()));
    }
    for builtin in [Builtin::Count, Builtin::Fill] {
        if known.is_none()
            && launch.function == driver.builtin(builtin, false)?
            && let Some(args) = driver.node_arguments(node, &[size_of::<Move>()])?
        {
            return Ok(Ok(Guardable::Move(builtin, bytemuck::pod_read_unaligned(&args[0]))));
        }
    }

    let sizes = match &known {
        Some(known) => known.0.parameters.as_ref().or(known.0.launched_with.get()).cloned(),
        None => driver.function_parameters(launch.function)?,
    };
    let twin = match &known {
        Some(known) => known.0.twin.clone().and_then(|twin| {
            let fits = volume(launch.block) <= twin.max_threads.into();
            fits.then_some(twin).ok_or("its twin needs too many registers for the block".into())
        }),
        None => Err("the library does not have its PTX".into()),
    };
    let worth_reading = |sizes: &Vec<usize>| twin.is_ok() || sizes.contains(&size_of::<Guard>());
    let args = match sizes.filter(worth_reading) {
        Some(sizes) => driver.node_arguments(node, &sizes)?,
        None => None,
    };
    let marked = args.iter().flatten().position(|arg| arg == bytemuck::bytes_of(&Guard::MARKER));
    Ok(match (twin, known, args, marked) {
        (Ok(twin), Some(owner), Some(args), _) => {
            driver.function_copy_attributes(twin.function, launch.function)?;
            Ok(Guardable::Twin { twin, args, _owner: owner })
        }
        (_, _, Some(args), Some(index)) => Ok(Guardable::Marked { args, index }),
        (Err(why), ..) => Err(format!("is not guardable: {why}")),
        _ => Err("is not guardable: its arguments cannot be read".into()),
    })
}

/// The widest element that all of these addresses and lengths are multiples of.
fn widest(values: u64) -> u64 {
    1 << (values | 16).trailing_zeros()
}

fn guard_copy(device: &Device, copy: &CopyNode) -> Result<Verdict> {
    let CopyNode { to, from, bytes } = *copy;
    let Some(bytes) = bytes.filter(|&bytes| to != 0 && from != 0 && to.abs_diff(from) >= bytes)
    else {
        return Ok(Err("is not a plain run of bytes".into()));
    };
    for address in [to, from] {
        if device.driver().memory_kind(address)? != MemoryKind::Device {
            return Ok(Err("leaves the device's memory".into()));
        }
    }
    let width = widest(to | from | bytes);
    let work = Move { to, from, count: bytes / width, width, ..Move::default() };
    Ok(Ok(Guardable::Move(Builtin::Copy, work)))
}

fn guard_fill(fill: &FillNode) -> Verdict {
    let bytes = fill.count.ok_or("has several rows")? * u64::from(fill.width);
    let element = fill.value.to_le_bytes();
    let from = u64::from_le_bytes(std::array::from_fn(|at| element[at % fill.width as usize]));
    let width = widest(fill.to | bytes);
    let work = Move { to: fill.to, from, count: bytes / width, width, ..Move::default() };
    Ok(Guardable::Move(Builtin::Fill, work))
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
