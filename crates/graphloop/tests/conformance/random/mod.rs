//! Random nested programs against the direct run: the same bits, and the same counts.
//!
//! `GRAPHLOOP_TEST_CASES` sets the number of programs, and `GRAPHLOOP_TEST_SEED` picks others.

mod perform;
mod program;

use std::cell::Cell;

use graphloop::{Error, ErrorKind, Graph, Lowering, Report, Stream, Update};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use self::perform::{Counts, Memory, Performer, counts_of};
use self::program::{Construct, Program, program};
use crate::support::kernels::hash;
use crate::support::{Outcome, Problem, Rig, tests};

tests! {
    EachLowering: programs_match_the_direct_run;
    EachTarget: programs_match_the_direct_run_all_through_tuning;
}

/// Tuning learns for 4 launches, and races 9 plans at most for 6 each.
pub const MOST_TUNING_LAUNCHES: usize = 64;

type Checked<T = ()> = Result<T, TestCaseError>;

/// Some launches with no wait between them, and what happens before.
#[derive(Clone, Debug)]
struct Round {
    update: Option<Change>,
    new_data: Option<u32>,
    /// For each launch, whether it goes to another stream than the one that recorded.
    elsewhere: Vec<bool>,
}

#[derive(Clone, Debug)]
enum Change {
    Arguments,
    Shape(Program),
}

fn round() -> impl Strategy<Value = Round> {
    let change = prop_oneof![2 => Just(Change::Arguments), 1 => program().prop_map(Change::Shape)];
    (option::weighted(0.6, change), option::of(0..1000u32), vec(any::<bool>(), 1..4))
        .prop_map(|(update, new_data, elsewhere)| Round { update, new_data, elsewhere })
}

fn programs_match_the_direct_run(rig: &Rig) -> Outcome {
    let (bench, ran) = (Bench::new(rig)?, Cell::new(0));
    let cases = (program(), proptest::bool::weighted(0.2), vec(round(), 0..3));
    let count = check(rig, 24, cases, |(program, profiling, rounds)| {
        let Some(mut session) = Session::start(&bench, program, profiling)? else { return Ok(()) };
        let report = session.launch(&[false])?;
        ran.set(ran.get() + u32::from(session.used_its_lowering(&report)));
        rounds.into_iter().try_for_each(|round| session.play(round))
    })?;
    // Without conditional nodes most random programs cannot be guarded, and are refused.
    let one_in = if rig.device.features().conditional_nodes { 4 } else { 6 };
    assert!(
        one_in * ran.get() >= count,
        "{} ran in only {ran:?} of {count} programs",
        rig.lowering
    );
    Ok(())
}

fn programs_match_the_direct_run_all_through_tuning(rig: &Rig) -> Outcome {
    let bench = Bench::new(rig)?;
    let tuned = check(rig, 3, (program(), round()), |(program, afterwards)| {
        let Some(mut session) = Session::start(&bench, program, false)? else { return Ok(()) };
        for _ in 0..MOST_TUNING_LAUNCHES / 2 {
            if session.graph.is_tuning() {
                session.launch(&[false, true])?;
            }
        }
        prop_assert!(!session.graph.is_tuning(), "tuning did not settle");
        session.launch(&[false])?;
        session.play(afterwards)
    });
    tuned.map(drop)
}

/// Runs a property, and returns on how many cases. `share` of them is the default.
pub fn check<S: Strategy>(
    rig: &Rig,
    share: u32,
    cases: S,
    property: impl Fn(S::Value) -> Checked,
) -> Outcome<u32> {
    let setting = |name| std::env::var(name).ok().and_then(|text| text.parse::<u32>().ok());
    let count = setting("GRAPHLOOP_TEST_CASES").map_or(share, |cases| (cases * share).div_ceil(24));
    // Each target and lowering gets programs of its own, and always the same ones.
    let name = format!("{} {:?} {}", rig.device.backend(), rig.device.features(), rig.lowering);
    let seed = name.bytes().map(u32::from).fold(setting("GRAPHLOOP_TEST_SEED").unwrap_or(0), hash);
    let mut runner = TestRunner::new(Config {
        cases: count,
        rng_seed: RngSeed::Fixed(seed.into()),
        failure_persistence: None,
        max_shrink_iters: 100_000,
        max_shrink_time: if rig.is_cpu() { 20_000 } else { 1_000 },
        ..Config::default()
    });
    runner.run(&cases, property).map_err(|error| Problem::Failed(error.to_string()))?;
    Ok(count)
}

/// What all cases share.
struct Bench<'a> {
    rig: &'a Rig,
    fork: Stream,
    other: Stream,
    direct: Memory,
    replayed: Memory,
}

impl<'a> Bench<'a> {
    fn new(rig: &'a Rig) -> graphloop::Result<Self> {
        let (fork, other) = (rig.device.stream()?, rig.device.stream()?);
        let (direct, replayed) = (Memory::new(&rig.stream)?, Memory::new(&rig.stream)?);
        Ok(Self { rig, fork, other, direct, replayed })
    }

    fn seed(&self, seed: u32) -> graphloop::Result<()> {
        self.direct.seed(&self.rig.stream, seed)?;
        self.replayed.seed(&self.rig.stream, seed)
    }

    /// Records a program through `how`. `None` means that the lowering was rightly refused.
    fn record<T>(
        &self,
        program: &Program,
        variant: u32,
        how: impl FnOnce(&Performer<'_>) -> graphloop::Result<T>,
    ) -> Checked<Option<T>> {
        let performer = Performer::new((self.rig, &self.fork), &self.replayed, program, variant);
        performer.prepare(&program.steps, None)?;
        match how(&performer) {
            Err(error) if self.is_true_refusal(&error, program, &performer) => Ok(None),
            result => Ok(Some(result?)),
        }
    }

    fn is_true_refusal(&self, error: &Error, program: &Program, recorded: &Performer<'_>) -> bool {
        let says = |text| error.to_string().contains(text);
        let too_long = |outer: &Construct| {
            let caps = outer.inner().chain([outer]).filter_map(Construct::repeat);
            let caps = caps.map(|repeat| program.cap(repeat).unwrap_or(u64::MAX));
            caps.fold(1, u64::saturating_mul) > 100
        };
        let no_nodes = !self.rig.device.features().conditional_nodes;
        (self.rig.lowering, error.kind()) == (Lowering::Guarded, ErrorKind::Unsupported)
            && (says("is not guardable") && recorded.has_opaque_body()
                || says("too large") && no_nodes && program.constructs().into_iter().any(too_long))
    }
}

/// One graph, and the program that it should be running.
struct Session<'a> {
    bench: &'a Bench<'a>,
    graph: Graph,
    program: Program,
    variant: u32,
    profiling: bool,
}

impl<'a> Session<'a> {
    fn start(bench: &'a Bench<'a>, program: Program, profiling: bool) -> Checked<Option<Self>> {
        let Rig { stream, .. } = bench.rig;
        // A failed case may have left work behind, and the two memories unequal.
        bench.other.synchronize()?;
        stream.copy(&bench.replayed.0, &bench.direct.0)?;
        bench.seed(0)?;
        let options = bench.rig.options().profiling(profiling);
        let graph =
            bench.record(&program, 0, |p| stream.capture_with(&options, |s| p.perform(s)))?;
        Ok(graph.map(|graph| Self { bench, graph, program, variant: 0, profiling }))
    }

    fn play(&mut self, round: Round) -> Checked {
        if let Some(seed) = round.new_data {
            self.bench.seed(seed)?;
        }
        if let Some(change) = round.update {
            self.update(change)?;
        }
        self.launch(&round.elsewhere).map(drop)
    }

    fn update(&mut self, change: Change) -> Checked {
        let Rig { device, stream, .. } = self.bench.rig;
        let (program, same_shape) = match change {
            Change::Arguments => (self.program.clone(), true),
            Change::Shape(program) => (program, false),
        };
        let variant = self.variant + 1;
        let update = |p: &Performer<'_>| self.graph.update(stream, |s| p.perform(s));
        // After a refusal, the old program must still run.
        if let Some(update) = self.bench.record(&program, variant, update)? {
            if same_shape && device.features().update_in_place {
                prop_assert_eq!(update, Update::InPlace, "\n{}", self.graph.explain());
            }
            (self.program, self.variant) = (program, variant);
        }
        Ok(())
    }

    /// Launches, runs the program directly as often, compares, and returns the last report.
    fn launch(&mut self, elsewhere: &[bool]) -> Checked<Report> {
        let Bench { rig, fork, other, direct, replayed } = self.bench;
        self.check_plan()?;
        let (mut last, mut runs) = (&rig.stream, Vec::new());
        for &elsewhere in elsewhere {
            let stream = if elsewhere { other } else { &rig.stream };
            stream.wait_for(last)?;
            runs.push(self.graph.launch(stream)?);
            graphloop::internal::testing::await_rivals(&self.graph);
            last = stream;
        }
        // Read before any wait for a run: the stream's order alone must be enough.
        let got = last.read(&replayed.0)?;
        let (plan, mut report) = (self.graph.explain(), Report::default());
        for run in runs {
            let expected: Counts =
                Performer::new((rig, fork), direct, &self.program, self.variant).run()?;
            report = run.wait()?;
            prop_assert_eq!(counts_of(&report), expected, "\n{}", plan);
        }
        let expected = rig.stream.read(&direct.0)?;
        let wrong = got.iter().zip(&expected).position(|(got, expected)| got != expected);
        prop_assert_eq!(wrong, None, "this word differs\n{}", plan);
        let times = report.loops.iter().map(|of| of.time);
        let mut times = times.chain(report.branches.iter().map(|of| of.time));
        prop_assert!(times.all(|time| time.is_some() == self.profiling));
        Ok(report)
    }

    /// A lowering that was asked for is never swapped for another, except in outer loops.
    fn check_plan(&self) -> Checked {
        let (plan, constructs) = (self.graph.explain(), self.program.constructs());
        let Rig { device, lowering, .. } = self.bench.rig;
        prop_assert_eq!(plan.entries.len(), constructs.len());
        for (entry, construct) in plan.entries.iter().zip(constructs) {
            let stays_native = construct.is_outer_loop() && device.features().conditional_nodes;
            let expected = match lowering {
                Lowering::Auto => entry.lowering,
                Lowering::Guarded | Lowering::Switched if stays_native => Lowering::Native,
                _ => *lowering,
            };
            prop_assert_eq!((&entry.label, entry.lowering), (&construct.id.to_string(), expected));
        }
        Ok(())
    }

    /// Whether a loop with the lowering under test went round more than once.
    fn used_its_lowering(&self, report: &Report) -> bool {
        let (entries, wanted) = (self.graph.explain().entries, self.bench.rig.lowering);
        let mut busy = report.loops.iter().filter(|of| of.iterations > of.entries);
        busy.any(|of| {
            let entry = entries.iter().find(|entry| entry.label == of.label);
            entry.is_some_and(|entry| entry.lowering == wanted || wanted == Lowering::Auto)
        })
    }
}
