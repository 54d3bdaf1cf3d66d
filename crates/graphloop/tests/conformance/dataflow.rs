//! The freed order as users meet it: in tuning, options, updates, `explain` and the diagram.
//! `footprints` has the random programs.

use std::sync::Arc;
use std::time::Duration;

use graphloop::testing::Fault;
use graphloop::{Buffer, Graph, Loop, Lowering, Options, Result, Stream, Update, internal};
use graphloop_driver::{CaptureMode, HostKernel, RawStream};

use crate::random::MOST_TUNING_LAUNCHES;
use crate::scene::driver;
use crate::support::{Decide, Foreign, Outcome, Rig, need, tests};

tests! {
    EachLowering: work_overtakes_a_loop_that_it_cannot_meet;
    AnyOrderLowerings: inserted_graph_brings_its_plan_into_the_capture_of_other_code;
    CpuProfiles: nodes_that_keep_their_order_are_counted_by_reason_and_kernel;
    EachTarget:
        graph_as_recorded_races_against_a_loops_first_plan
        plain_graph_is_tuned_and_says_what_keeps_its_order
        dataflow_can_be_turned_off
        graph_that_is_recorded_for_each_launch_is_never_looked_into
        tuned_plain_graph_goes_back_when_it_is_updated_often_or_otherwise
        update_that_changes_the_overlaps_is_planned_anew
        diagram_shows_the_width
        long_run_of_independent_nodes_stays_shallow;
}

/// Vectors in allocations of their own.
struct Lanes {
    rig: Rig,
    lanes: Vec<Buffer<u32>>,
    n: Buffer<i32>,
}

impl Lanes {
    fn new(rig: &Rig) -> Outcome<Self> {
        need(rig.device.backend() != graphloop::Backend::Hip, "HIP kernels have no PTX")?;
        let lanes = (0..5).map(|_| rig.stream.zeros(70)).collect::<Result<_>>()?;
        Ok(Self { rig: rig.clone(), lanes, n: rig.stream.zeros(1)? })
    }

    fn mix(&self, s: &Stream, to: usize, from: usize) -> Result<()> {
        let salt = (7 * to + from) as u32;
        self.rig.kernels.mix(s, [&self.lanes[to], &self.lanes[from]], salt, Decide::Nothing)
    }

    /// Three kernels that read lane 0, and one that reads what the first of them wrote.
    fn fan(&self, s: &Stream) -> Result<()> {
        (1..=3).try_for_each(|lane| self.mix(s, lane, 0))?;
        self.mix(s, 4, 1)
    }

    fn chain(&self, s: &Stream) -> Result<()> {
        (1..=4).try_for_each(|lane| self.mix(s, lane, lane - 1))
    }

    /// The bits after `work`, from a fixed start.
    fn after(&self, work: impl FnOnce(&Stream) -> Result<()>) -> Result<Vec<Vec<u32>>> {
        let s = &self.rig.stream;
        (0..).zip(&self.lanes).try_for_each(|(value, lane)| s.fill(lane, value))?;
        s.fill(&self.n, 5)?;
        work(s)?;
        self.lanes.iter().map(|lane| s.read(lane)).collect()
    }

    #[track_caller]
    fn check(&self, graph: &Graph, program: impl Fn(&Stream) -> Result<()>) -> Outcome {
        let replayed = self.after(|_| self.rig.run(graph).map(drop))?;
        assert_eq!(replayed, self.after(program)?, "\n{}", graph.schedule());
        Ok(())
    }

    fn settle(&self, graph: &Graph, program: impl Fn(&Stream) -> Result<()>) -> Outcome<String> {
        (0..MOST_TUNING_LAUNCHES).try_for_each(|_| self.check(graph, &program))?;
        assert!(!graph.is_tuning());
        Ok(graph.explain().to_string())
    }

    fn freed(&self) -> Options {
        internal::testing::with_freed_order(self.rig.options())
    }
}

fn work_overtakes_a_loop_that_it_cannot_meet(rig: &Rig) -> Outcome {
    let it = Lanes::new(rig)?;
    let program = |s: &Stream| {
        it.mix(s, 1, 0)?;
        s.while_loop("", it.n.greater(0), Loop::capped(6), |s| {
            it.mix(s, 2, 1)?;
            it.rig.kernels.add(s, &it.n, -1)
        })?;
        it.mix(s, 3, 0)?;
        it.mix(s, 4, 2)
    };
    let graph = rig.capture_with(&it.freed(), program)?;
    let needs_host = graph.explain().entries[0].lowering == graphloop::Lowering::Host;
    let order = graph.explain().order.unwrap_or_default();
    assert!(
        order.starts_with("order: 5 nodes, 5 deep as recorded")
            && order.contains("3 deep and 2 wide"),
        "{order}"
    );
    let schedule = graph.schedule();
    let overtaker = schedule.lines().rev().nth(1).unwrap_or_default();
    assert_eq!(overtaker.contains("after"), needs_host, "{schedule}");
    (0..4).try_for_each(|_| it.check(&graph, program))
}

fn plain_graph_is_tuned_and_says_what_keeps_its_order(rig: &Rig) -> Outcome {
    let it = Lanes::new(rig)?;
    let program = |s: &Stream| it.fan(s).and(rig.kernels.linger(s, Duration::ZERO));
    let graph = rig.capture(program)?;
    assert_eq!(graph.explain().to_string(), "no loops or branches");
    let plan = it.settle(&graph, program)?;
    for words in [
        "order: 5 nodes, 5 deep as recorded; 3 deep and 3 wide when freed",
        "  1 node keeps its order, since it ",
        "\n    1 x kernel linger\n",
        "the graph as recorded",
    ] {
        assert!(plan.contains(words) && !plan.contains("no other plan"), "{plan}");
    }
    // Whichever plan won takes new arguments.
    let turned = |s: &Stream| {
        [2, 3, 1].into_iter().try_for_each(|lane| it.mix(s, lane, 0))?;
        it.mix(s, 4, 2).and(rig.kernels.linger(s, Duration::ZERO))
    };
    let update = graph.update(&rig.stream, turned)?;
    assert_eq!(update == Update::InPlace, rig.device.features().update_in_place, "{update}");
    it.check(&graph, turned)
}

fn nodes_that_keep_their_order_are_counted_by_reason_and_kernel(rig: &Rig) -> Outcome {
    let it = Lanes::new(rig)?;
    let closed = |name| Foreign::load(rig, HostKernel::new(name, Arc::new(|_| Ok(()))));
    let (few, many) = (closed("few")?, closed("many")?);
    let graph = rig.capture_with(&it.freed(), |s| {
        rig.kernels.linger(s, Duration::ZERO)?;
        (0..7).try_for_each(|_| few.launch(s))?;
        (0..9).try_for_each(|_| many.launch(s))?;
        it.fan(s)
    })?;
    let order = graph.explain().order.unwrap_or_default();
    let expected = [
        "  16 nodes keep their order, since each has no PTX at hand, and no declared footprint",
        "    9 x kernel many",
        "    7 x kernel few",
    ];
    assert_eq!(Vec::from_iter(order.lines().skip(1).take(3)), expected);
    assert_eq!(order.lines().nth(5), Some("    1 x kernel linger"));
    Ok(())
}

fn graph_as_recorded_races_against_a_loops_first_plan(rig: &Rig) -> Outcome {
    need(rig.device.features().conditional_nodes, "a loop as recorded is a WHILE node")?;
    let it = Lanes::new(rig)?;
    let program = |s: &Stream| {
        let body = |s: &Stream| it.fan(s).and(rig.kernels.add(s, &it.n, -1));
        s.while_loop("", it.n.greater(0), Loop::capped(6), body).map(drop)
    };
    let graph = rig.capture(program)?;
    assert_eq!(graph.explain().entries[0].lowering, Lowering::Guarded);
    let plan = it.settle(&graph, program)?;
    // Which plan wins is up to the clock.
    let has_won = plan.contains("the graph as recorded is the fastest");
    assert!(has_won || plan.contains("times as fast as the graph as recorded"), "{plan}");
    let schedule = graph.schedule();
    let is_changed = schedule.contains("twin") || schedule.matches("kernel add").count() > 1;
    assert!(!(has_won && is_changed), "{schedule}");
    Ok(())
}

fn inserted_graph_brings_its_plan_into_the_capture_of_other_code(rig: &Rig) -> Outcome {
    need(rig.device.features().conditional_nodes, "the loop has to stay on the device")?;
    let (it, driver, stream) = (Lanes::new(rig)?, driver(rig), &rig.stream);
    let (side, raw) = (rig.device.stream()?, RawStream(stream.as_raw() as usize));
    let with_loop = |s: &Stream| {
        it.fan(s)?;
        let body = |s: &Stream| it.mix(s, 2, 1).and(rig.kernels.add(s, &it.n, -1));
        s.while_loop("", it.n.greater(0), Loop::capped(6), body).map(drop)
    };
    let fan = |s: &Stream| it.fan(s);
    // Whether the outer graph is wide, having checked that it does what the direct run does.
    let is_wide = |program: &dyn Fn(&Stream) -> Result<()>, options: &Options, may_upload| {
        let graph = rig.capture_with(options, program)?;
        let around = |middle: &dyn Fn() -> Result<()>| {
            it.mix(stream, 0, 4).and_then(|()| middle()).and_then(|()| it.mix(stream, 0, 3))
        };
        driver.capture_begin(raw, CaptureMode::ThreadLocal)?;
        let insert = |s: &Stream| s.insert(&graph);
        let recorded =
            around(&|| internal::embed(stream, Some(&side), may_upload, &Options::new(), insert));
        let theirs = recorded.and(driver.capture_end(raw).map_err(Into::into))?;
        let (exec, edges) = (driver.instantiate(theirs)?, driver.graph_topology(theirs)?.edges);
        driver.graph_destroy(theirs)?;
        drop(graph);
        for _ in 0..4 {
            let replayed = it.after(|_| Ok(driver.exec_launch(exec, raw)?))?;
            assert_eq!(replayed, it.after(|s| around(&|| program(s)))?);
        }
        driver.exec_destroy(exec)?;
        Outcome::Ok(edges.iter().any(|a| edges.iter().any(|b| a.from == b.from && a.to != b.to)))
    };
    let (freed, tunes) = (it.freed().tuning(false), rig.lowering == Lowering::Auto);
    for program in [&with_loop as &dyn Fn(&Stream) -> Result<()>, &fan] {
        assert!(is_wide(program, &freed, false)?);
        assert!(!is_wide(program, &freed, true)?, "an upload could lose the context");
        assert!(!is_wide(program, &rig.options().dataflow(false), false)?);
    }
    // Before tuning has had its say.
    let two_chains = |s: &Stream| (0..8).try_for_each(|_| it.mix(s, 1, 0).and(it.mix(s, 2, 0)));
    assert_eq!(is_wide(&two_chains, &rig.options(), false)?, tunes);
    is_wide(&with_loop, &rig.options(), false)?;
    let words = stream.zeros::<u32>(40)?;
    let tiny = |s: &Stream| (0..40).try_for_each(|at| s.fill(&words.slice(at..=at)?, 1));
    assert!(!is_wide(&tiny, &rig.options(), false)?, "the host would take longer over so many");
    Ok(())
}

fn dataflow_can_be_turned_off(rig: &Rig) -> Outcome {
    let it = Lanes::new(rig)?;
    let graph = rig.capture_with(&rig.options().dataflow(false), |s| it.fan(s))?;
    it.settle(&graph, |s| it.fan(s))?;
    assert_eq!(graph.explain().order, None);
    assert!(graph.diagram().text().starts_with("segment of 4 nodes\n"), "{}", graph.diagram());
    Ok(())
}

fn graph_that_is_recorded_for_each_launch_is_never_looked_into(rig: &Rig) -> Outcome {
    let (rig, faults) = rig.instrumented()?;
    let it = Lanes::new(&rig)?;
    let graph = rig.capture(|s| it.fan(s))?;
    faults.fail(Fault::named("cuGraphGetNodes", Fault::UNKNOWN))?;
    for _ in 0..12 {
        graph.update(&rig.stream, |s| it.fan(s))?;
        it.check(&graph, |s| it.fan(s))?;
    }
    assert_eq!((faults.injected(), graph.is_tuning()), (None, false));
    assert!(
        graph.diagram().text().contains("cannot be looked into"),
        "the fault must be able to strike"
    );
    Ok(())
}

fn tuned_plain_graph_goes_back_when_it_is_updated_often_or_otherwise(rig: &Rig) -> Outcome {
    need(rig.device.features().update_in_place, "the driver's update cannot be trusted")?;
    let it = Lanes::new(rig)?;
    let (fan, chain) = (|s: &Stream| it.fan(s), |s: &Stream| it.chain(s));
    let same: &dyn Fn(&Stream) -> Result<()> = &fan;
    for updates in [[same, same], [&chain, same]] {
        // Which plan wins is up to the clock, and all of this holds for each.
        let graph = rig.capture(fan)?;
        it.settle(&graph, fan)?;
        for program in updates {
            assert_eq!(graph.update(&rig.stream, program)?, Update::InPlace);
            it.check(&graph, program)?;
        }
        assert_eq!(graph.schedule(), "1. a recorded graph, as it is\n");
        it.settle(&graph, fan)?;
    }
    Ok(())
}

fn update_that_changes_the_overlaps_is_planned_anew(rig: &Rig) -> Outcome {
    let it = Lanes::new(rig)?;
    let graph = rig.capture_with(&it.freed(), |s| it.fan(s))?;
    let chain = |s: &Stream| it.chain(s);
    assert_ne!(graph.update(&rig.stream, chain)?, Update::InPlace);
    assert!(graph.explain().to_string().contains("4 deep and 1 wide"), "{}", graph.explain());
    it.check(&graph, chain)
}

fn diagram_shows_the_width(rig: &Rig) -> Outcome {
    let it = Lanes::new(rig)?;
    let text = rig.capture_with(&it.freed(), |s| it.fan(s))?.diagram().text();
    let expected = "segment of 4 nodes, 2 deep and 3 wide\n  \
                    3 side by side: kernel mix | kernel mix | kernel mix\n  kernel mix";
    assert_eq!(text, expected);
    Ok(())
}

fn long_run_of_independent_nodes_stays_shallow(rig: &Rig) -> Outcome {
    const NODES: usize = 1200;
    let (it, words) = (Lanes::new(rig)?, rig.stream.zeros::<u32>(NODES)?);
    let program =
        |s: &Stream| (0..NODES).try_for_each(|at| s.fill(&words.slice(at..=at)?, at as u32));
    let graph = rig.capture_with(&it.freed(), program)?;
    assert!(
        graph.explain().to_string().contains("1200 deep as recorded; 5 deep"),
        "{}",
        graph.explain()
    );
    rig.run(&graph)?;
    assert_eq!(rig.stream.read(&words)?, Vec::from_iter(0..NODES as u32));
    Ok(())
}
