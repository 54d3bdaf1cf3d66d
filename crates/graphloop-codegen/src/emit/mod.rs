//! Writes a plan as CUDA C++.
//!
//! A kernel whose loops may be long is a coroutine. Each pass burns fuel, and when none is left every block saves
//! its registers and shared memory at the head of a loop, and notes that loop in its pause word. The
//! next launch finds its way back there: while `resume` is set, it skips all other steps.

mod frame;
mod launches;
mod outline;
mod reduction;
mod stage;

use crate::plan::{self, Holder, Home, Plan, Reach, Step};
use crate::{Device, Kernel, Lanes, Meeting};

#[derive(Default)]
struct Text {
    text: String,
    depth: usize,
}

impl Text {
    fn line(&mut self, line: impl AsRef<str>) {
        self.text.extend(std::iter::repeat_n(' ', self.depth));
        self.text.push_str(line.as_ref());
        self.text.push('\n');
    }

    fn open(&mut self, head: impl AsRef<str>) {
        self.line(format!("{} {{", head.as_ref()).trim_start());
        self.depth += 1;
    }

    fn close(&mut self) {
        self.depth -= 1;
        self.line("}");
    }
}

/// The text of the steps, and what its frame must know of it.
struct Body {
    text: Text,
    /// For each count, whether it is a mask of stops.
    counts: Vec<bool>,
    /// The most variables that a pause saves.
    saved: usize,
    /// The variables that every pause saves, with their types.
    state: Vec<(&'static str, String)>,
    /// The cycles that a launch may take, if the kernel pauses.
    fuel: Option<u32>,
}

struct Emitter<'p> {
    plan: &'p Plan,
    device: &'p Device,
    body: Body,
    /// How many loops have been written.
    loops: usize,
    /// The threads that stages with lanes have had.
    taken: i64,
}

impl Body {
    fn new(plan: &Plan, device: &Device, lanes: Option<&Lanes>) -> Self {
        let waves = lanes.map_or(1.0, |lanes| plan.waves(lanes.count, device));
        // So little that a warp's counts of one launch add up in 32 bits.
        let fuel = (f64::from(device.pause_cycles.min(1 << 30)) / waves).max(1.0);
        let pauses = plan.loops() > 0 && plan::most_cycles(&plan.steps, plan, device) > fuel;
        let doubled = plan.buffers.iter().enumerate().filter(|(_, each)| each.is_doubled);
        let state = doubled.map(|(n, _)| ("int", format!("half{n}"))).collect();
        let text = Text { depth: 1, ..Text::default() };
        Self { text, counts: Vec::new(), saved: 0, state, fuel: pauses.then_some(fuel as u32) }
    }
}

/// All the variables that a pause saves at this position.
fn saved(plan: &Plan, body: &Body, position: usize) -> Vec<String> {
    let mut names: Vec<_> = body.state.iter().map(|(_, name)| name.clone()).collect();
    for (number, buffer) in plan.buffers.iter().enumerate() {
        match (buffer.holder, buffer.home) {
            _ if !buffer.lifetime.as_ref().is_some_and(|life| life.contains(&position)) => {}
            (Holder::Thread, _) => names.push(format!("r{number}")),
            (_, Home::Shared(_)) if plan.is_serial() => {
                names.extend((0..buffer.elements()).map(|at| format!("m{number}[{at}]")))
            }
            _ => {}
        }
    }
    names
}

impl Emitter<'_> {
    fn steps(&mut self, steps: &[Step]) {
        let last_loop = steps.iter().rposition(|step| step.loops() > 0).map_or(0, |at| at + 1);
        for run in steps[..last_loop].chunk_by(|a, b| a.loops() + b.loops() == 0) {
            match run[0].loops() {
                0 => self.body.text.open("if (!resume)"),
                loops => self.body.text.open(format!("if (resume <= {})", self.loops + loops)),
            }
            run.iter().for_each(|step| self.step(step));
            self.body.text.close();
        }
        steps[last_loop..].iter().for_each(|step| self.step(step));
    }

    fn step(&mut self, step: &Step) {
        self.taken *= i64::from(matches!(step, Step::Stage(_)));
        match step {
            Step::Stage(stage) => {
                stage::emit(&mut self.body.text, stage, self.plan, &mut self.taken)
            }
            Step::Barrier(_) if self.plan.is_serial() => {}
            Step::Barrier(Reach::Grid) if self.plan.meeting == Meeting::Cluster => {
                self.body.text.line("cluster_barrier();")
            }
            Step::Barrier(Reach::Grid) => {
                self.body.text.line("grid_barrier((u32*)scratch, phase);")
            }
            Step::Barrier(_) => self.body.text.line("block_barrier();"),
            Step::If { test, arms } => self.branch(*test, arms, step.loops() > 0),
            Step::While { test, limit, body, lifetime, .. } => {
                self.repeat(*test, *limit, body, *lifetime.start())
            }
        }
    }

    fn branch(&mut self, test: usize, arms: &[Vec<Step>; 2], has_loops: bool) {
        let (first, in_then) =
            (self.body.counts.len(), arms[0].iter().map(Step::loops).sum::<usize>());
        self.body.counts.extend([false; 2]);
        let (test, counts) = match has_loops {
            true => {
                (format!("resume ? resume <= {} : r{test} != 0", self.loops + in_then), "!resume")
            }
            false => (format!("r{test} != 0"), "1"),
        };
        for (side, head) in [format!("if ({test})"), "else".into()].into_iter().enumerate() {
            self.body.text.open(head);
            self.body.text.line(format!("count{} += {counts};", first + side));
            self.steps(&arms[side]);
            self.body.text.close();
        }
    }

    fn repeat(&mut self, test: usize, limit: Option<u64>, body: &[Step], position: usize) {
        self.loops += 1;
        let (number, [entries, passes, stops]) =
            (self.loops, [0, 1, 2].map(|n| format!("count{}", self.body.counts.len() + n)));
        self.body.counts.extend([false, false, true]);
        self.body.state.extend(limit.map(|_| ("u64", format!("passes{number}"))));
        let saved = saved(self.plan, &self.body, position);
        self.body.saved = self.body.saved.max(saved.len());
        let each = |verb: &str| {
            saved
                .iter()
                .enumerate()
                .map(|(at, name)| format!("{verb}(saved + {at}, {name}); "))
                .collect::<String>()
        };
        let has_inner = body.iter().any(|step| step.loops() > 0);
        let cycles = plan::pass_cycles(body, self.plan, self.device)
            .min(self.device.pause_cycles.into())
            .max(1.0) as u32;

        let (pauses, text) = (self.body.fuel.is_some(), &mut self.body.text);
        let restart = limit.map_or(String::new(), |_| format!(", passes{number} = 0"));
        text.line(format!("if (!resume) {entries}++{restart};"));
        if pauses {
            text.line(format!("if (resume == {number}) {{ {}resume = 0; }}", each("restore")));
        }
        // Tested where it is computed, a test that carries a NaN costs no more than a bool.
        text.open(format!("for (bool goes_on = r{test} > 0;; goes_on = r{test} > 0)"));
        text.open(if has_inner { "if (!resume)" } else { "" });
        text.line(format!("if (!goes_on) {{ if (r{test} != r{test}) {stops} |= 4; break; }}"));
        if let Some(limit) = limit {
            text.line(format!("if (passes{number} == {limit}ull) {{ {stops} |= 1; break; }}"));
        }
        if pauses {
            text.open("if (fuel <= 0)");
            text.line(if self.plan.is_serial() { "" } else { "block_barrier();" });
            text.line(format!("if (!thread) {{ {}}}", each("save")));
            text.line(format!("resume = {number}; goto leave;"));
            text.close();
            text.line(format!("fuel -= {cycles};"));
        }
        text.line(format!(
            "{passes}++{};",
            limit.map_or(String::new(), |_| format!(", passes{number}++"))
        ));
        text.close();
        self.steps(body);
        self.body.text.close();
    }
}

pub fn kernel(plan: &Plan, device: &Device, lanes: Option<&Lanes>) -> Kernel {
    let body = Body::new(plan, device, lanes);
    let mut emitter = Emitter { plan, device, body, loops: 0, taken: 0 };
    match plan.meeting {
        Meeting::Launch => emitter.launches(),
        _ => emitter.steps(&plan.steps),
    }
    let frame = match lanes {
        Some(lanes) => frame::of_lanes(plan, &emitter.body, device, lanes),
        None => frame::single(plan, &emitter.body),
    };
    Kernel {
        source: frame.source,
        blocks: frame.blocks,
        threads: frame.threads,
        shared_bytes: frame.shared_bytes as u32,
        scratch_bytes: frame.scratch_bytes as u64,
        layout: plan.layout,
        meeting: plan.meeting,
        launches: plan.launches().count() as u32,
        pauses: emitter.body.fuel.is_some(),
        rows: frame.rows,
        counts: emitter.body.counts.len(),
        cycles: plan.cycles,
        separate_cycles: plan.separate_cycles,
        outline: outline::of(plan, device),
    }
}
