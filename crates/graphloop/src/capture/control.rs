//! The control calls: branches, loops, and the reuse of a graph.

use std::sync::Arc;

use graphloop_driver::CaptureState;
use graphloop_driver::control::{Builtin, Move};

use super::{Recorder, direct, foreign};
use crate::device::Lent;
use crate::device::recording::{self, Recording};
use crate::location::Location;
use crate::program::{Control, Head, standalone};
use crate::{Buffer, Condition, Error, Graph, Integer, Loop, LoopReport, Options, Result, Stream};

/// The most cases of a switch.
const MAX_CASES: usize = 1 << 16;

/// Runs one arm of a construct.
pub(super) type Arms<'a> = &'a mut dyn FnMut(&Stream, usize) -> Result<()>;

/// Control flow.
///
/// During a capture, each body is called to be recorded, and a loop's once more for
/// [the check](Options::check). Otherwise the host reads the condition, and calls the bodies as often
/// as it says. The label names the construct in errors, plans and reports, and may be empty.
///
/// These calls also work inside a capture that other code began: they add nodes to its graph, which
/// needs CUDA 12.3 and no open fork.
impl Stream {
    /// Runs `then` if the condition holds.
    ///
    /// # Errors
    ///
    /// If the condition is not one scalar on this device, or a body fails.
    #[track_caller]
    pub fn if_then(
        &self,
        label: &str,
        condition: impl Into<Condition>,
        then: impl FnMut(&Stream) -> Result<()>,
    ) -> Result<()> {
        self.if_else(label, condition, then, |_| Ok(()))
    }

    /// Runs `then` if the condition holds, and `otherwise` if it does not.
    ///
    /// ```
    /// # let stream = graphloop::Device::auto().stream()?;
    /// let (x, sign) = (stream.zeros::<f32>(1)?, stream.zeros::<i32>(1)?);
    /// let graph = stream.capture(|s| {
    ///     s.if_else("sign", x.less(0.0), |s| s.fill(&sign, -1), |s| s.fill(&sign, 1))
    /// })?;
    /// for (value, wanted) in [(-2.5, -1), (2.5, 1)] {
    ///     stream.write(&x, &[value])?;
    ///     graph.launch(&stream)?;
    ///     assert_eq!(stream.read(&sign)?, [wanted]);
    /// }
    /// # Ok::<(), graphloop::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`if_then`](Self::if_then).
    #[track_caller]
    pub fn if_else(
        &self,
        label: &str,
        condition: impl Into<Condition>,
        mut then: impl FnMut(&Stream) -> Result<()>,
        mut otherwise: impl FnMut(&Stream) -> Result<()>,
    ) -> Result<()> {
        let mut arms = |s: &Stream, arm| if arm == 0 { then(s) } else { otherwise(s) };
        self.control(head(label, condition.into(), Control::If), &mut arms).map(drop)
    }

    /// Runs one of `cases` bodies: `body` with `Some(index)`, or with `None` as the default when
    /// the index is out of range.
    ///
    /// ```
    /// # let stream = graphloop::Device::auto().stream()?;
    /// let (index, rate) = (stream.upload(&[1i32])?, stream.zeros::<f32>(1)?);
    /// let graph = stream.capture(|s| {
    ///     s.switch("rate", &index, 2, |s, case| match case {
    ///         Some(case) => s.fill(&rate, [0.1, 0.01][case as usize]),
    ///         None => s.fill(&rate, 0.0),
    ///     })
    /// })?;
    /// assert_eq!(graph.launch(&stream)?.wait()?.branches[0].taken, [0, 1, 0]);
    /// assert_eq!(stream.read(&rate)?, [0.01]);
    /// # Ok::<(), graphloop::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`if_then`](Self::if_then); or if there are no cases, or more than 65,536.
    #[track_caller]
    pub fn switch<T: Integer>(
        &self,
        label: &str,
        index: &Buffer<T>,
        cases: usize,
        mut body: impl FnMut(&Stream, Option<usize>) -> Result<()>,
    ) -> Result<()> {
        let control = Control::Switch { cases: cases.min(MAX_CASES + 1) as u32 };
        let mut arms = |s: &Stream, arm| body(s, (arm < cases).then_some(arm));
        self.control(head(label, index.into(), control), &mut arms).map(drop)
    }

    /// Runs `body` while the condition holds, testing first. When it runs directly, it returns the
    /// loop's report.
    ///
    /// ```
    /// # let stream = graphloop::Device::auto().stream()?;
    /// use graphloop::Loop;
    ///
    /// let (pass, last) = (stream.zeros::<i64>(1)?, stream.zeros::<i64>(1)?);
    /// let graph = stream.capture(|s| {
    ///     let limits = Loop::capped(100).counter(&pass);
    ///     s.while_loop("count", pass.less(5), limits, |s| s.copy(&last, &pass))?;
    ///     Ok(())
    /// })?;
    /// assert_eq!(graph.launch(&stream)?.wait()?.loops[0].iterations, 5);
    /// assert_eq!(stream.read(&last)?, [4]);
    /// # Ok::<(), graphloop::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`if_then`](Self::if_then); or if the cap is 0.
    #[track_caller]
    pub fn while_loop(
        &self,
        label: &str,
        condition: impl Into<Condition>,
        limits: Loop,
        mut body: impl FnMut(&Stream) -> Result<()>,
    ) -> Result<Option<LoopReport>> {
        self.control(head(label, condition.into(), Control::While(limits)), &mut |s, _| body(s))
    }

    /// As [`while_loop`](Self::while_loop), but the first pass runs without a test.
    ///
    /// ```
    /// # let stream = graphloop::Device::auto().stream()?;
    /// let again = stream.zeros::<u8>(1)?;
    /// // Outside a capture it runs at once, and gives its report.
    /// let report = stream.do_while("once", &again, graphloop::Loop::capped(9), |s| s.fill(&again, 0))?;
    /// assert_eq!(report.map(|it| it.iterations), Some(1));
    /// # Ok::<(), graphloop::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`while_loop`](Self::while_loop).
    #[track_caller]
    pub fn do_while(
        &self,
        label: &str,
        condition: impl Into<Condition>,
        limits: Loop,
        mut body: impl FnMut(&Stream) -> Result<()>,
    ) -> Result<Option<LoopReport>> {
        self.control(head(label, condition.into(), Control::DoWhile(limits)), &mut |s, _| body(s))
    }

    /// Makes a finished graph, as it is now, part of the capture: its loops appear in the outer
    /// graph's reports. Into a capture that other code began it brings its tuned plan, as far as
    /// that can be had there. Outside a capture it is launched.
    ///
    /// ```
    /// # let stream = graphloop::Device::auto().stream()?;
    /// let (stale, x) = (stream.upload(&[1u8])?, stream.zeros::<f32>(8)?);
    /// let reset = stream.capture(|s| s.fill(&x, 1.0))?;
    /// let step = stream.capture(|s| s.if_then("reset", &stale, |s| s.insert(&reset)))?;
    /// step.launch(&stream)?;
    /// assert_eq!(stream.read(&x)?, [1.0; 8]);
    /// # Ok::<(), graphloop::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the graph is of another device or allocates in each launch, or the result would
    /// nest too deep.
    #[track_caller]
    pub fn insert(&self, graph: &Graph) -> Result<()> {
        let location = Location::caller();
        match recording::blame("insert", &location, || self.mode())? {
            Mode::Direct => graph.launch(self).map(drop),
            Mode::Foreign => {
                let mut insert = |stream: &Self| stream.insert(graph);
                foreign::embed(self, None, true, &Options::new(), &location, &mut insert)
            }
            Mode::Recording(recorder) => recorder.attempt(&location, || {
                self.device().check_same("the graph", graph.device())?;
                let (program, handover) = graph.hand_over();
                let items = program.tree()?;
                if let Some(why) = standalone(&items) {
                    return Err(Error::unsupported(format!("the graph cannot be reused: {why}"))
                        .remedy("Record its work again in this capture."));
                }
                recorder.keep(Arc::new(Lent::new(program)));
                recorder.note_insertion(handover);
                recorder.splice(&items, &location)
            }),
        }
    }

    fn mode(&self) -> Result<Mode> {
        if let Some(recorder) = Recorder::begun_on(self) {
            return Ok(Mode::Recording(recorder));
        }
        if recording::of(self)?.is_some() {
            return Err(Error::capture("a control call was made on a fork, or on another thread")
                .remedy("Make it on the stream and the thread that began the capture."));
        }
        let state = self.device().driver().capture_state(self.raw())?;
        Ok(if state == CaptureState::Idle { Mode::Direct } else { Mode::Foreign })
    }

    fn control(&self, mut head: Head, arms: Arms<'_>) -> Result<Option<LoopReport>> {
        let location = head.location.clone();
        let mode = recording::blame("the control call", &location, || {
            let mode = self.mode()?;
            let mut ready = self.check(&head);
            if let Mode::Recording(recorder) = &mode {
                // A scalar in a stream-ordered allocation is no memory until its segment has ended.
                if ready.is_err() {
                    recorder.cut(&location)?;
                    ready = self.check(&head);
                }
                ready = ready.and_then(|()| head.condition.place(self.device()));
            }
            ready.map_err(|error| error.within([head.name()]))?;
            Ok(mode)
        })?;
        let recorder = match mode {
            Mode::Recording(recorder) => Some(recorder),
            Mode::Direct => None,
            Mode::Foreign => {
                let mut head = Some(head);
                let mut once =
                    |s: &Stream| head.take().map_or(Ok(None), |head| s.control(head, arms));
                let mut record = |s: &Stream| once(s).map(drop);
                return foreign::embed(self, None, true, &Options::new(), &location, &mut record)
                    .map(|()| None);
            }
        };

        let counter = head.limits().and_then(|limits| limits.counter.clone());
        let count = |kernel| {
            let Some(counter) = &counter else { return Ok(()) };
            let work = Move { to: counter.address, count: 1, width: 8, ..Move::default() };
            self.enqueue("the control call", &location, |_| self.launch_move(kernel, &work))
        };
        count(Builtin::Fill)?;
        let mut body = |arm| arms(self, arm).and_then(|()| count(Builtin::Count));
        match recorder {
            Some(recorder) => recorder.construct(head, &mut body).map(|()| None),
            None => direct::run(self, &head, &mut body),
        }
    }

    fn check(&self, head: &Head) -> Result<()> {
        head.condition.check(self.device())?;
        match &head.control {
            Control::Switch { cases: 0 } => Err(Error::invalid("the switch has no branches")),
            &Control::Switch { cases } if cases as usize > MAX_CASES => {
                Err(Error::invalid(format!("a switch has {MAX_CASES} branches at most")))
            }
            Control::While(Loop { cap: Some(0), .. })
            | Control::DoWhile(Loop { cap: Some(0), .. }) => {
                Err(Error::invalid("the loop's cap is 0")
                    .remedy("Give a cap of 1 or more, or make the loop unbounded."))
            }
            _ => match head.limits().and_then(|limits| limits.counter.as_ref()) {
                Some(counter) => counter.check_scalar("the counter", 8, self.device()),
                None => Ok(()),
            },
        }
    }
}

enum Mode {
    Direct,
    Recording(Arc<Recorder>),
    /// In a capture that other code began.
    Foreign,
}

#[track_caller]
fn head(label: &str, condition: Condition, control: Control) -> Head {
    Head { label: label.into(), location: Location::caller(), condition, control }
}
