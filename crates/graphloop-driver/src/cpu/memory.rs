//! Device and pinned memory: host allocations in one table for the whole process.

use std::alloc::Layout;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::device::{Answer, Context, Device, Refusal, fresh, require, valid};
use super::queue::Mark;
use super::work::Work;
use crate::{Address, MemoryKind, Pinned, RawStream, codes};

/// Every byte of memory that nobody has written.
pub(super) const POISON: u8 = 0xA5;
const ALIGNMENT: usize = 256;
/// An allocation node takes a multiple of this, as in CUDA.
pub(super) const GRAIN: u64 = 512;
/// No system maps the first page.
const NULL_PAGE: Address = 4096;
/// Freed blocks are held back up to these limits, so that a late use is recognised.
const QUARANTINE_BLOCKS: usize = 512;
const QUARANTINE_BYTES: usize = 8 << 20;

static BLOCKS: RwLock<BTreeMap<Address, Block>> = RwLock::new(BTreeMap::new());
/// The live allocations within chunks, each with its end. It is locked after `BLOCKS`.
static PARTS: RwLock<BTreeMap<Address, Address>> = RwLock::new(BTreeMap::new());

#[derive(Clone, Copy)]
struct Block {
    layout: Layout,
    heap: usize,
    kind: MemoryKind,
    live: bool,
    /// Whether allocation nodes cut it into parts. It is then live while any of them is.
    is_chunk: bool,
    /// Whether such a node still exists.
    reserved: bool,
}

/// The block that holds an address, and its bytes from there on.
fn find(address: Address) -> Option<(Block, usize)> {
    let blocks = BLOCKS.read();
    let (start, block) = blocks.range(..=address).next_back()?;
    let rest = (block.layout.size() as u64).checked_sub(address - start)?;
    if block.is_chunk && rest > 0 {
        // A kernel cannot tell where one part ends and the next begins, nor notice the padding.
        let padded =
            |(&start, &end): (&Address, &Address)| start + (end - start).next_multiple_of(GRAIN);
        let (parts, mut end) = (PARTS.read(), address);
        while let Some(next) = parts.range(..=end).next_back().map(padded)
            && end < next.min(address + rest)
        {
            end = next;
        }
        let (live, rest) = if end > address { (true, end - address) } else { (false, rest) };
        return Some((Block { live, ..*block }, rest as usize));
    }
    (rest > 0).then_some((*block, rest as usize))
}

fn part_in(parts: &BTreeMap<Address, Address>, address: Address) -> Option<Range<Address>> {
    let (&start, &end) = parts.range(..=address).next_back()?;
    (address < end).then_some(start..end)
}

/// Whether it is behind a live part, where a kernel may go but the driver knows of no memory.
fn is_padding(address: Address) -> bool {
    let is_live_chunk = find(address).is_some_and(|(block, _)| block.is_chunk && block.live);
    is_live_chunk && part_in(&PARTS.read(), address).is_none()
}

/// Where the chunk that holds an address begins.
fn chunk_of(address: Address) -> Option<Address> {
    let blocks = BLOCKS.read();
    let (&start, block) = blocks.range(..=address).next_back()?;
    (block.is_chunk && address - start < block.layout.size() as u64).then_some(start)
}

fn release(address: Address) {
    let block = BLOCKS.write().remove(&address);
    if let Some(block) = block {
        if block.is_chunk {
            let bytes = address..address + block.layout.size() as u64;
            PARTS.write().retain(|start, _| !bytes.contains(start));
        }
        // SAFETY: the table held this allocation with this layout, and only one caller removes it.
        unsafe { std::alloc::dealloc(address as *mut u8, block.layout) };
    }
}

/// Bytes from an address to the end of the live allocation that holds it.
pub(super) fn bytes_at(address: Address) -> Option<usize> {
    find(address).filter(|(block, _)| block.live).map(|(_, rest)| rest)
}

/// Faults if the range is known to be bad now. Pageable memory is taken on trust.
pub(super) fn touch(address: Address, bytes: u64) -> Answer<()> {
    check(address, bytes, |block| block.live, codes::ILLEGAL_ADDRESS)
}

/// Refuses a range that work submitted now could not use.
pub(super) fn admit(address: Address, bytes: u64) -> Answer<()> {
    let part = part_in(&PARTS.read(), address);
    let fits = part.map_or_else(|| !is_padding(address), |part| bytes <= part.end - address);
    valid(fits, "a copy or a fill stays within one allocation")?;
    check(address, bytes, |block| block.live || block.reserved, codes::INVALID_VALUE)
}

fn check(address: Address, bytes: u64, usable: fn(&Block) -> bool, code: i32) -> Answer<()> {
    let problem = match find(address) {
        _ if bytes == 0 => return Ok(()),
        Some((block, _)) if !usable(&block) => "were freed",
        Some((_, rest)) if bytes > rest as u64 => "reach past the end of their allocation",
        None if address < NULL_PAGE || address.checked_add(bytes).is_none() => "are not memory",
        _ => return Ok(()),
    };
    Err(Refusal::new(code, format!("the {bytes} bytes at {address:#x} {problem}")))
}

/// One device's share of the table.
pub(super) struct Heap {
    pub id: usize,
    /// Freed blocks with their sizes, oldest first, and the sum of those sizes.
    quarantine: Mutex<(VecDeque<(Address, usize)>, usize)>,
}

impl Heap {
    pub fn new() -> Self {
        Self { id: fresh(), quarantine: Mutex::default() }
    }

    pub fn kind(&self, address: Address) -> MemoryKind {
        match find(address).map(|(block, _)| block).filter(|block| block.live || block.reserved) {
            Some(Block { kind: MemoryKind::Device, heap, .. }) if heap != self.id => {
                MemoryKind::OtherDevice
            }
            Some(block) => block.kind,
            None => MemoryKind::Pageable,
        }
    }

    fn alloc(&self, bytes: usize, kind: MemoryKind, reserved: bool) -> Answer<Address> {
        valid(bytes > 0, "an allocation cannot be empty")?;
        let full = || Refusal::new(codes::OUT_OF_MEMORY, format!("{bytes} bytes were asked for"));
        let layout = Layout::from_size_align(bytes, ALIGNMENT).map_err(|_| full())?;
        // SAFETY: the size is not zero.
        let start = unsafe { std::alloc::alloc(layout) };
        if start.is_null() {
            return Err(full());
        }
        // SAFETY: these bytes were just allocated.
        unsafe { start.write_bytes(POISON, bytes) };
        let block =
            Block { layout, heap: self.id, kind, live: !reserved, is_chunk: reserved, reserved };
        BLOCKS.write().insert(start as Address, block);
        Ok(start as Address)
    }

    /// Changes the block that starts at `address`, and retires it if nothing holds it any more.
    fn change(
        &self,
        address: Address,
        change: impl FnOnce(&mut Block) -> Answer<()>,
    ) -> Answer<()> {
        let block = {
            let mut blocks = BLOCKS.write();
            let block = blocks.get_mut(&address).filter(|block| block.heap == self.id);
            let block = block.ok_or_else(|| {
                Refusal::invalid(format!("{address:#x} is not an allocation of this device"))
            })?;
            change(block)?;
            *block
        };
        if !block.live && !block.reserved {
            let (blocks, bytes) = &mut *self.quarantine.lock();
            blocks.push_back((address, block.layout.size()));
            *bytes += block.layout.size();
            while (blocks.len() > QUARANTINE_BLOCKS || *bytes > QUARANTINE_BYTES)
                && let Some((oldest, size)) = blocks.pop_front()
            {
                *bytes -= size;
                release(oldest);
            }
        }
        Ok(())
    }

    pub fn free(&self, address: Address, kind: MemoryKind) -> Answer<()> {
        if let Some(chunk) = chunk_of(address).filter(|_| kind == MemoryKind::Device) {
            return self.change(chunk, |block| {
                let mut parts = PARTS.write();
                valid(parts.remove(&address).is_some(), "the memory is not allocated")?;
                block.live =
                    parts.range(chunk..chunk + block.layout.size() as u64).next().is_some();
                Ok(())
            });
        }
        self.change(address, |block| {
            valid(block.kind == kind, "pinned and device memory each have their own free")?;
            valid(std::mem::take(&mut block.live), "the memory was already freed")
        })
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        let ours =
            |(address, block): (&Address, &Block)| (block.heap == self.id).then_some(*address);
        let left: Vec<Address> = BLOCKS.read().iter().filter_map(ours).collect();
        left.into_iter().for_each(release);
    }
}

/// Addresses for the allocation nodes of one graph, which stay the same for as long as those live.
pub(super) struct Chunk {
    pub bytes: Range<Address>,
    context: Arc<Context>,
}

impl Chunk {
    pub fn new(context: &Arc<Context>, bytes: u64) -> Answer<Self> {
        let start = context.heap.alloc(bytes as usize, MemoryKind::Device, true)?;
        Ok(Self { bytes: start..start + bytes, context: context.clone() })
    }

    /// Runs a node that allocates these of its bytes.
    pub fn claim(&self, part: Range<Address>) -> Answer<()> {
        self.context.heap.change(self.bytes.start, |block| {
            let mut parts = PARTS.write();
            let is_free = parts.range(..part.end).next_back().is_none_or(|it| *it.1 <= part.start);
            let rule = "an allocation node ran again before its memory was freed";
            require(is_free, codes::LAUNCH_FAILED, rule)?;
            parts.insert(part.start, part.end);
            block.live = true;
            // SAFETY: the bytes are allocated, and were not live, so nothing else uses them.
            unsafe {
                (part.start as *mut u8).write_bytes(POISON, (part.end - part.start) as usize)
            };
            Ok(())
        })
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        let unreserve = |block: &mut Block| {
            block.reserved = false;
            Ok(())
        };
        if let Err(fault) = self.context.heap.change(self.bytes.start, unreserve) {
            self.context.lose(fault);
        }
    }
}

impl Device {
    pub fn alloc(&self, bytes: usize) -> Answer<Address> {
        self.lock().outside_captures("an allocation")?;
        self.context.heap.alloc(bytes, MemoryKind::Device, false)
    }

    pub fn free(&self, address: Address) -> Answer<()> {
        self.free_when_idle(address, MemoryKind::Device)
    }

    pub fn alloc_pinned(&self, bytes: usize) -> Answer<Pinned> {
        self.lock().outside_captures("a pinned allocation")?;
        let device = self.context.heap.alloc(bytes, MemoryKind::Pinned, false)?;
        Ok(Pinned { host: device as usize, device })
    }

    pub fn free_pinned(&self, memory: Pinned) -> Answer<()> {
        self.free_when_idle(memory.device, MemoryKind::Pinned)
    }

    fn free_when_idle(&self, address: Address, kind: MemoryKind) -> Answer<()> {
        self.lock().outside_captures("a free")?;
        if !self.on_worker() {
            self.wait_for_all();
            return self.context.heap.free(address, kind);
        }
        // A closure may drop a buffer, and cannot wait for its own stream.
        let (context, pending) = (self.context.clone(), self.lock().pending());
        let free = move || {
            pending.iter().for_each(Mark::wait);
            context.heap.free(address, kind).unwrap_or_else(|fault| context.lose(fault));
        };
        std::thread::Builder::new()
            .spawn(free)
            .map(drop)
            .map_err(|error| Refusal::new(codes::OPERATING_SYSTEM, error.to_string()))
    }

    pub fn memory_kind(&self, address: Address) -> Answer<MemoryKind> {
        // A driver knows nothing of an allocation node's memory until a launch has mapped it.
        let is_known = bytes_at(address).is_some() && !is_padding(address);
        Ok(if is_known { self.context.heap.kind(address) } else { MemoryKind::Pageable })
    }

    pub fn memory_range(&self, address: Address) -> Answer<Option<Range<Address>>> {
        if let Some(part) = part_in(&PARTS.read(), address) {
            return Ok(Some(part));
        }
        let found =
            find(address).filter(|_| matches!(self.memory_kind(address), Ok(MemoryKind::Device)));
        Ok(found.map(|(block, rest)| {
            let end = address + rest as u64;
            end - block.layout.size() as u64..end
        }))
    }

    pub fn memory_in_use(&self) -> Answer<u64> {
        let counts = |block: &&Block| {
            block.heap == self.context.heap.id && block.live && block.kind == MemoryKind::Device
        };
        Ok(BLOCKS.read().values().filter(counts).map(|block| block.layout.size() as u64).sum())
    }

    pub fn alloc_async(&self, stream: RawStream, bytes: usize) -> Answer<Address> {
        let mut state = self.lock();
        let Some(capture) = state.recording(stream)? else {
            return self.context.heap.alloc(bytes, MemoryKind::Device, false);
        };
        let (graph, after) =
            (state.captures.get(capture)?.graph, state.membership(stream)?.frontier.clone());
        let (work, address) = self.allocation(&state.graphs, graph, &after, bytes as u64)?;
        state.record(capture, stream, work).map(|()| address)
    }

    pub fn free_async(&self, stream: RawStream, address: Address) -> Answer<()> {
        let mut state = self.lock();
        let recording = state.recording(stream)?.is_some();
        let work = self.context.heap.change(chunk_of(address).unwrap_or(address), |block| {
            valid(block.kind == MemoryKind::Device, "only device memory is freed on a stream")?;
            valid(block.is_chunk || !recording, "a graph can only free what a graph allocated")?;
            valid(block.live || block.reserved, "the memory was already freed")
        });
        state.submit(&self.context, stream, work.map(|()| Work::Free(address)))
    }
}
