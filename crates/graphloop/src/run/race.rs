//! A graph's plan and its rivals take turns on the user's launches, between timed events.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use graphloop_driver::{RawEvent, RawStream};

use super::input::PlanInput;
use crate::device::Owned;
use crate::emit::Executable;
use crate::plan::costs::{CHAIN, reference_time};
use crate::{Device, Result};

/// Timed launches of each plan, after one that warms it up.
const ROUNDS: usize = 5;
/// A rival must be this much faster, or the difference may be noise.
const MARGIN: f64 = 0.98;
/// A host may be this much slower than the cost table says. Beyond that, a launch was waiting for
/// room in the stream.
const SLOWEST_HOST: f64 = 3.0;

pub(super) struct Race {
    /// Plan 0 is the graph's current one, and these are the others.
    rivals: Vec<Arc<Executable>>,
    /// The plan that is the graph as it was recorded.
    recorded: usize,
    times: Vec<Vec<Time>>,
    turn: usize,
    /// That of the launch that is being enqueued.
    pub open: Option<Sample>,
    pending: VecDeque<Sample>,
    /// Read samples, kept so that no launch has to destroy their events.
    spent: Vec<Sample>,
}

#[derive(Clone, Copy)]
struct Time {
    microseconds: f64,
    /// The work that the launch had to do, since trip counts vary.
    work: f64,
    on_host: Duration,
}

impl Time {
    fn relative(&self) -> f64 {
        self.microseconds / self.work
    }
}

pub(super) struct Sample {
    plan: usize,
    launch: u64,
    start: Owned<RawEvent>,
    end: Owned<RawEvent>,
    begun: Instant,
    on_host: Duration,
}

impl Race {
    /// The graph as it was recorded is the first rival if it `has_recorded`, and else the current plan.
    pub fn new(rivals: Vec<Executable>, has_recorded: bool) -> Self {
        let times = vec![Vec::new(); 1 + rivals.len()];
        let rivals = rivals.into_iter().map(Arc::new).collect();
        let (recorded, pending, spent) = (has_recorded.into(), VecDeque::new(), Vec::new());
        Self { rivals, recorded, times, turn: 0, open: None, pending, spent }
    }

    fn is_run(&self) -> bool {
        self.turn == self.times.len() * (1 + ROUNDS)
    }

    /// Prepares the plan whose turn it is, and starts its clock.
    pub fn begin(
        &mut self,
        device: &Device,
        current: &mut Arc<Executable>,
        stream: RawStream,
        launch: u64,
    ) -> Result<Arc<Executable>> {
        if self.is_run() {
            return prepared(current, stream);
        }
        let (round, plan) = (self.turn / self.times.len(), self.turn % self.times.len());
        self.turn += 1;
        let executable =
            prepared(if plan == 0 { current } else { &mut self.rivals[plan - 1] }, stream)?;
        if round > 0 {
            let event = || device.driver().event_create(true).map(|raw| Owned::new(device, raw));
            let (start, end) = (event()?, event()?);
            device.driver().event_record(start.raw(), stream)?;
            let (begun, on_host) = (Instant::now(), Duration::ZERO);
            self.open = Some(Sample { plan, launch, start, end, begun, on_host });
        }
        Ok(executable)
    }

    pub fn stop_clock(&mut self, stream: RawStream) -> Result<()> {
        if let Some(mut sample) = self.open.take() {
            sample.on_host = sample.begun.elapsed();
            sample.end.device().driver().event_record(sample.end.raw(), stream)?;
            self.pending.push_back(sample);
        }
        Ok(())
    }

    /// The next launch whose report it needs, and that launch's end.
    pub fn awaited(&self) -> Option<(u64, RawEvent)> {
        self.pending.front().map(|sample| (sample.launch, sample.end.raw()))
    }

    /// Reads the samples that have ended. After the last, makes the winner `current`, and says so.
    pub fn advance(
        &mut self,
        input: &PlanInput,
        current: &mut Arc<Executable>,
    ) -> Result<Option<String>> {
        let driver = input.device.driver();
        while let Some(sample) = self.pending.front()
            && driver.event_done(sample.end.raw())?
        {
            let microseconds = driver.event_elapsed(sample.start.raw(), sample.end.raw())?;
            let work = input.ring().map_or(Some(1.0), |ring| {
                let tallies = ring.peek(sample.launch)?;
                Some(reference_time(input.program.items(), &input.outline, &tallies))
            });
            let time = work.map(|work| Time { microseconds, work, on_host: sample.on_host });
            self.times[sample.plan].extend(time);
            self.spent.extend(self.pending.pop_front());
        }
        Ok((self.is_run() && self.pending.is_empty()).then(|| self.judge(input, current)))
    }

    /// The loser that is a plain graph as it was recorded, if there is one.
    pub fn take_plain(&mut self) -> Option<Arc<Executable>> {
        let place = self.rivals.iter().position(|rival| rival.schedule.is_plain())?;
        Some(self.rivals.swap_remove(place))
    }

    fn judge(&mut self, input: &PlanInput, current: &mut Arc<Executable>) -> String {
        let plans = std::iter::once(&*current).chain(&self.rivals).zip(&mut self.times);
        let chains = |plan: &Executable| Executable::streams(&plan.schedule, &input.outline);
        let medians: Vec<_> = plans.map(|(plan, times)| pace(times, chains(plan))).collect();
        let is_favoured = |plan| plan == 0 || plan == self.recorded;
        let score =
            |plan: usize| medians[plan].relative() * if is_favoured(plan) { MARGIN } else { 1.0 };
        let best = (0..medians.len()).min_by(|&a, &b| score(a).total_cmp(&score(b))).unwrap_or(0);
        for (executable, time) in std::iter::once(&*current).chain(&self.rivals).zip(&medians) {
            let entries =
                crate::Plan::new(&input.outline, &executable.schedule.choices, None).entries;
            let forms: Vec<_> = entries.iter().take(4).map(crate::PlanEntry::form).collect();
            tracing::debug!(target: "graphloop", microseconds = time.microseconds, ?forms, freed = executable.schedule.choices.free_order, "timed a plan");
        }
        if best > 0 {
            std::mem::swap(current, &mut self.rivals[best - 1]);
        }
        let plans = medians.len();
        if best == self.recorded {
            return format!("tuned: the graph as recorded is the fastest of {plans} plans");
        }
        let gain = medians[self.recorded].relative() / medians[best].relative();
        format!(
            "tuned: the fastest of {plans} plans, {gain:.2} times as fast as the graph as recorded"
        )
    }
}

/// Enqueues what must come before a launch of `executable`, which no other launch is using.
pub(super) fn prepared(
    executable: &mut Arc<Executable>,
    stream: RawStream,
) -> Result<Arc<Executable>> {
    Arc::get_mut(executable).expect("launches take turns").prepare(stream)?;
    Ok(executable.clone())
}

/// The median time on the device, or the host's time to launch this many chains if that is longer.
/// Behind queued work the device's clock does not show it, yet launches can come no faster.
fn pace(times: &mut [Time], chains: usize) -> Time {
    const NEVER: Time = Time { microseconds: f64::INFINITY, work: 1.0, on_host: Duration::ZERO };
    times.sort_by(|a, b| a.relative().total_cmp(&b.relative()));
    let median = times.get(times.len() / 2).copied().unwrap_or(NEVER);
    let quickest = times.iter().map(|time| time.on_host).min().unwrap_or_default();
    let on_host = (quickest.as_secs_f64() * 1e6).min(SLOWEST_HOST * CHAIN * chains as f64);
    Time { microseconds: median.microseconds.max(on_host), ..median }
}

#[test]
fn a_plan_is_no_faster_than_the_host_can_launch_it() {
    let time = |microseconds, on_host| Time {
        microseconds,
        work: 1.0,
        on_host: Duration::from_millis(on_host),
    };
    let pace = |mut times: [Time; 3], chains| pace(&mut times, chains).microseconds.round();
    assert_eq!(pace([time(9e3, 1), time(5e3, 1), time(7e3, 1)], 1000), 7e3);
    assert_eq!(pace([time(9.0, 3), time(5.0, 2), time(7.0, 50)], 1000), 2e3);
    assert_eq!(pace([time(9.0, 3), time(5.0, 2), time(7.0, 50)], 1), 7.0, "the stream was full");
}
