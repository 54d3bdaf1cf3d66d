//! The library's kernels as host code. Each mirrors its namesake in `kernels.cuh`.

use std::convert::Infallible;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use bytemuck::Pod;

use crate::{
    Address, Batch, Builtin, Guard, Header, Move, Op, Row, State, SwitchEntry, SwitchTable, Term,
    Test, Twin, flags, loop_tally, stop,
};

/// Ticks of this module's clock in a millisecond.
pub const CLOCK_KHZ: u64 = 1_000_000;

/// The nodes of the graph that a kernel runs in.
pub trait Nodes {
    /// Sets a conditional node's value.
    fn steer(&self, handle: u64, value: u32);
    /// Enables or disables a switchable node.
    fn enable(&self, node: u64, enabled: bool);
}

/// Runs one of the library's kernels. Only its steering form has `nodes`.
///
/// # Errors
///
/// If `bytes` are not an argument of the kernel's type.
///
/// # Safety
///
/// Every address in the argument is 0 or valid for what its field says, and nothing else uses that
/// device memory meanwhile.
pub unsafe fn run(kernel: Builtin, bytes: &[u8], nodes: Option<&dyn Nodes>) -> Result<(), String> {
    let memory = Memory(());
    let control = || Ok::<_, String>(Control { op: argument(bytes)?, nodes, memory });
    match kernel {
        Builtin::Enter => control()?.enter(),
        Builtin::Gate => control()?.gate(),
        Builtin::Step => control()?.step(),
        Builtin::Branch => _ = control()?.branch(),
        Builtin::Row => {
            for op in argument::<Row>(bytes)?.into_iter().take_while(|op| op.state != 0) {
                if (Control { op, nodes, memory }).branch() == op.next + 1 {
                    break;
                }
            }
        }
        Builtin::Select => control()?.select(),
        Builtin::Mark => control()?.mark(),
        Builtin::Publish => control()?.publish(),
        Builtin::Copy | Builtin::Fill | Builtin::Count => memory.apply(kernel, &argument(bytes)?),
        Builtin::Batch => {
            for span in argument::<Batch>(bytes)?.into_iter().take_while(|span| span.bytes != 0) {
                memory.copy(span.to, span.from, span.bytes);
            }
        }
    }
    Ok(())
}

/// Runs `body` as the twin of a kernel would.
///
/// # Errors
///
/// Those of `body`.
///
/// # Safety
///
/// The addresses in `twin` are valid.
pub unsafe fn run_twin<E>(twin: &Twin, body: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
    let memory = Memory(());
    if memory.runs(&twin.guard) {
        body()?;
        if twin.gate != 0 && !twin.test.holds(memory.bits(&twin.test)) {
            memory.write(twin.guard.word, twin.gate);
        }
    }
    Ok(())
}

/// The bits that a test looks at.
///
/// # Safety
///
/// Its address is valid.
pub unsafe fn read_bits(test: &Test) -> u64 {
    Memory(()).bits(test)
}

fn argument<T: Pod>(bytes: &[u8]) -> Result<T, String> {
    bytemuck::try_pod_read_unaligned(bytes)
        .map_err(|_| format!("the argument is not a {}", std::any::type_name::<T>()))
}

fn now() -> u64 {
    static START: OnceLock<Instant> = OnceLock::new();
    START.get_or_init(Instant::now).elapsed().as_nanos() as u64
}

/// Proof that the caller of [`run`] or [`run_twin`] vouched for the addresses in use.
#[derive(Clone, Copy)]
struct Memory(());

impl Memory {
    fn read<T: Pod>(self, address: Address) -> T {
        // SAFETY: the address is valid, as `Memory` proves.
        unsafe { (address as *const T).read_unaligned() }
    }

    fn write<T: Pod>(self, address: Address, value: T) {
        // SAFETY: the address is valid, as `Memory` proves.
        unsafe { (address as *mut T).write_unaligned(value) }
    }

    fn change(self, address: Address, change: impl FnOnce(u64) -> u64) {
        self.write(address, change(self.read(address)));
    }

    fn pinned<'a>(self, address: Address) -> &'a AtomicU64 {
        // SAFETY: the address is a valid, aligned word that the host too accesses atomically.
        unsafe { AtomicU64::from_ptr(address as *mut u64) }
    }

    fn runs(self, guard: &Guard) -> bool {
        guard.word == 0 || guard.admits(self.read(guard.word))
    }

    fn load(self, address: Address, width: u32) -> u64 {
        match width {
            1 => self.read::<u8>(address).into(),
            2 => self.read::<u16>(address).into(),
            4 => self.read::<u32>(address).into(),
            _ => self.read(address),
        }
    }

    fn bits(self, test: &Test) -> u64 {
        if !test.is_joined() {
            return self.load(test.address, test.width);
        }
        let terms = (test.address..).step_by(size_of::<Term>()).map(|at| self.read(at));
        let Ok(bits) = Term::evaluate(terms, |at, width| Ok::<_, Infallible>(self.load(at, width)));
        bits
    }

    fn copy(self, to: Address, from: Address, bytes: u64) {
        // SAFETY: both ranges are valid, as `Memory` proves.
        unsafe { std::ptr::copy(from as *const u8, to as *mut u8, bytes as usize) }
    }

    fn apply(self, kernel: Builtin, work: &Move) {
        if !self.runs(&work.guard) {
            return;
        }
        let bytes = work.count * work.width;
        match kernel {
            Builtin::Copy => self.copy(work.to, work.from, bytes),
            Builtin::Fill => {
                let pattern = work.from.to_le_bytes();
                (0..bytes).for_each(|at| self.write(work.to + at, pattern[at as usize % 8]));
            }
            _ => self.change(work.to, |count| count.wrapping_add(1)),
        }
    }
}

struct Control<'a> {
    op: Op,
    nodes: Option<&'a dyn Nodes>,
    memory: Memory,
}

impl Control<'_> {
    fn has(&self, flag: u32) -> bool {
        self.op.flags & flag != 0
    }

    fn steer(&self, value: u32) {
        if let Some(nodes) = self.nodes.filter(|_| self.has(flags::HANDLE)) {
            nodes.steer(self.op.handle, value);
        }
    }

    fn post(&self, value: u64) {
        if self.op.mailbox != 0 {
            self.memory.pinned(self.op.mailbox).store(value, Ordering::Release);
        }
    }

    fn tally(&self, index: usize, change: impl FnOnce(u64) -> u64) {
        self.memory.change(self.op.tally + 8 * index as u64, change);
    }

    fn switch_nodes(&self, word: u32) {
        let Some(nodes) = self.nodes.filter(|_| self.op.table != 0) else { return };
        let SwitchTable { applied } = self.memory.read(self.op.table);
        self.memory.write(self.op.table, u64::from(word) + 1);
        for index in 0..self.op.table_len as usize {
            let offset = size_of::<SwitchTable>() + index * size_of::<SwitchEntry>();
            let SwitchEntry { node, low, span } = self.memory.read(self.op.table + offset as u64);
            let guard = Guard { word: 0, low, span };
            if applied == 0 || guard.admits(word) != guard.admits((applied - 1) as u32) {
                nodes.enable(node, guard.admits(word));
            }
        }
    }

    fn slot(&self, launch: u64, word: u64) -> &AtomicU64 {
        let first = (launch & u64::from(self.op.slot_mask)) * (u64::from(self.op.tallies) + 2);
        self.memory.pinned(self.op.ring + 8 * (first + word))
    }

    fn publish(&self) {
        let Header { launches, .. } = self.memory.read(self.op.header);
        for index in 0..u64::from(self.op.tallies) {
            let tally = self.op.header + size_of::<Header>() as u64 + 8 * index;
            self.slot(launches, 2 + index).store(self.memory.read(tally), Ordering::Relaxed);
            self.memory.write(tally, 0u64);
        }
        self.slot(launches, 1).store(launches + 1, Ordering::Release);
        self.memory.write(self.op.header, Header { launches: launches + 1, ..Header::default() });
    }

    /// Reading the cancel word costs nothing here, so it is read at every decision.
    fn cancelled(&self) -> bool {
        let mut header: Header = self.memory.read(self.op.header);
        if self.slot(header.launches, 0).load(Ordering::Acquire) == header.launches + 1 {
            header.cancelled = 1;
            self.memory.write(self.op.header, header);
        }
        header.cancelled != 0
    }

    fn decide(&self, entering: bool) -> u32 {
        let (op, memory) = (&self.op, self.memory);
        let state = if entering { State::default() } else { memory.read(op.state) };
        if if entering { !memory.runs(&op.guard) } else { state.word == 0 } {
            memory.write(op.state, 0u32);
            self.steer(0);
            return 0;
        }

        let bits = memory.bits(&op.test);
        let passes = state.passes + u64::from(state.word.min(op.done));
        let room = (op.cap - passes).min(op.next.into()) as u32;
        let (word, stop) = if entering && self.has(flags::DO_FIRST) {
            (if memory.read::<Header>(op.header).cancelled != 0 { 1 } else { room }, 0)
        } else if !op.test.holds(bits) {
            (0, if op.test.is_number(bits) { 0 } else { stop::NAN })
        } else if passes == op.cap {
            (0, stop::CAP)
        } else if self.cancelled() {
            (0, stop::CANCELLED)
        } else {
            (room, 0)
        };

        let decisions = state.decisions + 1;
        self.post(decisions << 1 | u64::from(word != 0));
        self.steer(u32::from(word != 0));
        if word != 0 {
            memory.write(op.state, State { word, arrivals: 0, passes, decisions });
            return word;
        }
        let rest = if self.has(flags::REARM) { u32::MAX } else { 0 };
        memory.write(op.state, State { word: rest, ..State::default() });
        self.tally(loop_tally::ENTRIES, |entries| entries + 1);
        self.tally(loop_tally::PASSES, |total| total + passes);
        self.tally(loop_tally::STOPS, |stops| stops | stop);
        self.tally(loop_tally::MOST, |most| most.max(passes));
        if self.has(flags::PUBLISH) {
            self.publish();
        }
        0
    }

    fn enter(&self) {
        self.switch_nodes(self.decide(true));
    }

    fn step(&self) {
        let word = self.decide(false);
        // A loop that ends leaves its node, so the nodes inside may stay as they are.
        if word != 0 || self.op.table != 0 && self.memory.read::<u64>(self.op.table) == 0 {
            self.switch_nodes(word);
        }
    }

    fn gate(&self) {
        if !self.op.test.holds(self.memory.bits(&self.op.test)) {
            let word = self.memory.read::<u32>(self.op.state).min(self.op.done);
            self.memory.write(self.op.state, word);
            self.switch_nodes(word);
        }
    }

    fn branch(&self) -> u32 {
        let op = &self.op;
        let here = self.memory.runs(&op.guard);
        let bits = self.memory.bits(&op.test);
        let arm = if self.has(flags::INDEX) {
            op.test.case(bits, op.done)
        } else {
            u32::from(!op.test.holds(bits))
        };
        let word = if here { arm + 1 } else { 0 };
        self.post(u64::from(word) + 1);
        self.steer(if self.has(flags::SWITCH_NODE) {
            word.wrapping_sub(1)
        } else {
            u32::from(word == op.next + 1)
        });
        self.memory.write(op.state, word);
        if here {
            self.tally(arm as usize, |taken| taken + 1);
        }
        if self.has(flags::PUBLISH) {
            self.publish();
        }
        self.switch_nodes(word);
        word
    }

    fn select(&self) {
        self.steer(self.memory.runs(&self.op.guard).into());
    }

    fn mark(&self) {
        if self.memory.runs(&self.op.guard) {
            let time = if self.has(flags::STOP_CLOCK) { now() } else { now().wrapping_neg() };
            self.tally(0, |total| total.wrapping_add(time));
        }
    }
}
