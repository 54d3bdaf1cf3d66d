//! Every way to end an unbounded loop, under every lowering. The soak measures how long it takes.

use std::time::Duration;

use graphloop::{Buffer, Cancel, Graph, LaunchOptions, Loop, Lowering, Report, Stop, Stream};

use crate::support::{Outcome, Rig, need, tests};

tests! {
    EachLowering:
        a_cancel_from_another_thread_ends_the_loop_and_the_rest_runs
        a_timeout_ends_the_loop_although_nobody_waits
        a_request_made_before_the_launch_ends_it
        a_run_cancels_its_own_launch_alone
        a_cancel_ends_nested_loops
        a_late_cancel_or_timeout_harms_nothing;
}

const SOON: Duration = Duration::from_millis(5);

/// A graph whose loop runs while `flag` is set, and that then adds to `after`.
pub struct Endless {
    pub graph: Graph,
    pub flag: Buffer<i32>,
    pub passes: Buffer<i32>,
    pub after: Buffer<i32>,
}

impl Endless {
    pub fn new(rig: &Rig) -> Outcome<Self> {
        let s = &rig.stream;
        let (flag, passes, after) = (s.upload(&[1])?, s.zeros(1)?, s.zeros(1)?);
        let graph = rig.capture(|s| {
            s.while_loop("", &flag, Loop::unbounded(), |s| rig.kernels.add(s, &passes, 1))?;
            rig.kernels.add(s, &after, 1)
        })?;
        Ok(Self { graph, flag, passes, after })
    }

    /// Skips a test that needs the launch to return while the loop runs.
    pub fn need_device_loop(graph: &Graph) -> Outcome {
        let on_device = graph.explain().entries[0].lowering != Lowering::Host;
        need(on_device, "under host, a launch returns only when its loops have ended")
    }

    /// Asserts that one launch was cancelled between two passes, and that the graph still works.
    fn assert_cancelled(&self, rig: &Rig, report: &Report) -> Outcome {
        assert_eq!(report.loops[0].stop, Stop::Cancelled);
        assert!(!report.converged());
        assert_eq!(rig.stream.read(&self.passes)?[0] as u64, report.loops[0].iterations);
        assert_eq!(rig.stream.read(&self.after)?, [1]);

        rig.stream.write(&self.flag, &[0])?;
        assert!(rig.run(&self.graph)?.converged());
        assert_eq!(rig.stream.read(&self.after)?, [2]);
        Ok(())
    }
}

fn a_cancel_from_another_thread_ends_the_loop_and_the_rest_runs(rig: &Rig) -> Outcome {
    let (endless, cancel) = (Endless::new(rig)?, Cancel::new());
    let report = std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(SOON);
            cancel.cancel();
        });
        endless.graph.launch_with(&rig.stream, &LaunchOptions::new().cancel(&cancel))?.wait()
    })?;
    endless.assert_cancelled(rig, &report)
}

fn a_timeout_ends_the_loop_although_nobody_waits(rig: &Rig) -> Outcome {
    let endless = Endless::new(rig)?;
    let run = endless.graph.launch_with(&rig.stream, &LaunchOptions::new().timeout(SOON))?;
    rig.stream.synchronize()?;
    endless.assert_cancelled(rig, &run.wait()?)
}

fn a_request_made_before_the_launch_ends_it(rig: &Rig) -> Outcome {
    let cancel = Cancel::new();
    cancel.cancel();
    for options in
        [LaunchOptions::new().cancel(&cancel), LaunchOptions::new().timeout(Duration::ZERO)]
    {
        let endless = Endless::new(rig)?;
        endless
            .assert_cancelled(rig, &endless.graph.launch_with(&rig.stream, &options)?.wait()?)?;
    }
    Ok(())
}

fn a_run_cancels_its_own_launch_alone(rig: &Rig) -> Outcome {
    let endless = Endless::new(rig)?;
    Endless::need_device_loop(&endless.graph)?;
    let (first, second) = (endless.graph.launch(&rig.stream)?, endless.graph.launch(&rig.stream)?);
    first.cancel();
    let (report, second_ended) = (first.wait(), second.finishes_within(SOON));
    second.cancel();
    assert!(!second_ended?);
    assert_eq!(
        (report?.loops[0].stop, second.wait()?.loops[0].stop),
        (Stop::Cancelled, Stop::Cancelled)
    );
    Ok(())
}

fn a_cancel_ends_nested_loops(rig: &Rig) -> Outcome {
    let (flag, x) = (rig.stream.upload(&[1])?, rig.stream.zeros(1)?);
    let forever = |s: &Stream, body: &dyn Fn(&Stream) -> graphloop::Result<()>| {
        s.do_while("", &flag, Loop::unbounded(), body).map(drop)
    };
    let inner = |s: &Stream| forever(s, &|s| rig.kernels.add(s, &x, 1));
    let graph = rig.capture(|s| forever(s, &|s| s.if_then("", &flag, inner)))?;
    let report = graph.launch_with(&rig.stream, &LaunchOptions::new().timeout(SOON))?.wait()?;
    assert!(report.loops.iter().all(|each| each.stop == Stop::Cancelled), "{report}");
    assert_eq!(rig.stream.read(&x)?[0] as u64, report.loops[1].iterations);
    Ok(())
}

fn a_late_cancel_or_timeout_harms_nothing(rig: &Rig) -> Outcome {
    let (x, cancel) = (rig.stream.zeros(1)?, Cancel::new());
    let graph = rig.capture(|s| s.fill(&x, 0).and(crate::expect::count(rig, s, &x, 3)))?;
    let options = LaunchOptions::new().cancel(&cancel).timeout(Duration::MAX);
    let finished = graph.launch_with(&rig.stream, &options)?;
    assert!(finished.wait()?.converged());
    // Enough launches for one of them to have the finished one's place in the ring.
    for _ in 0..260 {
        let run = graph.launch(&rig.stream)?;
        finished.cancel();
        assert!(run.wait()?.converged());
    }
    assert!(finished.wait()?.converged());
    graph.launch_with(&rig.stream, &options.timeout(SOON))?.wait()?;
    drop((finished, graph));
    cancel.cancel();
    std::thread::sleep(2 * SOON);
    Ok(())
}
