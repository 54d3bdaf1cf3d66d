//! Failures that last as long as the process, each in a child process of its own.

use graphloop::{Backend, Buffer, Device, ErrorKind, Loop, Stream};

use crate::expect::{in_a_child, need_distinct_target, refused};
use crate::support::{Outcome, Rig, need, tests};

tests! {
    EachLowering:
        a_kernel_fault_in_a_body_loses_the_context_and_says_so;
    CpuProfiles:
        a_missing_driver_is_an_error_and_auto_says_why_it_took_the_cpu
        a_panic_in_a_cpu_kernel_is_a_fault;
}

fn a_kernel_fault_in_a_body_loses_the_context_and_says_so(rig: &Rig) -> Outcome {
    need_distinct_target(rig)?;
    // Without conditional nodes, auto is host and guarded cannot have this loop.
    let is_distinct = rig.device.features().conditional_nodes || rig.lowering.name() == "host";
    need(is_distinct, "only host runs an unbounded loop on this target")?;
    in_a_child(&[], || {
        let (rig, faults) = rig.instrumented()?;
        let flag = rig.stream.upload(&[1])?;
        // SAFETY: none, on purpose. The device traps this address, and the process is spent.
        let nowhere = unsafe { Buffer::from_raw(&rig.device, 16, 1, ()) };
        let body = |s: &Stream| rig.kernels.add(s, &nowhere, 1);
        let graph = rig.capture(|s| s.while_loop("", &flag, Loop::unbounded(), body).map(drop))?;

        // Under host it is the launch that waits.
        let waited = graph.launch(&rig.stream).and_then(|run| run.wait());
        let later = [graph.launch(&rig.stream).map(drop), rig.stream.read(&flag).map(drop)];
        let first = refused(waited, ErrorKind::ContextLost).at("run.wait()");
        let first = first.says("the context is lost").says("compute-sanitizer");
        assert!(first.0.call().is_some() && first.0.code().is_some_and(|(code, _)| code >= 700));
        for result in later {
            refused(result, ErrorKind::ContextLost);
        }
        drop((graph, flag, nowhere, rig));
        Ok(faults.check_released(Default::default())?)
    })
}

fn a_panic_in_a_cpu_kernel_is_a_fault(rig: &Rig) -> Outcome {
    let source =
        graphloop::Source::new().host("bad", |_| std::panic::resume_unwind(Box::new("oops")));
    let bad = rig.device.load(&source)?.kernel("bad")?;
    // SAFETY: the kernel touches no memory.
    let graph = rig.capture(|s| unsafe { s.launch(&bad, graphloop::Grid::new(1, 1), &[]) })?;
    refused(rig.run(&graph), ErrorKind::ContextLost).says("bad").says("oops");
    drop((graph, bad));
    let release = rig.device.take_background_error();
    assert_eq!(release.map(|error| error.kind()), Some(ErrorKind::ContextLost));
    Ok(())
}

fn a_missing_driver_is_an_error_and_auto_says_why_it_took_the_cpu(_: &Rig) -> Outcome {
    const ABSENT: &str = "./no-such-driver.so";
    let variables = [("GRAPHLOOP_CUDA_LIBRARY", ABSENT), ("GRAPHLOOP_HIP_LIBRARY", ABSENT)];
    in_a_child(&variables, || {
        for backend in [Backend::Cuda, Backend::Hip] {
            refused(Device::open(backend, 0), ErrorKind::Unavailable)
                .at("Device::open(")
                .says(ABSENT)
                .says("Install the GPU's driver");
        }
        let device = Device::auto();
        assert_eq!(device.backend(), Backend::Cpu);
        assert!(device.why().is_some_and(|why| why.contains("no GPU") && why.contains(ABSENT)));
        Ok(())
    })
}
