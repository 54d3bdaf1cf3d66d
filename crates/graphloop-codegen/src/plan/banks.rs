//! Bank conflicts in shared memory, and the padding of rows that avoids them.

use super::*;
use crate::ir::{Index, row_major};

const BANKS: i64 = 32;
const PADS: [i64; 6] = [0, 1, 2, 4, 8, 16];

/// In how many turns shared memory serves a load by the first warp of a stage.
pub fn turns(stage: &Stage, load: &Touch, buffer: &Buffer) -> f64 {
    if stage.tiling.is_some() {
        return 1.0;
    }
    let (offset, bytes) = (Index::dot(&load.index, &buffer.strides), buffer.dtype.bytes());
    let word_of = |thread: i64| {
        let value = |variable| match variable {
            BLOCK => 0,
            ELEMENT => (thread / stage.lanes).min(stage.per_block() - 1),
            _ => {
                if let Line::Reduce(reduction) = &stage.line(variable).1 {
                    thread % reduction.lanes
                } else {
                    0
                }
            }
        };
        offset.at(&value) * bytes / 4
    };
    let mut words: Vec<_> = (0..WARP).map(word_of).collect();
    words.sort_unstable();
    words.dedup();
    let mut counts = [0; BANKS as usize];
    words.iter().for_each(|word| counts[word.rem_euclid(BANKS) as usize] += 1);
    counts.into_iter().max().unwrap_or(1).into()
}

/// Gives a buffer the strides with which these loads, each with its weight, take the fewest turns.
pub fn pad(buffer: &mut Buffer, loads: &[(&Stage, &Touch, f64)]) {
    let [.., _, row] = buffer.shape[..] else { return };
    if matches!(buffer.holder, Holder::Spread(chunk) if chunk % row != 0) {
        return;
    }
    let mut best = (f64::INFINITY, Vec::new());
    for extra in PADS.into_iter().filter(|extra| *extra <= row / 2) {
        let mut shape = buffer.shape.clone();
        shape[buffer.shape.len() - 1] += extra;
        buffer.strides = row_major(&shape);
        let time: f64 =
            loads.iter().map(|(stage, load, weight)| weight * turns(stage, load, buffer)).sum();
        // Padded rows take more arithmetic to index.
        if time < 0.8 * best.0 {
            best = (time, buffer.strides.clone());
        }
    }
    buffer.strides = best.1;
}
