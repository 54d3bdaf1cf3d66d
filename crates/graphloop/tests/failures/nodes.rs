//! Work that records without complaint, and that the body of a conditional node cannot hold.

use std::sync::atomic::{AtomicI32, Ordering};

use graphloop::{Buffer, ErrorKind, Loop, Lowering, Options, Result, Stream};

use crate::expect::{driver, harmless, raw, refused};
use crate::support::{Outcome, Rig, need, tests, warnings_of};

tests! {
    EachLowering:
        a_stream_ordered_allocation_runs_under_the_host_or_is_named
        a_host_callback_runs_under_the_host_or_is_named
        an_event_node_runs_under_the_host_or_is_named
        a_copy_to_pageable_memory_runs_under_the_host_or_is_named;
    EachTarget:
        an_upload_from_pageable_memory_is_refused
        a_stand_in_for_another_librarys_capture_may_upload_from_pageable_memory
        other_copies_are_recorded
        an_allocation_that_outlives_its_segment_is_named;
}

const PATH: &str = r#"while "odd""#;
const PASSES: i32 = 3;

/// Records a loop of a kernel and then `odd`. Returns whether it ran; else the error named `node`.
fn runs(rig: &Rig, node: &str, odd: impl Fn(&Stream, &Buffer<i32>) -> Result<()>) -> Outcome<bool> {
    let x = rig.stream.zeros::<i32>(1)?;
    let body = |s: &Stream| rig.kernels.add(s, &x, 1).and_then(|()| odd(s, &x));
    let top = |s: &Stream| s.while_loop("odd", x.less(PASSES), Loop::capped(8), body).map(drop);
    let refuse = |options: &Options| {
        refused(rig.stream.capture_with(options, top), ErrorKind::Unsupported)
            .within(PATH)
            .at(r#"while_loop("odd""#)
    };
    let named = format!("node 2 ({node})");
    match rig.lowering {
        Lowering::Auto => _ = refuse(&rig.options().device_only(true)).says(&named),
        Lowering::Host => {}
        _ => {
            refuse(&rig.options()).says(&named).says("The auto lowering");
            return Ok(false);
        }
    }
    let graph = rig.capture(top)?;
    assert_eq!(graph.explain().entries[0].lowering, Lowering::Host);
    assert_eq!(rig.run(&graph)?.loops[0].iterations, PASSES as u64);
    assert_eq!(rig.stream.read(&x)?, [PASSES]);
    Ok(true)
}

fn a_stream_ordered_allocation_runs_under_the_host_or_is_named(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let (driver, copy) = (driver(&rig.device), rig.stream.zeros::<i32>(1)?);
        need(driver.graph_memory().is_none(), "this driver's allocations get fixed memory")?;
        let ran = runs(rig, "a stream-ordered allocation", |s, x| {
            let scratch = driver.alloc_async(raw(s), 4)?;
            driver.copy(raw(s), scratch, x.address(), 4)?;
            driver.copy(raw(s), copy.address(), scratch, 4)?;
            Ok(driver.free_async(raw(s), scratch)?)
        })?;
        assert_eq!(rig.stream.read(&copy)?, [if ran { PASSES } else { 0 }]);
        Ok(())
    })
}

fn a_host_callback_runs_under_the_host_or_is_named(rig: &Rig) -> Outcome {
    extern "C" fn tick(calls: usize) {
        // SAFETY: the counter below outlives the launch.
        unsafe { &*(calls as *const AtomicI32) }.fetch_add(1, Ordering::SeqCst);
    }
    harmless(rig, |rig, _| {
        let calls = AtomicI32::new(0);
        let ran = runs(rig, "a host callback", |s, _| {
            Ok(driver(&rig.device).host_call(raw(s), tick, calls.as_ptr() as usize)?)
        })?;
        assert_eq!(calls.into_inner(), if ran { PASSES } else { 0 });
        Ok(())
    })
}

fn an_event_node_runs_under_the_host_or_is_named(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let driver = driver(&rig.device);
        let event = driver.event_create(false)?;
        runs(rig, "an event record", |s, _| Ok(driver.event_record_node(event, raw(s))?))?;
        Ok(driver.event_destroy(event)?)
    })
}

fn a_copy_to_pageable_memory_runs_under_the_host_or_is_named(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let host = AtomicI32::new(0);
        let ran = runs(rig, "a copy", |s, x| {
            Ok(driver(&rig.device).copy(raw(s), host.as_ptr() as u64, x.address(), 4)?)
        })?;
        assert_eq!(host.into_inner(), if ran { PASSES } else { 0 });
        Ok(())
    })
}

fn an_upload_from_pageable_memory_is_refused(rig: &Rig) -> Outcome {
    let (host, x, yes) = (AtomicI32::new(1), rig.stream.zeros::<i32>(1)?, rig.stream.upload(&[1])?);
    let driver = driver(&rig.device);
    let copy = |s: &Stream, from| Ok(driver.copy(raw(s), x.address(), from, 4)?);
    let upload = |s: &Stream| copy(s, host.as_ptr() as u64);
    refused(rig.stream.capture(upload), ErrorKind::Capture).says("upload of 4 bytes from pageable");
    refused(rig.stream.capture(|s| s.if_then("send", &yes, upload)), ErrorKind::Capture)
        .within(r#"if "send""#);

    // Also as an update, whether or not it would have fitted in place.
    let graph = rig.capture(|s| s.fill(&x, 5))?;
    refused(graph.update(&rig.stream, upload), ErrorKind::Capture).says("from pageable");
    let pinned = driver.alloc_pinned(4)?;
    // SAFETY: it has four bytes, and nothing else uses them.
    unsafe { (pinned.host as *mut i32).write(6) };
    graph.update(&rig.stream, |s| copy(s, pinned.device))?;
    refused(graph.update(&rig.stream, upload), ErrorKind::Capture).says("from pageable");
    rig.run(&graph)?;
    assert_eq!(rig.stream.read(&x)?, [6]);
    Ok(driver.free_pinned(pinned)?)
}

fn a_stand_in_for_another_librarys_capture_may_upload_from_pageable_memory(rig: &Rig) -> Outcome {
    let (host, x) = (AtomicI32::new(1), rig.stream.zeros::<i32>(1)?);
    let graph = rig.capture(|s| {
        graphloop::internal::allow_pageable_uploads(s);
        Ok(driver(&rig.device).copy(raw(s), x.address(), host.as_ptr() as u64, 4)?)
    })?;
    host.store(2, Ordering::SeqCst);
    rig.run(&graph)?;
    assert_eq!(rig.stream.read(&x)?, [2]);
    Ok(())
}

fn other_copies_are_recorded(rig: &Rig) -> Outcome {
    let (driver, host, x) = (driver(&rig.device), AtomicI32::new(0), rig.stream.zeros::<i32>(2)?);
    let pinned = driver.alloc_pinned(4)?;
    let (graph, warnings) = warnings_of(|| {
        rig.capture(|s| {
            driver.copy(raw(s), x.address(), pinned.device, 4)?;
            driver.copy(raw(s), host.as_ptr() as u64, x.address(), 4)?;
            s.copy(&x.slice(..1)?, &x.slice(1..)?)
        })
    });
    drop(graph?);
    assert!(warnings.is_empty(), "{warnings:?}");
    Ok(driver.free_pinned(pinned)?)
}

fn an_allocation_that_outlives_its_segment_is_named(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let x = rig.stream.zeros::<i32>(1)?;
        let body = |s: &Stream| Ok(driver(&rig.device).alloc_async(raw(s), 4).map(drop)?);
        let top = |s: &Stream| s.while_loop("odd", &x, Loop::capped(8), body).map(drop);
        refused(rig.stream.capture(top), ErrorKind::Capture)
            .within(PATH)
            .at(r#"while_loop("odd""#)
            .says("a stream-ordered allocation")
            .says("is not freed in its")
            .says("allocate before recording");
        Ok(())
    })
}
