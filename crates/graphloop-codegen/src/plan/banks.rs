//! The strides of buffers: padded rows against bank conflicts, and columns for coalesced loads.

use super::*;
use crate::ir::{Index, row_major};

const BANKS: i64 = 32;
/// The bytes that the L2 cache gives at once.
const SECTOR: i64 = 32;
const PADS: [i64; 6] = [0, 1, 2, 4, 8, 16];

/// The distinct units of so many bytes that a touch by the first warp of a stage goes to.
fn units(stage: &Stage, touch: &Touch, buffer: &Buffer, unit: i64) -> Vec<i64> {
    let (offset, bytes) = (Index::dot(&touch.index, &buffer.strides), buffer.dtype.bytes());
    let unit_of = |thread: i64| {
        let value = |variable| match variable {
            BLOCK => 0,
            ELEMENT => (thread / stage.lanes).min(stage.per_block() - 1),
            _ => match &stage.line(variable).1 {
                Line::Reduce(reduction) => thread % reduction.lanes,
                _ => 0,
            },
        };
        offset.at(&value) * bytes / unit
    };
    let mut units: Vec<_> = (0..WARP).map(unit_of).collect();
    units.sort_unstable();
    units.dedup();
    units
}

/// Lays a matrix in global memory out by columns, if its loads then fetch far fewer sectors.
pub fn orient(buffer: &mut Buffer, loads: &[(&Stage, &Touch, f64)]) {
    let [rows, columns] = buffer.shape[..] else { return };
    if loads.iter().any(|(stage, ..)| stage.tiling.is_some()) {
        return;
    }
    let [by_columns, by_rows] = [[1, rows], [columns, 1]].map(|strides| {
        buffer.strides = strides.into();
        let each = loads
            .iter()
            .map(|(stage, load, weight)| weight * units(stage, load, buffer, SECTOR).len() as f64);
        each.sum::<f64>()
    });
    if 3.0 * by_columns < by_rows {
        buffer.strides = vec![1, rows];
    }
}

/// In how many turns shared memory serves a load by the first warp of a stage.
pub fn turns(stage: &Stage, load: &Touch, buffer: &Buffer) -> f64 {
    if stage.tiling.is_some() {
        return 1.0;
    }
    let words = units(stage, load, buffer, 4);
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
