//! Memory, streams, events and launches outside a capture.

use graphloop_driver::control::{Builtin, Move};
use graphloop_driver::cpu::Profile;
use graphloop_driver::*;

use crate::rig::{Outcome, Rig, code, refused};

rules! {
    any:
        work_runs_in_order_after_the_call_returns
        a_stream_waits_for_another_streams_event
        a_destroyed_stream_finishes_its_work
        default_streams_run_work
        fills_repeat_an_element_of_their_width
        addresses_know_their_kind
        timed_events_measure_the_time_between_them
        a_launch_outside_the_limits_is_refused
        an_impossible_allocation_is_out_of_memory
        stream_ordered_memory_is_usable_until_freed;
    cpu:
        fresh_memory_is_poisoned_and_counted
        devices_share_neither_streams_nor_memory
        a_free_waits_for_earlier_work
        a_copy_past_the_end_is_refused
        a_kernel_on_freed_memory_loses_the_context
        builtins_work_on_pageable_memory;
}

fn work_runs_in_order_after_the_call_returns(rig: &Rig) -> Outcome {
    let hold = rig.hold(rig.stream)?;
    rig.fill(rig.stream, rig.word(0), 41, 4, 1)?;
    rig.count(rig.stream, 0)?;
    rig.copy(rig.stream, rig.word(1), rig.word(0), 8)?;
    assert!(!rig.stream_done(rig.stream)?);
    drop(hold);
    assert_eq!(rig.read()?, [42, 42]);
    assert!(rig.stream_done(rig.stream)?);
    Ok(())
}

fn a_stream_waits_for_another_streams_event(rig: &Rig) -> Outcome {
    let (other, event) = (rig.stream_create()?, rig.event_create(false)?);
    assert!(rig.event_done(event)?);
    let hold = rig.hold(other)?;
    rig.count(other, 0)?;
    rig.event_record(event, other)?;
    rig.stream_wait(rig.stream, event)?;
    rig.copy(rig.stream, rig.word(1), rig.word(0), 8)?;
    assert!(!rig.event_done(event)? && !rig.stream_done(rig.stream)?);
    drop(hold);
    assert_eq!(rig.read()?, [1, 1]);
    Ok(())
}

fn a_destroyed_stream_finishes_its_work(rig: &Rig) -> Outcome {
    let other = rig.stream_create()?;
    let hold = rig.hold(other)?;
    rig.count(other, 0)?;
    rig.link(other, rig.stream)?;
    rig.stream_destroy(other)?;
    drop(hold);
    assert_eq!(rig.read()?, [1]);
    Ok(())
}

fn default_streams_run_work(rig: &Rig) -> Outcome {
    for stream in [0, 2, 1].map(RawStream) {
        assert!(rig.stream_is_ours(stream)?);
        rig.count(stream, 0)?;
    }
    rig.stream_synchronize(RawStream(0))?;
    assert_eq!(rig.read()?, [3]);
    Ok(())
}

fn fills_repeat_an_element_of_their_width(rig: &Rig) -> Outcome {
    rig.fill(rig.stream, rig.word(0), 0x12, 1, 7)?;
    rig.fill(rig.stream, rig.word(1), 0x1234, 2, 3)?;
    rig.fill(rig.stream, rig.word(2), 0x1234_5678, 4, 2)?;
    assert_eq!(rig.read()?, [0x12_1212_1212_1212, 0x1234_1234_1234, 0x1234_5678_1234_5678, 0]);
    Ok(())
}

fn addresses_know_their_kind(rig: &Rig) -> Outcome {
    let (pinned, local) = (rig.alloc_pinned(8)?, 0_u64);
    assert_eq!(rig.memory_kind(rig.word(3))?, MemoryKind::Device);
    assert_eq!(rig.memory_kind(pinned.device)?, MemoryKind::Pinned);
    assert_eq!(rig.memory_kind(&raw const local as Address)?, MemoryKind::Pageable);
    assert_eq!(rig.word(0) % 256, 0);
    rig.free_pinned(pinned)
}

fn timed_events_measure_the_time_between_them(rig: &Rig) -> Outcome {
    extern "C" fn pause(_: usize) {
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    let (start, end) = (rig.event_create(true)?, rig.event_create(true)?);
    rig.event_record(start, rig.stream)?;
    rig.host_call(rig.stream, pause, 0)?;
    rig.event_record(end, rig.stream)?;
    rig.event_synchronize(end)?;
    assert!(rig.event_elapsed(start, end)? >= 4000.0);
    Ok(())
}

fn a_launch_outside_the_limits_is_refused(rig: &Rig) -> Outcome {
    rig.counter(0)?.with(|good| {
        for bad in [
            Launch { grid: [0, 1, 1], ..good },
            Launch { grid: [1, 65536, 1], ..good },
            Launch { block: [1, 0, 1], ..good },
            Launch { block: [1025, 1, 1], ..good },
            Launch { block: [64, 32, 1], ..good },
            Launch { shared_bytes: 1 << 20, ..good },
        ] {
            refused(rig.launch(rig.stream, &bad), code::INVALID_VALUE);
        }
        rig.launch(rig.stream, &good)
    })?;
    assert_eq!(rig.read()?, [1]);
    Ok(())
}

fn an_impossible_allocation_is_out_of_memory(rig: &Rig) -> Outcome {
    let error = refused(rig.alloc(1 << 48), code::OUT_OF_MEMORY);
    assert_eq!((error.call, error.failure), ("cuMemAlloc", Failure::OutOfMemory));
    assert_eq!(error.name, "CUDA_ERROR_OUT_OF_MEMORY");
    Ok(())
}

fn stream_ordered_memory_is_usable_until_freed(rig: &Rig) -> Outcome {
    let scratch = rig.alloc_async(rig.stream, 8)?;
    rig.fill(rig.stream, scratch, 7, 4, 1)?;
    rig.copy(rig.stream, rig.word(0), scratch, 4)?;
    rig.free_async(rig.stream, scratch)?;
    assert_eq!(rig.read()?, [7]);
    Ok(())
}

fn fresh_memory_is_poisoned_and_counted(rig: &Rig) -> Outcome {
    let before = rig.memory_in_use()?;
    let memory = rig.alloc(24)?;
    assert_eq!(rig.memory_in_use()?, before + 24);
    rig.copy(rig.stream, rig.word(0), memory + 16, 8)?;
    rig.free(memory)?;
    assert_eq!(rig.memory_in_use()?, before);
    assert_eq!(rig.read()?, [u64::from_ne_bytes([0xA5; 8])]);
    refused(rig.free(memory), code::INVALID_VALUE);
    Ok(())
}

fn devices_share_neither_streams_nor_memory(rig: &Rig) -> Outcome {
    let other = crate::open_cpu(Profile::Hip);
    assert!(!other.stream_is_ours(rig.stream)?);
    assert_eq!(other.memory_kind(rig.word(0))?, MemoryKind::OtherDevice);
    refused(other.free(rig.word(0)), code::INVALID_VALUE);
    Ok(())
}

fn a_free_waits_for_earlier_work(rig: &Rig) -> Outcome {
    let (other, memory) = (rig.stream_create()?, rig.alloc(1 << 20)?);
    (0..50).try_for_each(|value| rig.fill(other, memory, value, 4, 1 << 18))?;
    rig.copy(other, rig.word(0), memory, 4)?;
    rig.stream_destroy(other)?;
    rig.free(memory)?;
    assert_eq!(rig.read()?, [49]);
    Ok(())
}

fn a_copy_past_the_end_is_refused(rig: &Rig) -> Outcome {
    refused(rig.copy(rig.stream, rig.word(15), rig.word(0), 9), code::INVALID_VALUE);
    refused(rig.fill(rig.stream, 0, 0, 1, 1), code::INVALID_VALUE);
    Ok(())
}

fn count_at(rig: &Rig, to: Address) -> Outcome {
    let kernel = rig.kernel(Builtin::Count, false, Move { to, ..Move::default() })?;
    kernel.with(|launch| rig.launch(rig.stream, &launch))?;
    rig.stream_synchronize(rig.stream)
}

fn a_kernel_on_freed_memory_loses_the_context(rig: &Rig) -> Outcome {
    let memory = rig.alloc(8)?;
    rig.free(memory)?;
    let error = refused(count_at(rig, memory), code::ILLEGAL_ADDRESS);
    assert!(error.to_string().contains("freed"), "{error}");
    Ok(())
}

fn builtins_work_on_pageable_memory(rig: &Rig) -> Outcome {
    let mut word = 6_u64;
    count_at(rig, &raw mut word as Address)?;
    assert_eq!(word, 7);
    Ok(())
}
