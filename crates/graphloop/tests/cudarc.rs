//! cudarc's streams and slices in graphs, with its event tracking left on. They need an NVIDIA GPU,
//! and with `GRAPHLOOP_REQUIRE_GPU=1` a missing one is a failure.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::sys::{self, CUmemPool_attribute};
use cudarc::driver::{CudaContext, CudaStream, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use graphloop::cudarc::Slice;
use graphloop::{Backend, Device, Error, Loop, Stream};
use libtest_mimic::{Arguments, Completion, Trial};

type Test = fn(&Arc<CudaStream>, &Stream) -> Result<()>;

macro_rules! tests {
    ($($test:ident)+) => { [$((stringify!($test), $test as Test)),+] };
}

fn main() -> ExitCode {
    let tests = tests! {
        slice_serves_both_libraries
        graph_keeps_what_cudarc_copies_until_it_is_dropped
        graph_keeps_the_arguments_of_a_cudarc_launch
        default_stream_launches_but_does_not_record
        work_on_another_stream_fails_the_capture
    };
    let run = |test: Test| {
        let theirs = CudaContext::new(0)?.new_stream()?;
        let stream = Stream::from_cudarc(&theirs)?;
        test(&theirs, &stream)?;
        theirs.synchronize()?;
        stream.device().take_background_error().map_or(anyhow::Ok(()), |error| Err(error.into()))
    };
    let required = std::env::var("GRAPHLOOP_REQUIRE_GPU").is_ok_and(|value| value == "1");
    let trials = tests.map(|(name, test)| {
        Trial::ignorable_test(name, move || match Device::open(Backend::Cuda, 0) {
            Err(error) if required => Err(error.into()),
            Err(_) => Ok(Completion::ignored_with("there is no NVIDIA GPU")),
            Ok(_device) => {
                run(test).map(|()| Completion::Completed).map_err(|e| format!("{e:#}").into())
            }
        })
    });
    // The tests count the bytes of one pool, and cudarc waits for the whole context at times.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials.into()).exit_code()
}

/// The bytes in use of the pool that cudarc allocates from.
fn pool_bytes(theirs: &CudaStream) -> Result<u64> {
    theirs.synchronize()?;
    let (mut pool, mut bytes) = (std::ptr::null_mut(), 0u64);
    let used = CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT;
    // SAFETY: each call writes one value, of the type that it is given.
    unsafe {
        sys::cuDeviceGetDefaultMemPool(&mut pool, theirs.context().cu_device()).result()?;
        sys::cuMemPoolGetAttribute(pool, used, (&raw mut bytes).cast()).result()?;
    }
    Ok(bytes)
}

fn slice_serves_both_libraries(theirs: &Arc<CudaStream>, stream: &Stream) -> Result<()> {
    let x = Slice::new(theirs.clone_htod(&[1u32, 2, 3])?)?;
    assert_eq!(stream.read(&x)?, [1, 2, 3]);
    stream.fill(&x.slice(1..)?, 7)?;
    assert_eq!(theirs.clone_dtoh(&x)?, [1, 7, 7]);
    Ok(())
}

fn graph_keeps_what_cudarc_copies_until_it_is_dropped(
    theirs: &Arc<CudaStream>,
    stream: &Stream,
) -> Result<()> {
    let (mut to, wanted) = (Slice::new(theirs.alloc_zeros::<u32>(1024)?)?, stream.upload(&[1u8])?);
    let without = pool_bytes(theirs)?;
    let from = Slice::new(theirs.clone_htod(&[5u32; 1024])?)?;
    let with = pool_bytes(theirs)?;
    assert!(with > without);

    let graph = stream.capture(|s| {
        s.if_then("copy", &wanted, |_| theirs.memcpy_dtod(&from, &mut to).map_err(Error::other))
    })?;
    drop(from);
    assert_eq!(pool_bytes(theirs)?, with);
    graph.launch(stream)?.wait()?;
    assert_eq!(stream.read(&to)?, [5; 1024]);
    drop(graph);
    assert_eq!(pool_bytes(theirs)?, without);
    Ok(())
}

fn graph_keeps_the_arguments_of_a_cudarc_launch(
    theirs: &Arc<CudaStream>,
    stream: &Stream,
) -> Result<()> {
    let ptx = Ptx::from_src(include_str!("../examples/support/jacobi.ptx"));
    let relax = theirs.context().load_module(ptx)?.load_function("relax")?;
    let scalar = |value: f32| anyhow::Ok(Slice::new(theirs.clone_htod(&[value])?)?);
    let (mut x, residual, b) = (scalar(0.0)?, scalar(0.0)?, scalar(6.0)?);
    let (previous, n) = (x.clone(), 1u32);

    let graph = stream.capture(|s| {
        s.do_while("solve", residual.greater(0.0), Loop::capped(9), |s| {
            s.fill(&residual, 0.0)?;
            let mut launch = theirs.launch_builder(&relax);
            launch.arg(&mut x).arg(&residual).arg(&previous).arg(&b).arg(&n);
            // SAFETY: these are the kernel's parameters. Its one thread reads before it writes.
            unsafe { launch.launch(LaunchConfig::for_num_elems(n)) }.map(drop).map_err(Error::other)
        })?;
        Ok(())
    })?;
    let with = pool_bytes(theirs)?;
    drop(b);
    assert_eq!(pool_bytes(theirs)?, with);
    assert_eq!(graph.launch(stream)?.wait()?.loops[0].iterations, 2);
    assert_eq!(stream.read(&x)?, [2.0]);
    Ok(())
}

fn default_stream_launches_but_does_not_record(
    theirs: &Arc<CudaStream>,
    stream: &Stream,
) -> Result<()> {
    let default = Stream::from_cudarc(&theirs.context().default_stream())?;
    let x = Slice::new(theirs.alloc_zeros::<u32>(1)?)?;
    let error = default.capture(|s| s.fill(&x, 1)).expect_err("it cannot be recorded");
    assert!(error.to_string().contains("default stream"), "{error}");
    stream.capture(|s| s.fill(&x, 2))?.launch(&default)?.wait()?;
    assert_eq!(default.read(&x)?, [2]);
    Ok(())
}

fn work_on_another_stream_fails_the_capture(
    theirs: &Arc<CudaStream>,
    stream: &Stream,
) -> Result<()> {
    let other = theirs.context().new_stream()?;
    let mut x = Slice::new(theirs.alloc_zeros::<u32>(1)?)?;
    let recorded = stream.capture(|_| other.memset_zeros(&mut x).map_err(Error::other));
    let error = recorded.expect_err("the fill would be missing from the graph");
    assert!(error.to_string().contains("no part of the capture"), "{error}");
    Ok(other.synchronize()?)
}
