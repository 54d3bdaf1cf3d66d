//! The size of the library's copy, fill and count kernels.

use graphloop_driver::control::{Batch, Move, PIECE};

/// The most threads in a block, and the most blocks.
pub(crate) const MOVE_THREADS: u64 = 256;
const MOVE_BLOCKS: u64 = 1024;

/// The grid and the block.
pub(crate) fn move_dimensions(work: &Move) -> [[u32; 3]; 2] {
    let blocks = work.count.div_ceil(MOVE_THREADS).clamp(1, MOVE_BLOCKS);
    [[blocks as u32, 1, 1], [work.count.clamp(1, MOVE_THREADS) as u32, 1, 1]]
}

/// The same for a batch of copies.
pub(super) fn batch_dimensions(batch: &Batch) -> [[u32; 3]; 2] {
    let pieces: u64 = batch.iter().map(|span| span.bytes.div_ceil(PIECE)).sum();
    [[pieces.clamp(1, MOVE_BLOCKS) as u32, 1, 1], [MOVE_THREADS as u32, 1, 1]]
}
