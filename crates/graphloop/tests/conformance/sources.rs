//! One text of CUDA C++ serves every backend, and pinned memory carries values in and out of a graph.

use std::process::Command;

use graphloop::{Backend, Device, ErrorKind, Grid, GuardArg, Loop, Module, Source, Stream};

use crate::support::{Outcome, Rig, need, tests};

tests! {
    EachTarget:
        scalars_and_structs_reach_a_grid_of_any_shape
        threads_meet_in_shared_memory
        warps_exchange_values
        the_usual_headers_can_be_included
        a_mistake_in_the_text_is_named_with_its_line
        a_launch_that_does_not_fit_the_kernel_is_refused
        pinned_memory_is_kept_and_is_no_condition;
    EachLowering:
        a_loop_of_compiled_kernels_does_what_the_direct_run_does
        a_loop_sends_and_receives_pinned_values_in_each_launch;
    CpuProfiles:
        a_kernel_may_have_the_name_of_a_function_of_the_host
        what_faults_on_a_gpu_faults_on_the_host;
}

fn load_text(device: &Device, text: &str) -> Outcome<graphloop::Result<Module>> {
    let target = Command::new("c++").arg("-dumpmachine").output().map(|output| output.stdout);
    let is_native = target.is_ok_and(|it| it.starts_with(std::env::consts::ARCH.as_bytes()));
    need(device.backend() != Backend::Cpu || is_native, "there is no c++ for this processor")?;
    Ok(device.load(&Source::new().cuda(text)))
}

fn load(rig: &Rig) -> Outcome<Module> {
    let first = if rig.device.backend() == Backend::Hip { "#define WITHOUT_HALVES\n" } else { "" };
    Ok(load_text(&rig.device, &[first, include_str!("sources.cu")].concat())??)
}

fn scalars_and_structs_reach_a_grid_of_any_shape(rig: &Rig) -> Outcome {
    let (module, s) = (load(rig)?, &rig.stream);
    let counting: Vec<_> = (0..1000).map(f64::from).collect();
    let (y, x) = (s.upload(&[1.0; 1000])?, s.upload(&counting)?);
    // SAFETY: these are its parameters, and each vector has 1000 elements.
    unsafe { s.launch(&module.kernel("axpy")?, Grid::new(3, 33), &[&y, &x, &0.5f64, &1000]) }?;
    assert!(s.read(&y)?.into_iter().eq(counting.iter().map(|x| 1.0 + 0.5 * x)));

    let cells = s.zeros::<i32>(7 * 5)?;
    let grid = Grid::new_3d([2, 3, 1], [4, 2, 1]);
    // SAFETY: that is a `Box` of 7 by 5 cells, with the scale 3.
    unsafe { s.launch(&module.kernel("cells")?, grid, &[&[3, 5 << 32 | 7, cells.address()]]) }?;
    assert!(s.read(&cells)?.into_iter().eq((0..35).map(|at| 3 * (at % 7).max(at / 7) + 125)));
    Ok(())
}

fn threads_meet_in_shared_memory(rig: &Rig) -> Outcome {
    let (module, s) = (load(rig)?, &rig.stream);
    let (total, x) = (s.zeros::<i32>(1)?, s.upload(&Vec::from_iter(0..1000i32))?);
    // SAFETY: these are their parameters, and there is room for 100 integers.
    unsafe {
        s.launch(&module.kernel("sum")?, Grid::covering(1000, 128), &[&total, &x, &1000])?;
        s.launch(&module.kernel("reverse")?, Grid::new(1, 160).shared_bytes(400), &[&x, &100])?;
    }
    assert_eq!(s.read(&total)?, [499_500]);
    assert!(s.read(&x)?.into_iter().eq((0..100).rev().chain(100..1000)));
    Ok(())
}

fn warps_exchange_values(rig: &Rig) -> Outcome {
    need(rig.device.backend() != Backend::Hip, "its warps have another size")?;
    let (warps, out) = (load(rig)?.kernel("warps")?, rig.stream.zeros::<[i32; 5]>(64)?);
    // SAFETY: it writes five integers for each thread.
    unsafe { rig.stream.launch(&warps, Grid::new(1, 64), &[&out]) }?;
    let wanted = (0..64).map(|thread| {
        let lane = thread % 32;
        let (next, before) = (lane + i32::from(lane % 8 < 7), lane - 2 * i32::from(lane > 1));
        [496 + thread / 32 * 1024, lane % 2, next, before, 6]
    });
    assert_eq!(rig.stream.read(&out)?, Vec::from_iter(wanted));
    Ok(())
}

fn the_usual_headers_can_be_included(rig: &Rig) -> Outcome {
    let (usual, out) = (load(rig)?.kernel("usual")?, rig.stream.zeros::<f32>(6)?);
    // SAFETY: it writes six floats.
    unsafe { rig.stream.launch(&usual, Grid::new(1, 1), &[&out, &(256 + 49i64)]) }?;
    assert_eq!(
        rig.stream.read(&out)?,
        [7.0, f32::NEG_INFINITY, f32::EPSILON, 3.140625, 132.0, 1.0]
    );
    Ok(())
}

fn a_loop_of_compiled_kernels_does_what_the_direct_run_does(rig: &Rig) -> Outcome {
    let (module, s) = (load(rig)?, &rig.stream);
    let (sum, remove_one) = (module.kernel("sum")?, module.kernel("remove_one")?);
    let is_hip = rig.device.backend() == Backend::Hip;
    assert_eq!(sum.why_not_guardable().is_some(), is_hip);
    let (total, left, x) = (s.zeros::<i32>(1)?, s.zeros::<i32>(1)?, s.upload(&[2i32; 300])?);
    let program = |s: &Stream| {
        s.fill(&left, 5)?;
        // SAFETY: these are their parameters.
        let pass = |s: &Stream| unsafe {
            if !is_hip {
                s.launch(&sum, Grid::covering(300, 128), &[&total, &x, &300])?;
            }
            s.launch(&remove_one, Grid::new(1, 1), &[&left, &GuardArg])
        };
        s.while_loop("", &left, Loop::capped(8), pass).map(drop)
    };
    program(s)?;
    let direct = s.read(&total)?[0];
    assert_eq!(rig.run(&rig.capture(program)?)?.loops[0].iterations, 5);
    assert_eq!((direct, s.read(&total)?[0]), if is_hip { (0, 0) } else { (3000, 6000) });
    Ok(())
}

fn a_mistake_in_the_text_is_named_with_its_line(rig: &Rig) -> Outcome {
    let error = load_text(&rig.device, "\n\n__global__ void k() { undeclared(); }")?.unwrap_err();
    let text = error.to_string();
    assert_eq!(error.kind(), ErrorKind::Module, "{text}");
    assert!(
        text.contains("undeclared") && (text.contains("cu:3:") || text.contains("cu(3)")),
        "{text}"
    );
    for text in ["extern \"C\" __global__", "extern \"C\" __global__ void k( {", "\"", "\0 x"] {
        assert_eq!(load_text(&rig.device, text)?.unwrap_err().kind(), ErrorKind::Module, "{text}");
    }

    let mangled = load_text(&rig.device, "__global__ void k() {}")??.kernel("k").unwrap_err();
    assert!(mangled.to_string().contains(r#"extern "C""#), "{mangled}");
    Ok(())
}

fn a_launch_that_does_not_fit_the_kernel_is_refused(rig: &Rig) -> Outcome {
    need(rig.device.backend() != Backend::Hip, "it does not tell a kernel's parameters")?;
    let (sum, x) = (load(rig)?.kernel("sum")?, rig.stream.zeros::<i32>(1)?);
    // SAFETY: with no elements it touches only the total.
    unsafe {
        assert!(rig.stream.launch(&sum, Grid::new(1, 128), &[&x, &x, &0i64]).is_err());
        assert!(rig.stream.launch(&sum, Grid::new(1, 256), &[&x, &x, &0]).is_err());
        Ok(rig.stream.launch(&sum, Grid::new(1, 128), &[&x, &x, &0])?)
    }
}

fn a_kernel_may_have_the_name_of_a_function_of_the_host(rig: &Rig) -> Outcome {
    let text = r#"extern "C" __global__ void index(int* x) { *x = sizeof R"(}")"; }"#;
    let (index, x) = (load_text(&rig.device, text)??.kernel("index")?, rig.stream.zeros::<i32>(1)?);
    // SAFETY: it writes one integer.
    unsafe { rig.stream.launch(&index, Grid::new(1, 1), &[&x]) }?;
    assert_eq!(rig.stream.read(&x)?, [3]);
    Ok(())
}

fn what_faults_on_a_gpu_faults_on_the_host(_: &Rig) -> Outcome {
    let text = r#"extern "C" __global__ void k(int* x, int how) {
        assert(how != 0 || threadIdx.x != 5);
        if (how == 1) __trap();
        if (how == 2) threadIdx.x ? __syncthreads() : __syncwarp();
    }"#;
    let causes = ["source.cu:2: assertion", "it trapped", "wait for each other", "a bad address"];
    for (how, cause) in (0i32..).zip(causes) {
        let s = Device::cpu(Default::default()).stream()?;
        let (kernel, x) = (load_text(s.device(), text)??.kernel("k")?, s.zeros::<i32>(1)?);
        let address = if how == 3 { &raw const how as u64 } else { x.address() };
        // SAFETY: it touches no memory.
        let launched = unsafe { s.launch(&kernel, Grid::new(2, 32), &[&address, &how]) };
        let error = launched.and_then(|()| s.synchronize()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    Ok(())
}

fn a_loop_sends_and_receives_pinned_values_in_each_launch(rig: &Rig) -> Outcome {
    let s = &rig.stream;
    let (given, taken, x) = (s.pinned::<i32>(1)?, s.pinned::<i32>(1)?, s.zeros::<i32>(1)?);
    assert_eq!(s.read(&taken)?, [0]);
    let graph = rig.capture(|s| {
        s.copy(&x, &given)?;
        s.while_loop("", x.less(10), Loop::capped(8), |s| rig.kernels.add(s, &x, 4))?;
        s.copy(&taken, &x)
    })?;
    for (start, end) in [(1, 13), (3, 11), (20, 20)] {
        s.write(&given, &[start])?;
        graph.launch(s)?;
        assert_eq!(s.read(&taken)?, [end]);
    }
    Ok(())
}

fn pinned_memory_is_kept_and_is_no_condition(rig: &Rig) -> Outcome {
    let (rig, faults) = rig.instrumented()?;
    let (s, x) = (&rig.stream, rig.stream.zeros::<i32>(1)?);
    let given = s.pinned::<i32>(1)?;
    let error = s.capture(|s| s.if_then("", &given, |_| Ok(()))).unwrap_err();
    assert!(error.to_string().contains("in host memory"), "{error}");
    let error = s.capture(|s| s.pinned::<i32>(1).map(drop)).unwrap_err();
    assert!(error.to_string().contains("while recording"), "{error}");
    assert_eq!(s.pinned::<u64>(usize::MAX).unwrap_err().kind(), ErrorKind::InvalidArgument);

    s.write(&given, &[7])?;
    let graph = s.capture(|s| rig.kernels.add(s, &given, 1).and_then(|()| s.copy(&x, &given)))?;
    let before = faults.live();
    drop(given);
    assert_eq!(faults.live(), before);
    rig.run(&graph)?;
    assert_eq!(s.read(&x)?, [8]);
    Ok(())
}
