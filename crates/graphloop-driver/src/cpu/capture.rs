//! Stream capture: what it records, what it forbids, and how it ends.

use std::cell::Cell;

use super::device::{Answer, Device, Refusal, State, require, supported, this_thread};
use super::streams::canonical;
use super::work::Work;
use crate::{CaptureMode, CaptureState, Dependency, EdgeData, RawGraph, RawNode, RawStream, codes};

thread_local!(static MODE: Cell<CaptureMode> = const { Cell::new(CaptureMode::Global) });

pub(super) struct Capture {
    pub graph: RawGraph,
    origin: RawStream,
    forks: Vec<RawStream>,
    /// The last nodes of forks that were destroyed.
    loose_ends: Vec<Dependency>,
    thread: usize,
    mode: CaptureMode,
    /// The first rule that was broken.
    broken: Option<String>,
}

impl Capture {
    fn intact(&self) -> Answer<()> {
        self.broken.as_ref().map_or(Ok(()), |rule| {
            Err(Refusal::new(codes::STREAM_CAPTURE_INVALIDATED, format!("earlier, {rule}")))
        })
    }

    /// Whether it keeps the calling thread from calls that could break it.
    fn restricts(&self) -> bool {
        match MODE.get() {
            CaptureMode::Relaxed => false,
            _ if self.thread == this_thread() => self.mode != CaptureMode::Relaxed,
            mode => mode == CaptureMode::Global && self.mode == CaptureMode::Global,
        }
    }
}

/// A stream's place in a capture.
#[derive(Clone)]
pub(super) struct Membership {
    pub capture: usize,
    pub frontier: Vec<Dependency>,
}

pub(super) fn ordinary(node: RawNode) -> Dependency {
    Dependency { node, data: EdgeData::default() }
}

fn not_capturing() -> Refusal {
    Refusal::new(codes::ILLEGAL_STATE, "the stream is not being captured")
}

fn forbidden(call: &str) -> Refusal {
    let rule = format!("{call} is not allowed during a capture");
    Refusal::new(codes::STREAM_CAPTURE_UNSUPPORTED, rule)
}

impl State {
    /// The capture that records a stream's work, if any. A broken one is an error.
    pub fn recording(&mut self, stream: RawStream) -> Answer<Option<usize>> {
        let Some(Membership { capture, .. }) = self.stream(stream)?.capture else {
            return Ok(None);
        };
        self.captures.get(capture)?.intact().map(|()| Some(capture))
    }

    /// The place of a stream that has to be in an intact capture.
    pub fn membership(&mut self, stream: RawStream) -> Answer<&mut Membership> {
        self.recording(stream)?;
        self.stream(stream)?.capture.as_mut().ok_or_else(not_capturing)
    }

    /// Breaks a capture, and hands back the reason.
    pub fn invalidate(&mut self, capture: usize, refusal: Refusal) -> Refusal {
        if let Ok(capture) = self.captures.get_mut(capture) {
            capture.broken.get_or_insert_with(|| refusal.rule.clone());
        }
        refusal
    }

    /// Admits a call that cannot be recorded.
    pub fn not_recording(&mut self, stream: RawStream, call: &str) -> Answer<()> {
        let capture = self.recording(stream)?;
        capture.map_or(Ok(()), |capture| Err(self.invalidate(capture, forbidden(call))))
    }

    /// Admits a call that capture modes restrict. It breaks each capture that forbids it.
    pub fn outside_captures(&mut self, call: &str) -> Answer<()> {
        let mut answer = Ok(());
        for capture in self.captures.0.values_mut().filter(|capture| capture.restricts()) {
            capture.broken.get_or_insert_with(|| forbidden(call).rule);
            answer = Err(forbidden(call));
        }
        answer
    }

    pub fn record(&mut self, capture: usize, stream: RawStream, work: Work) -> Answer<()> {
        let graph = self.captures.get(capture)?.graph;
        let after = self.membership(stream)?.frontier.clone();
        let node = self.graphs.add(graph, &after, work);
        let node = node.map_err(|refusal| self.invalidate(capture, refusal))?;
        self.membership(stream)?.frontier = vec![ordinary(node)];
        Ok(())
    }

    /// Makes a stream depend on a point of a capture, which it enters if it is idle.
    pub fn join(&mut self, stream: RawStream, point: Membership) -> Answer<()> {
        self.captures.get(point.capture)?.intact()?;
        match &mut self.stream(stream)?.capture {
            None if stream.is_legacy_default() => {
                let rule = "the legacy default stream cannot join a capture";
                let refusal = Refusal::new(codes::STREAM_CAPTURE_IMPLICIT, rule);
                Err(self.invalidate(point.capture, refusal))
            }
            idle @ None => {
                let capture = idle.insert(point).capture;
                self.captures.get_mut(capture)?.forks.push(canonical(stream));
                Ok(())
            }
            Some(own) if own.capture == point.capture => {
                for dependency in point.frontier {
                    if own.frontier.iter().all(|known| known.node != dependency.node) {
                        own.frontier.push(dependency);
                    }
                }
                Ok(())
            }
            &mut Some(Membership { capture, .. }) => {
                let refusal =
                    Refusal::new(codes::STREAM_CAPTURE_MERGE, "two captures cannot merge");
                let refusal = self.invalidate(capture, refusal);
                Err(self.invalidate(point.capture, refusal))
            }
        }
    }

    /// Takes a stream that is being destroyed out of its capture, which ends if it began there.
    pub fn leave_capture(&mut self, stream: RawStream) -> Answer<()> {
        let Some(place) = self.stream(stream)?.capture.take() else { return Ok(()) };
        let capture = self.captures.get_mut(place.capture)?;
        if capture.origin == stream {
            let graph = self.dissolve(place.capture)?.graph;
            self.graphs.destroy(graph);
        } else {
            capture.forks.retain(|fork| *fork != stream);
            capture.loose_ends.extend(place.frontier);
        }
        Ok(())
    }

    /// Releases a capture's forks, whose last nodes become its loose ends.
    fn dissolve(&mut self, capture: usize) -> Answer<Capture> {
        let mut capture = self.captures.remove(capture)?;
        for fork in &capture.forks {
            let place = self.streams.get_mut(*fork)?.capture.take();
            capture.loose_ends.extend(place.into_iter().flat_map(|place| place.frontier));
        }
        Ok(capture)
    }

    fn begin(
        &mut self,
        stream: RawStream,
        resume: Option<RawGraph>,
        after: &[Dependency],
        mode: CaptureMode,
    ) -> Answer<()> {
        let rule = "the legacy default stream cannot be captured";
        require(!stream.is_legacy_default(), codes::STREAM_CAPTURE_UNSUPPORTED, rule)?;
        let idle = self.stream(stream)?.capture.is_none();
        require(idle, codes::ILLEGAL_STATE, "the stream is already being captured")?;
        let capture = Capture {
            graph: resume.unwrap_or_else(|| self.graphs.create(None)),
            origin: canonical(stream),
            forks: Vec::new(),
            loose_ends: Vec::new(),
            thread: this_thread(),
            mode,
            broken: None,
        };
        let capture = self.captures.add(|id| id, capture);
        self.stream(stream)?.capture = Some(Membership { capture, frontier: after.to_vec() });
        Ok(())
    }

    /// Refuses a graph that a capture is still adding to.
    pub fn finished(&self, graph: RawGraph) -> Answer<()> {
        let open = self.captures.0.values().any(|capture| capture.graph == graph);
        require(!open, codes::ILLEGAL_STATE, "the graph is still being captured")
    }

    fn may_end(&self, capture: &Capture, frontier: &[Dependency]) -> Answer<()> {
        let here = capture.mode == CaptureMode::Relaxed || capture.thread == this_thread();
        let rule = "a capture that is not relaxed ends on the thread that began it";
        require(here, codes::STREAM_CAPTURE_WRONG_THREAD, rule)?;
        capture.intact()?;
        let joined = self.graphs.all_precede(capture.graph, &capture.loose_ends, frontier)?;
        require(joined, codes::STREAM_CAPTURE_UNJOINED, "a fork was not joined")
    }
}

impl Device {
    pub fn capture_begin(&self, stream: RawStream, mode: CaptureMode) -> Answer<()> {
        self.lock().begin(stream, None, &[], mode)
    }

    pub fn capture_resume(
        &self,
        stream: RawStream,
        graph: RawGraph,
        after: &[Dependency],
        mode: CaptureMode,
    ) -> Answer<()> {
        supported(self.info.capabilities.capture_to_graph, "capture into an existing graph")?;
        let mut state = self.lock();
        state.finished(graph)?;
        state.graphs.resolve(graph, after)?;
        state.begin(stream, Some(graph), after, mode)
    }

    pub fn capture_end(&self, stream: RawStream) -> Answer<RawGraph> {
        let mut state = self.lock();
        let place = state.stream(stream)?.capture.clone().ok_or_else(not_capturing)?;
        if state.captures.get(place.capture)?.origin != canonical(stream) {
            let rule = "a capture ends on the stream that began it";
            let refusal = Refusal::new(codes::STREAM_CAPTURE_UNMATCHED, rule);
            return Err(state.invalidate(place.capture, refusal));
        }
        state.stream(stream)?.capture = None;
        let capture = state.dissolve(place.capture)?;
        let ended = self.context.alive().and_then(|()| state.may_end(&capture, &place.frontier));
        if ended.is_err() {
            if state.graphs.get(capture.graph)?.parent.is_some() {
                let rule = "a failed capture into a conditional body crashes a real driver";
                self.context.lose(Refusal::new(codes::ILLEGAL_ADDRESS, rule));
            } else {
                state.graphs.destroy(capture.graph);
            }
        }
        ended.map(|()| capture.graph)
    }

    pub fn capture_state(&self, stream: RawStream) -> Answer<CaptureState> {
        let mut state = self.lock();
        let Some(Membership { capture: id, .. }) = state.stream(stream)?.capture else {
            return Ok(CaptureState::Idle);
        };
        Ok(match state.captures.get(id)? {
            Capture { broken: Some(_), .. } => CaptureState::Invalidated,
            capture => CaptureState::Active { id: id as u64, graph: capture.graph },
        })
    }

    pub fn capture_frontier(&self, stream: RawStream) -> Answer<Vec<Dependency>> {
        Ok(self.lock().membership(stream)?.frontier.clone())
    }

    pub fn capture_add_edge(&self, _: RawGraph, _: RawNode, _: RawNode) -> Answer<()> {
        supported(false, "edges to earlier nodes")
    }

    pub fn capture_set_frontier(&self, stream: RawStream, nodes: &[RawNode]) -> Answer<()> {
        let mut state = self.lock();
        let capture = state.membership(stream)?.capture;
        let frontier: Vec<_> = nodes.iter().copied().map(ordinary).collect();
        state.graphs.resolve(state.captures.get(capture)?.graph, &frontier)?;
        state.membership(stream)?.frontier = frontier;
        Ok(())
    }

    pub fn swap_capture_mode(&self, mode: CaptureMode) -> Answer<CaptureMode> {
        Ok(MODE.replace(mode))
    }
}
