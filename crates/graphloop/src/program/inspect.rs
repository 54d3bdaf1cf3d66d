//! Asks the driver what a recorded node is.

use graphloop_driver::control::{Builtin, Guard, Move};
use graphloop_driver::{CopyNode, FillNode, KernelNode, MemoryKind, Node, NodeKind, RawFunction};

use super::work::{KernelLaunch, Kind};
use super::{Edges, Guardable, Recorded, Temporaries, Work};
use crate::device::MOVE_THREADS;
use crate::{Device, Kernel, Result};

/// The driver's side of a [`Work`], which only emission uses.
#[derive(Clone)]
pub(crate) struct Handles {
    pub node: Node,
    /// A kernel that the library has loaded or adopted. It keeps the twin loaded.
    pub kernel: Option<Kernel>,
    pub twin: Option<RawFunction>,
    /// The arguments of a kernel that can be guarded.
    pub args: Vec<Vec<u8>>,
}

type Verdict = std::result::Result<Guardable, String>;

pub(super) fn inspect(
    recorded: &Recorded,
    node: Node,
    after: Edges,
    programmatic: bool,
) -> Result<(Work, Handles)> {
    let device = recorded.graph.device();
    let mut handles = Handles { node, kernel: None, twin: None, args: Vec::new() };
    let other = |words| (Kind::Other(words), Err("is not a kernel".into()));
    let (kind, mut guard) = match node.kind {
        NodeKind::Kernel(kernel) => {
            let known = recorded.kernels.get(&kernel.function).cloned();
            handles.kernel = known.or_else(|| device.adopted(node.raw, kernel.function));
            let name = match &handles.kernel {
                Some(known) => Some(known.name().into()),
                None => device.driver().function_name(kernel.function)?,
            };
            let KernelNode { cooperative, clustered, .. } = kernel;
            let (blocks, threads) = (volume(kernel.grid), volume(kernel.block));
            let launch = KernelLaunch { name, blocks, threads, cooperative, clustered };
            (Kind::Kernel(launch), guard_kernel(device, &kernel, &mut handles)?)
        }
        NodeKind::Copy(copy) => (Kind::Other("a copy"), guard_copy(recorded, &copy)?),
        NodeKind::Fill(fill) => (Kind::Other("a fill"), guard_fill(&fill)),
        NodeKind::Empty => (Kind::Empty, Ok(Guardable::Harmless)),
        NodeKind::Host => other("a host callback"),
        NodeKind::Child(_) => other("a child graph"),
        NodeKind::EventRecord => other("an event record"),
        NodeKind::EventWait => other("an event wait"),
        NodeKind::Alloc(_) => other("a stream-ordered allocation"),
        NodeKind::Free(_) => other("a stream-ordered free"),
        NodeKind::Conditional => other("a conditional node made elsewhere"),
        NodeKind::Other(_) => other("of a type that the library does not know"),
    };
    if programmatic {
        guard = Err("was recorded with a programmatic edge".into());
    }
    let needs_kernel = guard.is_ok()
        && matches!(&recorded.temporaries, Temporaries::Fixed(it) if it.is_straddled_by(node.kind));
    let (blocks, threads) = match (&guard, &kind) {
        (Ok(Guardable::Move(_, work)), _) => (work.count.div_ceil(MOVE_THREADS), MOVE_THREADS),
        (_, Kind::Kernel(kernel)) => (kernel.blocks, kernel.threads),
        _ => (0, 0),
    };
    // A multiprocessor holds 32 blocks at most, so a small block takes the room of 64 threads.
    let info = device.info();
    let room = f64::from(info.multiprocessors) * f64::from(info.threads_per_multiprocessor);
    let waves = blocks as f64 * threads.max(64) as f64 / room.max(1.0);
    let (refused, uncopyable) = placement(recorded, node.kind)?;
    Ok((
        Work {
            kind,
            after,
            waves,
            guard,
            refused,
            uncopyable,
            programmatic,
            needs_kernel,
            footprint: None,
        },
        handles,
    ))
}

fn volume(dimensions: [u32; 3]) -> u64 {
    dimensions.into_iter().fold(1, |volume, side| volume.saturating_mul(side.into()))
}

/// Why a conditional body refuses a node, and why it cannot be copied.
fn placement(
    recorded: &Recorded,
    kind: NodeKind,
) -> Result<(Option<&'static str>, Option<&'static str>)> {
    const REFUSED: Option<&str> = Some("cannot be in the body of a conditional node");
    let (device, driver) = (recorded.graph.device(), recorded.graph.device().driver());
    let pageable = |at| Ok::<_, crate::Error>(recorded.memory_kind(at)? == MemoryKind::Pageable);
    Ok(match kind {
        NodeKind::Kernel(kernel) if kernel.cooperative && !device.can().cooperative_bodies => (
            Some(
                "is a cooperative launch, which a body takes only from CUDA 12.6, and not under MPS",
            ),
            None,
        ),
        NodeKind::Copy(copy) if copy.to == 0 || copy.from == 0 => {
            (Some("touches an array, which the body of a conditional node cannot"), None)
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
                let (refused, uncopyable) = placement(recorded, node.kind)?;
                verdict = (verdict.0.or(refused), verdict.1.or(uncopyable));
            }
            verdict
        }
        NodeKind::Alloc(_) | NodeKind::Free(_) | NodeKind::Conditional | NodeKind::Other(_) => {
            (REFUSED, Some("cannot be copied into another graph"))
        }
    })
}

fn guard_kernel(device: &Device, launch: &KernelNode, handles: &mut Handles) -> Result<Verdict> {
    let (driver, node, known) = (device.driver(), handles.node.raw, handles.kernel.as_ref());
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

    let sizes = match known.and_then(Kernel::parameters) {
        Some(sizes) => Some(sizes.to_vec()),
        None => driver.function_parameters(launch.function)?,
    };
    let twin = match known {
        Some(known) => known.twin_for(launch)?,
        None => Err("the library does not have its PTX".into()),
    };
    let worth_reading = |sizes: &Vec<usize>| twin.is_ok() || sizes.contains(&size_of::<Guard>());
    let args = match sizes.filter(worth_reading) {
        Some(sizes) => driver.node_arguments(node, &sizes)?,
        None => None,
    };
    let marked = args.iter().flatten().position(|arg| arg == bytemuck::bytes_of(&Guard::MARKER));
    Ok(match (twin, args, marked) {
        (Ok(twin), Some(args), _) => {
            (handles.twin, handles.args) = (Some(twin.function), args);
            Ok(Guardable::Twin { early: twin.early, foldable: twin.foldable })
        }
        (_, Some(args), Some(index)) => {
            handles.args = args;
            Ok(Guardable::Marked(index))
        }
        (Err(why), ..) => Err(format!("is not guardable: {why}")),
        _ => Err("is not guardable: its arguments cannot be read".into()),
    })
}

/// The widest element that all of these addresses and lengths are multiples of.
fn widest(values: u64) -> u64 {
    1 << (values | 16).trailing_zeros()
}

fn guard_copy(recorded: &Recorded, copy: &CopyNode) -> Result<Verdict> {
    let CopyNode { to, from, bytes } = *copy;
    let Some(bytes) = bytes.filter(|&bytes| to != 0 && from != 0 && to.abs_diff(from) >= bytes)
    else {
        return Ok(Err("is not a plain run of bytes".into()));
    };
    for address in [to, from] {
        if recorded.memory_kind(address)? != MemoryKind::Device {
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
