//! Raw driver handles. None of them owns anything.

/// An address in the device's unified address space.
pub type Address = u64;

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[repr(transparent)]
        pub struct $name(pub usize);
    )*};
}

handles! {
    /// A stream. 0 and 1 are the legacy default stream, 2 is the per-thread default stream.
    RawStream,
    /// An event.
    RawEvent,
    /// A loaded module.
    RawModule,
    /// A kernel of a loaded module.
    RawFunction,
    /// A graph that can be edited.
    RawGraph,
    /// A node of a graph.
    RawNode,
    /// An instantiated graph.
    RawExec,
}

impl RawStream {
    /// The one default stream that is another stream on each thread.
    pub const PER_THREAD: Self = Self(2);

    /// Whether this is the legacy default stream, which cannot be captured.
    pub fn is_legacy_default(self) -> bool {
        self.0 <= 1
    }
}

/// The value through which a kernel steers a conditional node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct ConditionHandle(pub u64);

/// The address of memory that a graph's launch has left allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeftAllocated(pub Address);

/// Page-locked, coherent host memory that kernels can read and write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pinned {
    /// Its address for the host, aligned to 8 bytes or more.
    pub host: usize,
    /// Its address for kernels.
    pub device: Address,
}

/// What an address points to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// Memory of this driver's device.
    Device,
    /// Memory of another device.
    OtherDevice,
    /// Managed memory.
    Managed,
    /// Page-locked host memory.
    Pinned,
    /// Anything that the driver does not know: pageable host memory, or no memory at all.
    Pageable,
}
