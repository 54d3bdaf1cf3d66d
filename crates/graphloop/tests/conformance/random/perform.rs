//! Makes a random program's calls: directly, which gives the expected counts, or into a capture.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use graphloop::internal::{self, cast};
use graphloop::{Buffer, Condition, Graph, Loop, Pod, Report, Result, Stream};

use super::program::{Construct, Kind, LANES, Program, Progress, Repeat, Step, Work, Writer};
use crate::support::kernels::hash;
use crate::support::{Decide, Form, Rig};

const LANE_WORDS: usize = 200;
const CONSTRUCTS: usize = 512;
const CONDITIONS: usize = LANES * LANE_WORDS;
const COUNTERS: usize = CONDITIONS + CONSTRUCTS;
const WORDS: usize = COUNTERS + 2 * CONSTRUCTS;

/// All that a program reads and writes: its lanes, and each construct's condition and counter.
pub struct Memory(pub Buffer<u32>);

impl Memory {
    pub fn new(s: &Stream) -> Result<Self> {
        s.zeros(WORDS).map(Self)
    }

    pub fn seed(&self, s: &Stream, seed: u32) -> Result<()> {
        let word = |at| hash(seed, at as u32) % if at < CONDITIONS { u32::MAX } else { 3 };
        s.write(&self.0.slice(..COUNTERS)?, &(0..COUNTERS).map(word).collect::<Vec<_>>())
    }

    fn part<T: Pod>(&self, start: usize, words: usize) -> Result<Buffer<T>> {
        Ok(cast(&self.0.slice(start..start + words)?))
    }
}

/// By label: a loop's entries, passes and whether it met its cap; how often a branch took each arm.
pub type Counts = BTreeMap<String, Vec<u64>>;

pub fn counts_of(report: &Report) -> Counts {
    let loops = report.loops.iter().map(|of| {
        assert!(!of.nan && !of.cancelled, "{of:?}");
        (of.label.clone(), vec![of.entries, of.iterations, of.capped.into()])
    });
    loops.chain(report.branches.iter().map(|of| (of.label.clone(), of.taken.clone()))).collect()
}

pub struct Performer<'a> {
    rig: &'a Rig,
    side: &'a Stream,
    memory: &'a Memory,
    program: &'a Program,
    /// Changes values, addresses and grids, and nothing of the shape.
    variant: u32,
    /// The graphs to insert, by the address of their steps. A direct run has none.
    graphs: RefCell<BTreeMap<*const Vec<Step>, Graph>>,
    counts: RefCell<Counts>,
    opaque_in_body: Cell<bool>,
    depth: Cell<u32>,
}

/// The condition of the construct around a step.
type Around<'a> = Option<&'a Construct>;

impl<'a> Performer<'a> {
    pub fn new(
        (rig, side): (&'a Rig, &'a Stream),
        memory: &'a Memory,
        program: &'a Program,
        variant: u32,
    ) -> Self {
        let zeros = |construct: &Construct| match construct.kind {
            Kind::If => vec![0; 2],
            Kind::Switch { default } => vec![0; construct.bodies.len() + usize::from(!default)],
            Kind::Loop(_) => vec![0; 3],
        };
        let counts = program.constructs().into_iter().map(|of| (of.id.to_string(), zeros(of)));
        let (counts, graphs) = (RefCell::new(counts.collect()), RefCell::default());
        let (opaque_in_body, depth) = Default::default();
        Self { rig, side, memory, program, variant, graphs, counts, opaque_in_body, depth }
    }

    /// Runs the program directly, and returns what a report of it must say.
    pub fn run(self) -> Result<Counts> {
        self.perform(&self.rig.stream)?;
        Ok(self.counts.into_inner())
    }

    /// Records the graphs that [`perform`](Self::perform) will insert.
    pub fn prepare(&self, steps: &[Step], around: Around<'_>) -> Result<()> {
        steps.iter().try_for_each(|step| match step {
            Step::Construct(construct) => {
                construct.bodies.iter().try_for_each(|body| self.prepare(body, Some(construct)))
            }
            Step::Insert(steps) => {
                self.prepare(steps, around)?;
                let depth = self.depth.replace(around.is_some().into());
                let graph = self.rig.stream.capture(|s| self.steps(s, steps, around))?;
                self.depth.set(depth);
                self.graphs.borrow_mut().insert(steps, graph);
                Ok(())
            }
            _ => Ok(()),
        })
    }

    pub fn perform(&self, s: &Stream) -> Result<()> {
        self.steps(s, &self.program.steps, None)
    }

    /// Whether some loop or branch holds an opaque kernel. Known after a recording.
    pub fn has_opaque_body(&self) -> bool {
        self.opaque_in_body.get()
    }

    fn steps(&self, s: &Stream, steps: &[Step], around: Around<'_>) -> Result<()> {
        steps.iter().try_for_each(|step| match step {
            Step::Work(work) => self.work(s, *work, None),
            Step::Fork(main, side) => {
                self.side.wait_for(s)?;
                main.iter().try_for_each(|work| self.work(s, *work, Some(0)))?;
                side.iter().try_for_each(|work| self.work(self.side, *work, Some(2)))?;
                s.wait_for(self.side)
            }
            Step::Spoil(writer) => match around {
                Some(construct) => self.add(s, *writer, construct, -1),
                None => Ok(()),
            },
            Step::Insert(steps) => match self.graphs.borrow().get(&(steps as *const _)) {
                Some(graph) => s.insert(graph),
                None => self.steps(s, steps, around),
            },
            Step::Construct(construct) => self.construct(s, construct),
        })
    }

    /// A lane to write and another to read. `pair` confines them to two lanes from that one on.
    fn lanes(&self, lane: usize, pair: Option<usize>) -> Result<[Buffer<u32>; 2]> {
        let lane = lane + self.variant as usize;
        let (to, from) = match pair {
            Some(first) => (first + lane % 2, first + (lane + 1) % 2),
            None => (lane % LANES, (lane + 1) % LANES),
        };
        let words = LANE_WORDS - 40 * (self.variant as usize % 2);
        Ok([self.memory.part(to * LANE_WORDS, words)?, self.memory.part(from * LANE_WORDS, words)?])
    }

    fn work(&self, s: &Stream, work: Work, pair: Option<usize>) -> Result<()> {
        fn fill<T: Pod>(s: &Stream, to: &Buffer<u8>, value: T) -> Result<()> {
            s.fill(&cast::<u8, T>(to), value)
        }
        let bytes_of = |lane| self.lanes(lane, pair).map(|two| two.each_ref().map(cast::<u32, u8>));
        match work {
            Work::Kernel(writer) => self.kernel(s, writer, pair, Decide::Nothing),
            Work::Copy { lane, to, from, bytes } => {
                let [target, source] = bytes_of(lane)?;
                s.copy(&target.slice(to..to + bytes)?, &source.slice(from..from + bytes)?)
            }
            Work::Fill { lane, start, count, width } => {
                let to = bytes_of(lane)?[0].slice(start * width..(start + count) * width)?;
                let value = 0x0807_0605_0403_0201 + u64::from(self.variant) * 16;
                match width {
                    1 => fill(s, &to, value as u8),
                    2 => fill(s, &to, value as u16),
                    4 => fill(s, &to, value as u32),
                    _ => fill(s, &to, value),
                }
            }
        }
    }

    fn kernel(&self, s: &Stream, of: Writer, pair: Option<usize>, does: Decide<'_>) -> Result<()> {
        let form = match of.form {
            Form::Opaque if !self.program.opaque => Form::Guardable,
            form => form,
        };
        if form == Form::Opaque && self.depth.get() > 0 {
            self.opaque_in_body.set(true);
        }
        let (kernels, [to, from]) = (self.rig.kernels.form(form), self.lanes(of.lane, pair)?);
        match of.threads {
            None => kernels.mix(s, [&to, &from], self.variant, does),
            Some(threads) => kernels.reduce(s, [&to, &from.slice(..threads)?], self.variant, does),
        }
    }

    fn condition(&self, construct: &Construct) -> Result<Buffer<i32>> {
        assert!(construct.id < CONSTRUCTS);
        self.memory.part(CONDITIONS + construct.id, 1)
    }

    /// It holds only if `own` does, so every loop still ends, and then nine times in ten.
    fn joined(&self, construct: &Construct, own: Condition) -> Result<Condition> {
        let Some(lane) = construct.joined else { return Ok(own) };
        let [one, other] = self.lanes(lane, None)?;
        let (one, other) = (one.slice(..1)?, other.slice(..1)?);
        let byte = cast::<u32, i8>(&other).slice(1..2)?;
        let odds = Condition::any_of([one.less_than(&other), byte.greater(-75)]);
        Ok(Condition::all_of([odds, own]))
    }

    fn add(&self, s: &Stream, writer: Writer, construct: &Construct, by: i32) -> Result<()> {
        self.kernel(s, writer, None, Decide::Add(&self.condition(construct)?, by))
    }

    fn count(&self, construct: &Construct, change: impl FnOnce(&mut [u64])) {
        change(self.counts.borrow_mut().entry(construct.id.to_string()).or_default());
    }

    fn construct(&self, s: &Stream, construct: &Construct) -> Result<()> {
        let (value, label) = (&self.condition(construct)?, &construct.id.to_string());
        let bodies = construct.bodies.len();
        let (least, choices) = match &construct.kind {
            Kind::If => (-1, 3),
            Kind::Switch { .. } => (-1, bodies as u32 + 2),
            Kind::Loop(repeat) => (repeat.least, 4),
        };
        if let Some(writer) = construct.draw {
            self.kernel(s, writer, None, Decide::Draw { value, least, choices })?;
        }
        let arm = |s: &Stream, arm: usize| {
            self.count(construct, |taken| taken[arm] += 1);
            let body = construct.bodies.get(arm);
            body.map_or(Ok(()), |body| self.steps(s, body, Some(construct)))
        };
        self.depth.set(self.depth.get() + 1);
        match &construct.kind {
            Kind::If => {
                let holds = [value.into(), value.less(1)][self.variant as usize % 2].clone();
                s.if_else(label, self.joined(construct, holds)?, |s| arm(s, 0), |s| arm(s, 1))
            }
            &Kind::Switch { default } => {
                let cases = bodies - usize::from(default);
                s.switch(label, value, cases, |s, case| arm(s, case.unwrap_or(cases)))
            }
            Kind::Loop(repeat) => self.repeat(s, construct, repeat),
        }?;
        self.depth.set(self.depth.get() - 1);
        Ok(())
    }

    fn repeat(&self, s: &Stream, construct: &Construct, repeat: &Repeat) -> Result<()> {
        let counter: Buffer<i64> = self.memory.part(COUNTERS + 2 * construct.id, 2)?;
        let mut limits = self.program.cap(repeat).map_or(Loop::unbounded(), Loop::capped);
        if repeat.counter {
            limits = limits.counter(&counter);
        }
        if let Some(passes) = repeat.hint {
            limits = limits.expect(passes);
        }
        if let Some((first, then)) = repeat.stretches {
            limits = internal::testing::with_stretches(limits, first, then);
        }
        let holds = match repeat.progress {
            Progress::Counter => counter.less((repeat.least + 2).into()),
            _ => self.condition(construct)?.greater(self.variant as i32 % 2),
        };

        let (holds, steps) = (self.joined(construct, holds)?, &construct.bodies[0]);
        let (at, early, late) = match repeat.progress {
            Progress::Last(writer) => (0, None, Some((writer, -1))),
            Progress::Before(at, writer) => (at.min(steps.len()), Some((writer, -1)), None),
            Progress::Flicker(first, last) => (0, Some((first, -1000)), Some((last, 999))),
            Progress::Counter | Progress::None => (0, None, None),
        };
        let has_work =
            |step: &Step| matches!(step, Step::Work(Work::Kernel(_)) | Step::Construct(_));
        let may_be_empty = early.or(late).is_none() && !steps.iter().any(has_work);
        let body = |s: &Stream| {
            self.count(construct, |counts| counts[1] += 1);
            self.steps(s, &steps[..at], Some(construct))?;
            early.map_or(Ok(()), |(writer, by)| self.add(s, writer, construct, by))?;
            if repeat.counter {
                let [lane, _] = self.lanes(0, None)?;
                self.rig.kernels.reduce(s, [&lane, &cast(&counter)], 0, Decide::Nothing)?;
            } else if may_be_empty {
                // The check refuses an empty body.
                s.fill(&counter, 0)?;
            }
            self.steps(s, &steps[at..], Some(construct))?;
            late.map_or(Ok(()), |(writer, by)| self.add(s, writer, construct, by))
        };
        let label = &construct.id.to_string();
        let direct = match repeat.tests_first {
            true => s.while_loop(label, holds, limits, body)?,
            false => s.do_while(label, holds, limits, body)?,
        };
        self.count(construct, |counts| {
            counts[0] += 1;
            counts[2] |= u64::from(direct.is_some_and(|report| report.capped));
        });
        Ok(())
    }
}
