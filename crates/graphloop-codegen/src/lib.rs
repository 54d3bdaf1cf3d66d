//! Turns a program of tensor operators, loops and branches into one CUDA kernel.
//!
//! This crate serves `gl.jit`, and may change in any release. `docs/kernels.md` describes the text
//! form, the passes and the kernel's arguments.
//!
//! ```
//! use graphloop_codegen::{Device, generate};
//!
//! let halving = "
//!     %x = input f32[1000]
//!     %half = constant f32[] 0.5
//!     %go = constant bool[] 1
//!     while %go [%y = %x]
//!         %next = mul f32[1000] %y %half
//!         %most = reduce f32[] max %next
//!         %again = lt bool[] %half %most
//!         yield %again %next
//!     output %y";
//! let device = Device::new(132, 227 << 10);
//! let kernel = generate(halving, &device)?;
//! assert_eq!(kernel.blocks, 1);
//! # Ok::<(), graphloop_codegen::Error>(())
//! ```

mod emit;
mod ir;
mod plan;

/// What the driver crate's `HostLibrary` needs ahead of [`Kernel::source`]. The library then
/// exports `int imitate(void** arguments, uint64_t seed)`, which runs the threads in a seeded order.
/// It returns 0, or 1 for a bad subscript, 2 for a division by zero, or 3 for a deadlock.
pub const HOST_PRELUDE: &str = concat!(include_str!("emit/types.h"), include_str!("emit/host.h"));

/// Why there is no kernel.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text is no valid program, or is past a limit on sizes or nesting.
    #[error("line {line}: {cause}")]
    Malformed {
        /// Counted from 1.
        line: usize,
        /// What is wrong there.
        cause: String,
    },
    /// The program would take too long to compile.
    #[error("the program has more than {0} {1}")]
    TooLarge(usize, &'static str),
    /// An ordinary kernel was asked for.
    #[error("the program has a loop or a branch")]
    NotStraight,
}

/// The limits of a GPU. They and the shapes decide all that is generated.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Device {
    /// How many blocks are sure to be resident together: one for each multiprocessor.
    pub processors: u32,
    /// The most dynamic shared memory that a block can have.
    pub shared_bytes: u32,
    /// The most blocks in a cluster, or 1 where there are no clusters.
    pub cluster: u32,
    /// How many times as slow `f64` arithmetic is as `f32`.
    pub double_cost: u32,
    /// Whether it has Ampere's instructions for products of 16-bit matrices.
    pub has_tensor_cores: bool,
    /// A kernel with loops pauses after about this many cycles.
    pub pause_cycles: u32,
    /// Takes the place of the search, for tests and measurements.
    pub layout: Option<Layout>,
    /// Whether blocks may meet only at the end of a launch.
    is_ordinary: bool,
}

impl Device {
    /// One without clusters or tensor cores, and with fast `f64`.
    pub fn new(processors: u32, shared_bytes: u32) -> Self {
        let (cluster, double_cost, pause_cycles) = (1, 2, 1 << 23);
        Self {
            processors,
            shared_bytes,
            cluster,
            double_cost,
            pause_cycles,
            layout: None,
            has_tensor_cores: false,
            is_ordinary: false,
        }
    }
}

/// How the work is spread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The size of the grid.
    pub blocks: u32,
    /// The size of a block: a power of two, from 32 to 1024. For a lane it may be 1.
    pub threads: u32,
    /// Each block computes its own copy of a tensor with up to this many elements.
    pub replicated: u32,
    /// A few rows times a wide matrix is spread by columns, and by up to this many groups of rows.
    pub row_groups: u32,
}

impl Layout {
    /// With one group of rows.
    pub fn new(blocks: u32, threads: u32, replicated: u32) -> Self {
        Self { blocks, threads, replicated, row_groups: 1 }
    }
}

/// Where a kernel's blocks wait for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meeting {
    /// Nowhere.
    Never,
    /// At the barrier of the one cluster that they form.
    Cluster,
    /// At a barrier in global memory. The launch must be cooperative.
    Grid,
    /// At the end of each launch, so the blocks need not be resident together.
    Launch,
}

/// A kernel named `fused_kernel`. It takes the addresses of its scratch, its pause words and its counts,
/// its 64-bit turn, and then the addresses of the inputs and outputs in the order of the text.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Kernel {
    /// CUDA C++ that includes no header.
    pub source: String,
    /// The size of the grid.
    pub blocks: u32,
    /// The size of a block.
    pub threads: u32,
    /// The dynamic shared memory of each block.
    pub shared_bytes: u32,
    /// The size of the scratch, which must be zeroed before the first launch.
    pub scratch_bytes: u64,
    /// Of the work, or of one lane's.
    pub layout: Layout,
    /// Where its blocks wait for each other.
    pub meeting: Meeting,
    /// How many launches make one run, with turns from 0 on. Only an ordinary kernel has several.
    pub launches: u32,
    /// Whether it has a loop that may be long. Then it needs a 32-bit pause word for each block. Zero
    /// them to begin, and launch it again for as long as the first is not zero.
    pub pauses: bool,
    /// How many 64-bit counts it adds to, in the order of the text. A loop has its entries, its passes
    /// and its stops (1 for the limit, 4 for a NaN). A branch has the runs of its two arms.
    pub counts: usize,
    /// How many rows of such counts it has: one, or for lanes one for each warp or block.
    pub rows: u32,
    /// An estimate of its time, with a fixed guess for each loop's passes.
    pub cycles: f64,
    /// The same for well-tuned separate kernels in a graph.
    pub separate_cycles: f64,
    /// The stages, with their barriers.
    pub outline: String,
}

/// Generates the kernel of a program in text form.
///
/// # Errors
///
/// If the program is malformed or too large.
pub fn generate(text: &str, device: &Device) -> Result<Kernel, Error> {
    Ok(emit::kernel(&plan::best(&ir::parse(text)?, device)?, device, None))
}

/// Generates an ordinary kernel for straight code: it is neither cooperative nor clustered, and keeps
/// nothing in its scratch from one run to the next.
///
/// # Errors
///
/// If the program is malformed or too large, or has a loop or a branch.
pub fn generate_ordinary(text: &str, device: &Device) -> Result<Kernel, Error> {
    let program = ir::parse(text)?;
    if !program.body.iter().all(|item| matches!(item, ir::Item::Node(_))) {
        return Err(Error::NotStraight);
    }
    let device = &Device { cluster: 1, is_ordinary: true, ..device.clone() };
    Ok(emit::kernel(&plan::best(&program, device)?, device, None))
}

/// Many independent runs of one program.
#[derive(Clone, Debug)]
pub struct Lanes {
    /// How many.
    pub count: u32,
    /// For each input and output, the elements from one lane's tensor to the next one's.
    pub strides: Vec<u64>,
}

/// Generates a kernel that runs a program once for each lane, in a thread or a block of its own.
///
/// Neither its scratch nor its counts need be zeroed. It has two pause words, which it only writes,
/// so they can be in the host's memory. It sets the second if a loop has met its limit, and the first
/// if a lane has paused. Turn 0 begins a run. To go on, clear the first word, and launch it with turn 1.
/// Turn 2 begins a run too, but adds to the counts that are there.
///
/// # Errors
///
/// If the program is malformed or too large.
///
/// # Panics
///
/// Unless there are from 1 to 2³⁰ lanes, and a stride for each input and output.
pub fn generate_lanes(text: &str, device: &Device, lanes: &Lanes) -> Result<Kernel, Error> {
    let program = ir::parse(text)?;
    assert!((1..=1 << 30).contains(&lanes.count) && lanes.strides.len() == program.arguments.len());
    Ok(emit::kernel(&plan::best_of_lanes(&program, device, lanes.count)?, device, Some(lanes)))
}
