//! The arguments and memory of the control kernels, laid out as in `kernels.cuh`.

use bytemuck::{Pod, Zeroable};

use crate::Address;

/// Says whether a kernel runs: it does if `word` is 0, or if the `u32` there, less `low`, is at
/// most `span` in wrapping arithmetic.
///
/// A loop's word is the number of passes of the current stretch that run. A branch's word is its
/// arm plus one. For both, 0 runs nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Guard {
    /// The guard word.
    pub word: Address,
    /// The least value that lets the kernel run.
    pub low: u32,
    /// How many further values do.
    pub span: u32,
}

impl Guard {
    /// The parameter of a kernel that opts in by macro, as its caller passes it. It lets the
    /// kernel run, and the build finds it by these bytes and replaces it.
    pub const MARKER: Self = Self { word: 0, low: 0x7061_7267, span: 0x706f_6f6c };

    /// Whether a word's value lets the kernel run.
    pub fn admits(&self, value: u32) -> bool {
        value.wrapping_sub(self.low) <= self.span
    }
}

/// A comparison of any scalar with a constant, reduced to integer ranges.
///
/// The scalar's bits map to a key that sorts as the values do:
/// `bits ^ sign ^ (if bits & sign != 0 { magnitude } else { 0 })`. The test holds if the key is
/// valid, and lies in `low..=low + span` exactly when `invert` is 0.
///
/// Any other condition is [joined](Self::joined): a table gives the bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Test {
    /// The scalar.
    pub address: Address,
    /// Its sign bit; 0 if it is unsigned.
    pub sign: u64,
    /// The bits below a float's sign; 0 for an integer.
    pub magnitude: u64,
    /// The first key of the range.
    pub low: u64,
    /// How many further keys it holds.
    pub span: u64,
    /// The first key that is a number.
    pub valid_low: u64,
    /// How many further keys are.
    pub valid_span: u64,
    /// Bytes in the scalar: 1, 2, 4 or 8. It is zero-extended. A joined test has 0.
    pub width: u32,
    /// 1 if the test holds outside the range.
    pub invert: u32,
}

impl Test {
    /// The key of a scalar's bits.
    pub fn key(&self, bits: u64) -> u64 {
        bits ^ self.sign ^ if bits & self.sign != 0 { self.magnitude } else { 0 }
    }

    /// Whether the bits are not a NaN.
    pub fn is_number(&self, bits: u64) -> bool {
        self.key(bits).wrapping_sub(self.valid_low) <= self.valid_span
    }

    /// Whether the test holds.
    pub fn holds(&self, bits: u64) -> bool {
        let inside = self.key(bits).wrapping_sub(self.low) <= self.span;
        self.is_number(bits) && inside != (self.invert != 0)
    }

    /// The arm that an index picks among `cases`: `cases` itself when it is out of range.
    pub fn case(&self, bits: u64, cases: u32) -> u32 {
        self.key(bits).wrapping_sub(self.low).min(cases.into()) as u32
    }
}

/// The last parameter of a twin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Twin {
    /// Whether to run. Only a twin that can be launched early takes the default, with no flags.
    pub guard: Guard,
    /// [`Twin::TRIGGER_LATE`] and [`Twin::READ_EARLY`].
    pub flags: u32,
    /// If not 0, the kernel, which is one block, does a gate's work too: when it ran and `test`
    /// then fails, it stores this in the guard word. Its threads count themselves out in the `u32`
    /// after that word, which they leave at 0.
    pub gate: u32,
    /// The loop's condition, for `gate`.
    pub test: Test,
}

impl Twin {
    /// Let the next kernel start only once the previous one has finished.
    pub const TRIGGER_LATE: u32 = 1;
    /// The guard is final before this kernel starts, so read it before waiting.
    pub const READ_EARLY: u32 = 2;
}

/// The argument of a copy, a fill or a count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Move {
    /// Whether to run.
    pub guard: Guard,
    /// The first element written.
    pub to: Address,
    /// The first element read, or the value of a fill, repeated to 8 bytes.
    pub from: u64,
    /// Elements.
    pub count: u64,
    /// Bytes in an element: 1, 2, 4, 8 or 16.
    pub width: u64,
}

/// A graph's own words in device memory. Its tallies follow.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// Launches that have published.
    pub launches: u64,
    /// The clock when the cancel word was last read.
    pub polled_at: u64,
    /// Not 0 once this launch has seen its cancel.
    pub cancelled: u64,
}

/// A construct's words in device memory.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct State {
    /// The guard word.
    pub word: u32,
    /// See [`Twin::gate`].
    pub arrivals: u32,
    /// Passes of this entry in finished stretches.
    pub passes: u64,
    /// Decisions of this entry.
    pub decisions: u64,
}

/// The head of a table of switchable nodes in device memory. Its entries follow.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct SwitchTable {
    /// The guard value that the nodes are set for, plus one; 0 if that is not known.
    pub applied: u64,
}

/// A switchable node, and the guard values under which it runs.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct SwitchEntry {
    /// The node.
    pub node: u64,
    /// As [`Guard::low`].
    pub low: u32,
    /// As [`Guard::span`].
    pub span: u32,
}

/// The bits of [`Op::flags`].
pub mod flags {
    /// Set [`handle`](super::Op::handle).
    pub const HANDLE: u32 = 1;
    /// Enter: run the first pass without a test.
    pub const DO_FIRST: u32 = 2;
    /// Publish when the loop ends, or once the arm is picked.
    pub const PUBLISH: u32 = 4;
    /// Step: leave the guard word at its greatest when the loop ends, since no Enter will set it.
    pub const REARM: u32 = 8;
    /// Branch: the scalar is an index, not a condition.
    pub const INDEX: u32 = 16;
    /// Branch: the handle is a SWITCH node's, not an IF node's.
    pub const SWITCH_NODE: u32 = 32;
    /// Mark: stop the clock.
    pub const STOP_CLOCK: u32 = 64;
}

/// The bits of a loop's [`STOPS`](loop_tally::STOPS) tally.
pub mod stop {
    /// An entry reached the cap while the condition held.
    pub const CAP: u64 = 1;
    /// An entry was cancelled.
    pub const CANCELLED: u64 = 2;
    /// An entry met a NaN.
    pub const NAN: u64 = 4;
}

/// The `u64` tallies of a loop. A branch has one for each arm instead.
pub mod loop_tally {
    /// Times that control reached the loop and left it.
    pub const ENTRIES: usize = 0;
    /// Passes of all entries.
    pub const PASSES: usize = 1;
    /// The union of the entries' [`stop`](super::stop) bits.
    pub const STOPS: usize = 2;
    /// Passes of the longest entry.
    pub const MOST: usize = 3;
    /// How many there are.
    pub const LEN: usize = 4;
}

/// The argument of a control kernel. An address of 0 turns its feature off.
///
/// Pinned memory holds a ring of slots, one for each launch under way. A slot is a cancel word, a
/// published word and the tallies. Launch `n`, counted from 0, uses slot `n & slot_mask`, and both
/// its words name it as `n + 1`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Op {
    /// The condition or index.
    pub test: Test,
    /// Whether control really is here: the guard of the body around. For Select, the arm's guard.
    pub guard: Guard,
    /// The construct's [`State`].
    pub state: Address,
    /// The construct's tallies. For Mark, its clock tally.
    pub tally: Address,
    /// The graph's [`Header`].
    pub header: Address,
    /// The ring.
    pub ring: Address,
    /// A pinned word for the host. A loop posts `decisions << 1 | go`, a branch `word + 1`.
    pub mailbox: Address,
    /// The [`SwitchTable`] to bring in line with the guard word.
    pub table: Address,
    /// The conditional node to steer.
    pub handle: u64,
    /// The most passes of one entry.
    pub cap: u64,
    /// Clock ticks between two reads of the cancel word, which cost over a microsecond each.
    pub poll_ticks: u64,
    /// See [`flags`].
    pub flags: u32,
    /// Step: passes in the stretch that ended. Gate: passes of the stretch so far. Branch: the
    /// cases of a switch.
    pub done: u32,
    /// Enter and Step: passes in the next stretch. Branch: the arm that an IF node runs.
    pub next: u32,
    /// Entries in the table.
    pub table_len: u32,
    /// Tallies in the graph.
    pub tallies: u32,
    /// Slots in the ring, less one.
    pub slot_mask: u32,
}

/// The most branches that one control kernel decides.
pub const ROW: usize = 4;

/// The [`Op`]s of adjacent branches. The first without a `state` ends them.
pub type Row = [Op; ROW];

/// One copy of a [`Batch`].
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    /// The first byte written.
    pub to: Address,
    /// The first byte read.
    pub from: Address,
    /// How many bytes.
    pub bytes: u64,
}

/// The bytes of a [`Span`] that one block copies at a time.
pub const PIECE: u64 = 4096;

/// Copies of which none writes what another uses. The first without bytes ends them.
pub type Batch = [Span; 8];
