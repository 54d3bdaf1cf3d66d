//! Many copies at once, as the Python package makes them around a call.

use graphloop::internal::{self, driver::control::Span};

use crate::support::{Outcome, Rig, tests};

tests! {
    EachTarget:
        copies_of_any_size_and_alignment_write_exactly_their_bytes;
}

fn copies_of_any_size_and_alignment_write_exactly_their_bytes(rig: &Rig) -> Outcome {
    // More than one kernel takes, and one so large that each block has several pieces.
    let sizes = [1, 0, 15, 16, 4095, 4096, 4097, (9 << 20) + 5, 17, 0, 8192, 3, 70_000];
    let room = |size: usize| size.next_multiple_of(16) + 32;
    let total = sizes.map(room).iter().sum();
    let values: Vec<u8> = (0..total).map(|at: usize| (at % 251 + 1) as u8).collect();
    let source = rig.stream.upload(&values)?;
    for (to_shift, from_shift) in [(0, 0), (16, 0), (0, 2), (1, 1)] {
        let target = rig.stream.zeros::<u8>(total)?;
        let (mut expected, mut spans, mut start) = (vec![0; total], Vec::new(), 0);
        for size in sizes {
            let (to, from) = (start + to_shift, start + from_shift);
            expected[to..to + size].copy_from_slice(&values[from..from + size]);
            let (to, from) = (target.address() + to as u64, source.address() + from as u64);
            spans.push(Span { to, from, bytes: size as u64 });
            start += room(size);
        }
        // SAFETY: the spans lie apart, in buffers that outlive the read below.
        unsafe { internal::copy_spans(&rig.stream, spans.into_iter()) }?;
        let copied = rig.stream.read(&target)?;
        let wrong = copied.iter().zip(&expected).position(|(got, want)| got != want);
        assert_eq!(wrong, None, "shifted by {to_shift} and {from_shift}");
    }
    Ok(())
}
