//! Compares the arguments of two launches of one kernel.
//!
//! A C++ struct reaches the driver with whatever its padding and its unused entries held, which may
//! look like anything. So a change is certain only in bytes that are known to be set.

use graphloop_ptx::Byte;

use super::code::Code;
use super::guess::{self, Change};
use super::places::{Pair, Places};
use super::signature::{Signature, Type};
use crate::Result;
use crate::capture::launched::is_pytorchs;
use crate::program::words;

pub(super) enum Verdict {
    Same,
    /// A change that looks like a field's, in bytes that may be unset.
    Doubtful(Change),
    Changed(Change),
}

/// `code` is asked only if the signature leaves a change unexplained.
pub(super) fn compare(
    signature: &Signature<'_>,
    mut both: [Vec<Vec<u8>>; 2],
    places: &Places<'_>,
    code: &mut Code<'_>,
) -> Result<Verdict> {
    let mut open = Vec::new();
    for (argument, (one, other)) in both[0].iter().zip(&both[1]).enumerate() {
        for (at, words) in words(one).zip(words(other)).map(<[u64; 2]>::from).enumerate() {
            if words[0] == words[1] || signature.types[argument] == Type::Ignored {
                continue;
            }
            let pair = places.pair(words)?;
            let change = Change { argument, size: one.len(), offset: 8 * at, words, pair };
            match pair {
                Pair::Temporaries => {}
                _ if is_certain(signature, &change, places)? => {
                    return Ok(Verdict::Changed(change));
                }
                // cuBLAS passes on the host's pointer to a factor that it has read already.
                _ if signature.types[argument] == Type::Pointer => {}
                _ => open.push(change),
            }
        }
    }
    if open.is_empty() {
        return Ok(Verdict::Same);
    }

    let fits = |all: &Vec<Vec<Byte>>| all.iter().map(Vec::len).eq(both[0].iter().map(Vec::len));
    if let Some(usage) = code.usage().filter(fits) {
        let most = |change: &Change| {
            let bytes = usage[change.argument][change.offset..].iter().zip(change.differing());
            bytes.filter(|&(_, differs)| differs).map(|(&byte, _)| byte).max()
        };
        if let Some(&change) = open.iter().find(|change| most(change) == Some(Byte::Needed)) {
            return Ok(Verdict::Changed(change));
        }
        open.retain(|change| most(change) != Some(Byte::Unread));
        if let Some(change) = used(&open, &both, code) {
            return Ok(Verdict::Changed(change));
        }
        for arguments in &mut both {
            let bytes = arguments.iter_mut().flatten().zip(usage.iter().flatten());
            bytes.filter(|&(_, &used)| used == Byte::Unread).for_each(|(byte, _)| *byte = 0);
        }
    }
    // PyTorch's unset tables are full of the addresses of earlier operations.
    if !is_pytorchs(signature.symbol)
        && let Some(change) = exchanged(&open)
    {
        return Ok(Verdict::Changed(change));
    }
    open.dedup_by_key(|change| change.argument);
    for Change { argument, .. } in open {
        let bytes = both.each_ref().map(|all| &*all[argument]);
        match guess::first_change(signature, argument, bytes, &mut |both| places.pair(both))? {
            Some(change) if sets_all(signature.symbol) => return Ok(Verdict::Changed(change)),
            Some(change) => return Ok(Verdict::Doubtful(change)),
            None => {}
        }
    }
    Ok(Verdict::Same)
}

/// One of the changes that these very launches use. All else is taken from the first, since
/// temporaries may differ.
fn used(changes: &[Change], both: &[Vec<Vec<u8>>; 2], code: &Code<'_>) -> Option<Change> {
    changes.first()?;
    let mut changed = both[0].clone();
    for &Change { argument, size, offset, .. } in changes {
        let word = offset..size.min(offset + 8);
        changed[argument][word.clone()].copy_from_slice(&both[1][argument][word]);
    }
    let (argument, byte) = code.used_difference([&both[0], &changed])?;
    changes.iter().find(|it| (it.argument, it.offset) == (argument, byte / 8 * 8)).copied()
}

/// Whether it is a kernel of Warp's or CuPy's, whose structs have no unset bytes but those that a
/// guess passes over.
fn sets_all(symbol: &str) -> bool {
    let warps = ["_cuda_kernel_forward", "_cuda_kernel_backward"];
    symbol.starts_with("cupy_") || warps.iter().any(|end| symbol.ends_with(end))
}

/// One of several addresses that have merely changed places, as those of two swapped buffers do.
fn exchanged(changes: &[Change]) -> Option<Change> {
    let mut moves: Vec<_> = changes.iter().filter(|change| change.pair == Pair::Places).collect();
    // What is left in the end is cycles.
    let is_last =
        |moves: &[&Change], one: &Change| moves.iter().all(|it| it.words[0] != one.words[1]);
    while let Some(last) = moves.iter().position(|one| is_last(&moves, one)) {
        moves.remove(last);
    }
    moves.first().map(|&&change| change)
}

fn is_certain(signature: &Signature<'_>, change: &Change, places: &Places<'_>) -> Result<bool> {
    let Change { argument, size, offset, words: [one, other], pair } = *change;
    Ok(match signature.types[argument] {
        Type::Whole => true,
        Type::Pointer if one.min(other) == 0 => places.is_memory(one.max(other))?,
        Type::Pointer => pair == Pair::Places,
        Type::Unknown if size <= 8 => pair == Pair::Places || is_number(size, [one, other]),
        Type::EndsIn(width) => {
            (offset..).zip(change.differing()).any(|(at, differs)| differs && at + width >= size)
        }
        Type::Unknown | Type::Class | Type::Ignored => false,
    })
}

/// Whether a small argument of any type has changed in more than padding. Each half of a struct of
/// 2, 4 or 8 bytes begins with a field, while one of a single byte may be empty.
pub(super) fn is_number(size: usize, both: [u64; 2]) -> bool {
    let differs = |at: usize| (both[0] ^ both[1]).to_le_bytes()[at] != 0;
    // Such as 0.5 and 0.25, which differ only in their last bytes.
    let is_round = |word: &u64| {
        word.trailing_zeros() >= 40 && (*word == 0 || guess::is_usual_float((word >> 32) as u32))
    };
    let are_pointers = size == 8 && both.iter().all(guess::is_host_address);
    matches!(size, 2 | 4 | 8) && (differs(0) || differs(size / 2)) && !are_pointers
        || size == 8 && both.iter().all(is_round)
}

#[test]
fn a_small_argument_is_a_number_unless_padding_could_explain_its_change() {
    assert!(is_number(4, [7, 8]));
    assert!(is_number(4, [1f32, 0.5].map(|x| x.to_bits().into())));
    assert!(is_number(8, [0.1, 0.09].map(f64::to_bits)));
    assert!(is_number(8, [0.0, 0.5].map(f64::to_bits)));
    // Nothing; `{char, short}`; `{char, int}`; `{int, char}`.
    assert!(!is_number(1, [0, 1]));
    assert!(!is_number(4, [0x0005_0101, 0x0005_0201]));
    assert!(!is_number(8, [0x5_3f00_0001, 0x5_3e80_0001]));
    assert!(!is_number(8, [0x3fe0_0001_0000_0005, 0x3fd0_0001_0000_0005]));
}
