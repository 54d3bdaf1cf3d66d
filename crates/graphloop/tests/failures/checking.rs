//! The check, which is on by default, finds state on the host, and changes nothing else.

use std::cell::Cell;

use graphloop::internal::driver::CaptureMode;
use graphloop::internal::{self, BytesArg};
use graphloop::{Buffer, ErrorKind, Grid, Kernel, Loop, Options, Result, Source, Stream};

use crate::expect::{Refusal, driver, harmless, raw, refused};
use crate::support::{Decide, Outcome, Rig, need, tests, warnings_of};

tests! {
    EachTarget:
        the_first_difference_is_named
        a_difference_in_an_inner_loop_has_its_path
        nested_loops_are_recorded_a_linear_number_of_times
        stream_ordered_temporaries_may_lie_elsewhere
        a_warning_is_given_once
        a_field_that_the_ptx_needs_is_compared_and_padding_is_not
        a_swap_is_refused_and_two_passes_in_a_body_are_not
        a_body_is_called_once_without_the_check_or_if_it_cannot_repeat
        a_loop_is_checked_in_the_capture_of_other_code
        a_number_that_the_body_rewrites_in_pinned_memory_is_refused
        other_changes_of_pinned_memory_are_warned_of
        a_member_that_these_launches_use_is_compared_and_an_unset_one_is_not;
    EachLowering:
        a_checked_graph_does_what_an_unchecked_one_does;
    CpuProfiles:
        each_failing_call_of_a_checked_joined_loop_is_reported
        unset_bytes_of_a_struct_never_refuse_a_body
        buffers_that_are_swapped_within_a_struct_are_refused;
}

/// Records a checked loop whose body is told how often it has been called before.
fn checked(rig: &Rig, body: impl Fn(&Stream, i32) -> Result<()>) -> Result<()> {
    let (left, calls) = (rig.stream.upload(&[3])?, Cell::new(0));
    let graph = rig.stream.capture(|s| {
        let pass = |s: &Stream| {
            rig.kernels.add(s, &left, -1)?;
            body(s, calls.replace(calls.get() + 1))
        };
        s.while_loop("checked", &left, Loop::capped(5), pass).map(drop)
    });
    graph.map(drop)
}

#[track_caller]
fn differs(rig: &Rig, body: impl Fn(&Stream, i32) -> Result<()>) -> Refusal {
    refused(checked(rig, body), ErrorKind::Capture).says("recorded twice")
}

fn the_first_difference_is_named(rig: &Rig) -> Outcome {
    harmless(rig, |rig, _| {
        let (k, s) = (&rig.kernels, &rig.stream);
        let (x, y) = (s.zeros::<i32>(1)?, s.zeros::<f32>(1)?);
        let two = [s.zeros::<u32>(200)?, s.zeros(200)?];
        let swapped = |call: i32| [&two[call as usize % 2], &two[1 - call as usize % 2]];
        let part = |call: i32| two[0].slice(..64 << call);

        differs(rig, |s, call| k.add(s, &x, call + 7))
            .within(r#"while "checked""#)
            .says("argument 2 of node 2 (kernel add")
            .says("is 7 the first time, and 8 the second");
        differs(rig, |s, call| k.scale(s, &y, 1.0 / (call + 1) as f32)).says("is 1.0 the first");
        differs(rig, |s, call| k.mix(s, swapped(call), 0, Decide::Nothing)).says("argument 1 of");
        differs(rig, |s, call| k.mix(s, [&part(call)?, &part(call)?], 0, Decide::Nothing))
            .says("the grid of node 2");
        differs(rig, |s, call| if call == 0 { s.fill(&x, 0) } else { Ok(()) })
            .says("node 2 is a fill the first time, and missing the second");
        differs(rig, |s, call| s.fill(&x, call)).says("the value of node 2 (a fill) is 0 the");
        let wide = s.zeros::<f64>(1)?;
        differs(rig, |s, call| s.fill(&wide, 0.1 * f64::from(call + 1))).says("is 0.1 the first");
        differs(rig, |s, call| s.fill(&part(call)?, 0)).says("the length of node 2");
        differs(rig, |s, call| s.copy(swapped(call)[0], swapped(call)[1])).says("the destination");
        differs(rig, |s, call| s.if_then("inner", x.less(call), |_| Ok(())))
            .says(r#"the condition of if "inner" is `value < 0` the first time"#);
        differs(rig, |s, call| s.if_then("inner", &x, |s| k.add(s, &x, call)))
            .within(r#"while "checked" > if "inner""#);
        Ok(())
    })
}

fn a_difference_in_an_inner_loop_has_its_path(rig: &Rig) -> Outcome {
    let (x, calls) = (rig.stream.zeros::<i32>(1)?, Cell::new(0));
    let inner = |s: &Stream, by: &dyn Fn() -> i32| {
        s.while_loop("inner", &x, Loop::capped(2), |s| rig.kernels.add(s, &x, by())).map(drop)
    };
    // A counter of the inner loop's passes, and then one of the outer loop's.
    let results = [
        checked(rig, |s, _| inner(s, &|| calls.replace(calls.get() + 1))),
        checked(rig, |s, call| inner(s, &|| call)),
    ];
    for result in results {
        refused(result, ErrorKind::Capture).within(r#"while "checked" > while "inner""#);
    }
    Ok(())
}

fn nested_loops_are_recorded_a_linear_number_of_times(rig: &Rig) -> Outcome {
    fn nest(rig: &Rig, s: &Stream, x: &Buffer<i32>, depth: u32, calls: &Cell<u32>) -> Result<()> {
        let Some(depth) = depth.checked_sub(1) else {
            calls.set(calls.get() + 1);
            return rig.kernels.add(s, x, -1);
        };
        s.while_loop("", x, Loop::capped(2), |s| nest(rig, s, x, depth, calls)).map(drop)
    }
    let (x, calls) = (rig.stream.zeros(1)?, Cell::new(0));
    let capture = rig.stream.begin_capture(&Options::new())?;
    nest(rig, &rig.stream, &x, 30, &calls)?;
    drop(capture);
    assert_eq!(calls.get(), 31);
    Ok(())
}

fn stream_ordered_temporaries_may_lie_elsewhere(rig: &Rig) -> Outcome {
    need(rig.device.backend() != graphloop::Backend::Hip, "its graphs hold no allocations here")?;
    let driver = driver(&rig.device);
    let with_offset = |s: &Stream, offset: u64| {
        let scratch = driver.alloc_async(raw(s), 1024)?;
        // SAFETY: it is allocated until after the kernel.
        let part = unsafe { Buffer::from_raw(&rig.device, scratch + offset, 1, ()) };
        rig.kernels.add(s, &part, 1)?;
        Ok(driver.free_async(raw(s), scratch)?)
    };
    checked(rig, |s, _| with_offset(s, 8))?;
    for step in [4, 256] {
        differs(rig, |s, call| with_offset(s, step * call as u64)).says("argument 1 of node");
    }
    Ok(())
}

fn a_warning_is_given_once(rig: &Rig) -> Outcome {
    let (flag, other) = (rig.stream.zeros::<i32>(1)?, rig.stream.zeros::<i32>(1)?);
    let idle =
        |s: &Stream, _| s.while_loop("", &flag, Loop::capped(2), |s| s.fill(&other, 0)).map(drop);
    let (result, warnings) = warnings_of(|| checked(rig, idle));
    assert_eq!(warnings.len(), 1, "{warnings:?}");
    Ok(result?)
}

fn a_swap_is_refused_and_two_passes_in_a_body_are_not(rig: &Rig) -> Outcome {
    let (s, pass) = (&rig.stream, rig.stream.zeros::<i64>(1)?);
    let two = [s.upload(&[0i32])?, s.upload(&[0])?];
    let program = |s: &Stream, passes_in_body: i64| {
        let [mut from, mut to] = two.each_ref();
        let limits = Loop::capped(20).counter(&pass);
        let report = s.while_loop("", pass.less(10 / passes_in_body), limits, |s| {
            for _ in 0..passes_in_body {
                s.copy(to, from)?;
                rig.kernels.add(s, to, 1)?;
                std::mem::swap(&mut from, &mut to);
            }
            Ok(())
        });
        report.map(drop)
    };
    refused(s.capture(|s| program(s, 1)), ErrorKind::Capture).says("a swap of two buffers");
    rig.run(&s.capture(|s| program(s, 2))?)?;
    assert_eq!(s.read(&two[0])?, [10]);
    Ok(())
}

fn a_body_is_called_once_without_the_check_or_if_it_cannot_repeat(rig: &Rig) -> Outcome {
    let (x, calls) = (rig.stream.zeros::<i32>(1)?, Cell::new(0));
    let body = |s: &Stream| rig.kernels.add(s, &x, calls.replace(calls.get() + 1));
    let looped = |s: &Stream, cap| s.while_loop("", &x, Loop::capped(cap), body).map(drop);
    rig.stream.capture_with(&Options::new().check(false), |s| looped(s, 2))?;
    rig.stream.capture(|s| looped(s, 1))?;
    rig.stream.capture(|s| s.if_then("", &x, body))?;
    rig.stream.capture(body)?;
    assert_eq!(calls.get(), 4);
    Ok(())
}

fn a_loop_is_checked_in_the_capture_of_other_code(rig: &Rig) -> Outcome {
    need(rig.device.features().conditional_nodes, "the driver has no conditional nodes")?;
    let (x, calls, driver) = (rig.stream.zeros::<i32>(1)?, Cell::new(0), driver(&rig.device));
    let body = |s: &Stream| rig.kernels.add(s, &x, calls.replace(calls.get() + 1));
    let looped = |s: &Stream| s.while_loop("", &x, Loop::capped(2), body).map(drop);
    let unchecked = rig.stream.capture_with(&Options::new().check(false), looped)?;
    driver.capture_begin(raw(&rig.stream), CaptureMode::ThreadLocal)?;
    let (added, inserted) = (looped(&rig.stream), rig.stream.insert(&unchecked));
    driver.graph_destroy(driver.capture_end(raw(&rig.stream))?)?;
    refused(added, ErrorKind::Capture).says("recorded twice");
    Ok(inserted?)
}

/// Records a checked loop that uploads `len` integers, of which each call sets the first.
fn uploading(rig: &Rig, len: usize, value: fn(i32) -> i32) -> Outcome<(Result<()>, Vec<String>)> {
    let (x, pinned) = (rig.stream.zeros::<i32>(len)?, rig.stream.pinned(len)?);
    let (result, warnings) = warnings_of(|| {
        checked(rig, |s, call| {
            // SAFETY: the host can write it, and nothing else uses it.
            unsafe { (pinned.address() as *mut i32).write(value(call)) };
            s.copy(&x, &pinned)
        })
    });
    Ok((result, warnings.iter().map(ToString::to_string).collect()))
}

fn a_number_that_the_body_rewrites_in_pinned_memory_is_refused(rig: &Rig) -> Outcome {
    refused(uploading(rig, 1, |call| call)?.0, ErrorKind::Capture)
        .within(r#"while "checked""#)
        .says("the number that it uploads")
        .says("is 2 the first time, and 3 the second");
    let (result, warnings) = uploading(rig, 1, |_| 7)?;
    assert_eq!(warnings, [""; 0]);
    Ok(result?)
}

fn other_changes_of_pinned_memory_are_warned_of(rig: &Rig) -> Outcome {
    // Another thread may write once, and a struct may have padding.
    for (result, warnings) in
        [uploading(rig, 1, |call| call.min(1))?, uploading(rig, 8, |call| call)?]
    {
        result?;
        assert!(matches!(&warnings[..], [one] if one.contains("which it uploads, has changed")));
    }
    Ok(())
}

fn a_checked_graph_does_what_an_unchecked_one_does(rig: &Rig) -> Outcome {
    let (x, sum, pass) = (rig.stream.zeros::<i32>(1)?, rig.stream.zeros(1)?, rig.stream.zeros(1)?);
    let program = |s: &Stream| {
        s.fill(&sum, 0)?;
        let outer = s.while_loop("", pass.less(3), Loop::capped(3).counter(&pass), |s| {
            s.fill(&x, 0)?;
            let inner = s.while_loop("", x.at_most(&pass), Loop::capped(4), |s| {
                rig.kernels.add(s, &sum, 1)?;
                rig.kernels.add(s, &x, 1)
            });
            inner.map(drop)
        });
        outer.map(drop)
    };
    let [plain, checked] =
        [false, true].map(|on| rig.capture_with(&rig.options().check(on), program));
    let (plain, checked) = (plain?, checked?);
    assert_eq!(checked.schedule(), plain.schedule());
    assert_eq!(rig.run(&checked)?.loops[1].iterations, 6);
    assert_eq!(rig.stream.read(&sum)?, [6]);
    Ok(())
}

/// Records a checked loop that launches `kernel` from C, with the struct that `bytes` gives.
fn from_c(rig: &Rig, kernel: &Kernel, bytes: impl Fn(i32) -> Vec<u8>) -> (Result<()>, Vec<String>) {
    let launch = |s: &Stream, call| {
        // SAFETY: the graph is never launched.
        unsafe { s.launch(kernel, Grid::new(1, 1), &[&BytesArg(&bytes(call))]) }
    };
    let (result, warnings) =
        warnings_of(|| internal::with_location("main.c", 1, || checked(rig, launch)));
    (result, warnings.iter().map(ToString::to_string).collect())
}

/// `struct { char mode; double rate; int step; int* out; }`, in memory that was full of `rubbish`.
fn parameters(rubbish: &[u8], rate: f64, step: i32, out: u64) -> Vec<u8> {
    let mut bytes = rubbish.repeat(32 / rubbish.len());
    bytes[0] = 1;
    bytes[8..16].copy_from_slice(&rate.to_le_bytes());
    bytes[16..20].copy_from_slice(&step.to_le_bytes());
    bytes[24..].copy_from_slice(&out.to_le_bytes());
    bytes
}

/// What a stack may hold in each recording: a fill, a count, a float, a double and an address.
fn rubbish(call: i32, addresses: [u64; 2]) -> [Vec<u8>; 5] {
    let half = 0.5 / f64::from(call + 1);
    [
        vec![0x35 + 0x11 * call as u8],
        (call + 3).to_le_bytes().into(),
        (half as f32).to_le_bytes().into(),
        half.to_le_bytes().into(),
        addresses[call as usize].to_le_bytes().into(),
    ]
}

fn unset_bytes_of_a_struct_never_refuse_a_body(rig: &Rig) -> Outcome {
    let two = [rig.stream.zeros::<i32>(1)?, rig.stream.zeros(1)?];
    let addresses = two.each_ref().map(Buffer::address);
    // The bytes that each struct sets: the one above, an empty one, `{short, char}`, `{char, int}`,
    // `{int, char}`, and one with a table of which it uses nothing.
    type IsSet = fn(usize) -> bool;
    let layouts: [(usize, IsSet); 6] = [
        (32, |at| matches!(at, 0 | 8..20 | 24..)),
        (1, |_| false),
        (4, |at| at < 3),
        (8, |at| at == 0 || at >= 4),
        (8, |at| at < 5),
        (96, |at| at < 4),
    ];
    for ((size, is_set), kind) in layouts.into_iter().flat_map(|it| (0..5).map(move |n| (it, n))) {
        let kernel = rig.device.load(&Source::new().host("takes", |_| Ok(())))?.kernel("takes")?;
        let bytes = |call| {
            let held = rubbish(call, addresses)[kind].clone().into_iter().cycle();
            (0..size).zip(held).map(|(at, byte)| if is_set(at) { 1 } else { byte }).collect()
        };
        from_c(rig, &kernel, bytes).0?;
    }

    // Without PTX a field looks the same as some of those.
    let kernel = rig.device.load(&Source::new().host("takes", |_| Ok(())))?.kernel("takes")?;
    let (result, warnings) = from_c(rig, &kernel, |call| parameters(&[0], 0.5, call, 0));
    assert!(warnings[0].contains("at byte 16, is 0 the first time, and 1"), "{warnings:?}");
    Ok(result?)
}

fn buffers_that_are_swapped_within_a_struct_are_refused(rig: &Rig) -> Outcome {
    let kernel = rig.device.load(&Source::new().host("takes", |_| Ok(())))?.kernel("takes")?;
    let all = [rig.stream.zeros::<i32>(1)?, rig.stream.zeros(1)?, rig.stream.zeros(1)?];
    for rotated in [2, 3] {
        let bytes = |call| {
            let mut addresses = all.each_ref().map(Buffer::address);
            addresses[..rotated].rotate_left(call as usize);
            addresses.map(u64::to_le_bytes).concat()
        };
        refused(from_c(rig, &kernel, bytes).0, ErrorKind::Capture)
            .says("at byte 0, is the address");
    }
    Ok(())
}

fn a_field_that_the_ptx_needs_is_compared_and_padding_is_not(rig: &Rig) -> Outcome {
    // `*p.out = p.rate * p.step;`
    const PTX: &str = ".version 7.0
.target sm_52
.address_size 64
        .visible .entry takes(.param .align 8 .b8 p[32]) {
            .reg .b32 %r<3>; .reg .b64 %rd<3>; .reg .f64 %fd<4>;
            ld.param.f64 %fd1, [p+8];
            ld.param.u32 %r1, [p+16];
            ld.param.u64 %rd1, [p+24];
            cvta.to.global.u64 %rd2, %rd1;
            cvt.rn.f64.s32 %fd2, %r1;
            mul.f64 %fd3, %fd1, %fd2;
            cvt.rzi.s32.f64 %r2, %fd3;
            st.global.u32 [%rd2], %r2;
            ret;
        }";
    need(rig.device.backend() != graphloop::Backend::Hip, "it loads no PTX")?;
    let source = Source::new().ptx(PTX).host("takes", |_| Ok(()));
    let kernel = rig.device.load(&source)?.kernel("takes")?;
    let two = [rig.stream.zeros::<i32>(1)?, rig.stream.zeros(1)?];
    let outs = two.each_ref().map(Buffer::address);
    for kind in 0..5 {
        let bytes = |call| parameters(&rubbish(call, outs)[kind], 0.5, 1, outs[0]);
        let (result, warnings) = from_c(rig, &kernel, bytes);
        result?;
        assert_eq!(warnings, [""; 0]);
    }
    let found =
        |bytes: &dyn Fn(i32) -> _| refused(from_c(rig, &kernel, bytes).0, ErrorKind::Capture);
    found(&|call| parameters(&[0], 0.5 / f64::from(call + 1), 1, outs[0]))
        .says("at byte 8, is 0.5 the first time, and 0.25");
    found(&|call| parameters(&[0], 0.5, call, outs[0])).says("at byte 16, is 0 the");
    found(&|call| parameters(&[0], 0.5, 1, outs[call as usize])).says("at byte 24, is the address");
    Ok(())
}

fn a_member_that_these_launches_use_is_compared_and_an_unset_one_is_not(rig: &Rig) -> Outcome {
    // `if (p.mode && p.step > 0) *p.out *= p.rate;`
    const PTX: &str = ".version 7.0
.target sm_52
.address_size 64
        .visible .entry takes(.param .align 8 .b8 p[32]) {
            .reg .pred %p<4>; .reg .b16 %h; .reg .b32 %r; .reg .b64 %rd; .reg .f64 %fd<3>;
            ld.param.u8 %h, [p];
            ld.param.f64 %fd1, [p+8];
            ld.param.u32 %r, [p+16];
            ld.param.u64 %rd, [p+24];
            setp.eq.s16 %p1, %h, 0;
            setp.lt.s32 %p2, %r, 1;
            or.pred %p3, %p1, %p2;
            @%p3 bra skip;
            ld.global.f64 %fd2, [%rd];
            mul.f64 %fd2, %fd2, %fd1;
            st.global.f64 [%rd], %fd2;
        skip:
            bar.sync 0;
            ret;
        }";
    need(rig.device.backend() != graphloop::Backend::Hip, "it loads no PTX")?;
    let kernel =
        rig.device.load(&Source::new().ptx(PTX).host("takes", |_| Ok(())))?.kernel("takes")?;
    let out = rig.stream.zeros::<f64>(1)?;
    let launch = |mode, rate: fn(i32) -> f64, step: fn(i32) -> i32| {
        let bytes = |call| {
            [&[mode], &parameters(&[0], rate(call), step(call), out.address())[1..]].concat()
        };
        from_c(rig, &kernel, bytes).0
    };
    let decays = |call| 0.5 / f64::from(call + 1);
    refused(launch(1, decays, |_| 1), ErrorKind::Capture).says("at byte 8, is 0.5 the first time");
    refused(launch(1, |_| 0.5, |call| call + 1), ErrorKind::Capture).says("at byte 16, is 1 the");
    launch(0, decays, |call| call + 1)?;
    Ok(launch(1, decays, |_| 0)?)
}

fn each_failing_call_of_a_checked_joined_loop_is_reported(rig: &Rig) -> Outcome {
    let (rig, faults) = rig.instrumented()?;
    let (x, bound, other) =
        (rig.stream.zeros::<i32>(1)?, rig.stream.zeros::<u8>(1)?, rig.stream.zeros(1)?);
    faults.sweep(|| {
        let capture = rig.stream.begin_capture(&Options::new())?;
        let pass = |s: &Stream| rig.kernels.add(s, &other, 1);
        rig.stream.while_loop("", x.less_than(&bound), Loop::capped(2), pass)?;
        capture.finish().map(drop)
    })?;
    Ok(())
}
