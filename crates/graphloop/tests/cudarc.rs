//! cudarc's streams and slices in graphs, with its event tracking left on. They need an NVIDIA GPU,
//! and with `GRAPHLOOP_REQUIRE_GPU=1` a missing one is a failure.

use std::process::ExitCode;
use std::ptr::null_mut;
use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::sys::{self, CUmemPool_attribute};
use cudarc::driver::{CudaContext, CudaStream, LaunchConfig, PushKernelArg};
use graphloop::cudarc::Slice;
use graphloop::{Backend, Device, Error, Grid, GuardArg, Loop, Lowering, Options, Source, Stream};
use libtest_mimic::{Arguments, Completion, Trial};

const KERNELS: &str = include_str!("support/kernels.ptx");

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
        cooperative_launch_runs_in_a_body
        cubin_loads_and_is_guardable_by_the_macro_alone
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
    let (mut pool, mut bytes) = (null_mut(), 0u64);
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
    let ptx = cudarc::nvrtc::compile_ptx(include_str!("../examples/support/jacobi.cu"))?;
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

fn cooperative_launch_runs_in_a_body(theirs: &Arc<CudaStream>, stream: &Stream) -> Result<()> {
    let add = theirs
        .context()
        .load_module(cudarc::nvrtc::Ptx::from_src(KERNELS))?
        .load_function("add")?;
    let (left, by) = (Slice::new(theirs.alloc_zeros::<i32>(1)?)?, -1i32);
    let config = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
    let graph = stream.capture(|s| {
        s.fill(&left, 5)?;
        s.while_loop("", left.greater(0), Loop::capped(9), |_| {
            let mut launch = theirs.launch_builder(&add);
            launch.arg(&left).arg(&by);
            // SAFETY: these are the kernel's parameters.
            unsafe { launch.launch_cooperative(config) }.map(drop).map_err(Error::other)
        })?;
        Ok(())
    })?;
    // All through tuning, which must try no plan that such a kernel cannot have.
    for _ in 0..128 {
        assert_eq!(graph.launch(stream)?.wait()?.loops[0].iterations, 5, "{}", graph.explain());
        graphloop::internal::testing::await_rivals(&graph);
    }
    assert_eq!((stream.read(&left)?, graph.is_tuning()), (vec![0], false));
    Ok(())
}

/// The test kernels, compiled for this GPU by the driver's linker.
fn cubin() -> Result<Vec<u8>> {
    let (mut ptx, kind) =
        ([KERNELS.as_bytes(), &[0]].concat(), sys::CUjitInputType::CU_JIT_INPUT_PTX);
    let (mut linker, mut cubin, mut size) = (null_mut(), null_mut(), 0);
    // SAFETY: the text ends in NUL, and the result is copied before its linker is destroyed.
    unsafe {
        sys::cuLinkCreate_v2(0, null_mut(), null_mut(), &mut linker).result()?;
        let (text, name) = (ptx.as_mut_ptr().cast(), c"kernels".as_ptr());
        sys::cuLinkAddData_v2(linker, kind, text, ptx.len(), name, 0, null_mut(), null_mut())
            .result()?;
        sys::cuLinkComplete(linker, &mut cubin, &mut size).result()?;
        let bytes = std::slice::from_raw_parts(cubin.cast::<u8>(), size).to_vec();
        sys::cuLinkDestroy(linker).result()?;
        Ok(bytes)
    }
}

fn cubin_loads_and_is_guardable_by_the_macro_alone(
    _: &Arc<CudaStream>,
    stream: &Stream,
) -> Result<()> {
    let module = stream.device().load(&Source::new().binary(&cubin()?))?;
    let (plain, marked) = (module.kernel("add")?, module.kernel("add_marked")?);
    let (left, guarded) = (stream.upload(&[5])?, Options::new().lowering(Lowering::Guarded));
    let record = |kernel, args: &[&dyn graphloop::Arg]| {
        // SAFETY: each caller passes its kernel's parameters.
        let body = |s: &Stream| unsafe { s.launch(kernel, Grid::new(1, 1), args) };
        stream.capture_with(&guarded, |s| s.while_loop("", &left, Loop::capped(9), body).map(drop))
    };
    let error = record(&plain, &[&left, &-1i32]).expect_err("it has no twin");
    assert!(error.to_string().contains("not loaded from PTX"), "{error}");
    let report = record(&marked, &[&left, &-1i32, &GuardArg])?.launch(stream)?.wait()?;
    assert_eq!((report.loops[0].iterations, stream.read(&left)?), (5, vec![0]));
    Ok(())
}
