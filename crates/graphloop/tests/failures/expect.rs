//! What these tests ask of every error, and of the state that it leaves.

use std::fmt::Debug;
use std::process::Command;
use std::sync::{Arc, Mutex};

use graphloop::internal::driver::{CaptureState, Driver, RawStream};
use graphloop::testing::Faults;
use graphloop::{Buffer, Device, Error, ErrorKind, Loop, Result, Stream, internal};

use crate::support::{Outcome, Rig, need};

/// So that a test names the call that an error points to by its text, not by a line's number.
macro_rules! sources {
    ($($name:ident)*) => {
        &[$((concat!(stringify!($name), ".rs"), include_str!(concat!(stringify!($name), ".rs")))),*]
    };
}
const SOURCES: &[(&str, &str)] =
    sources!(breakage conditions fatal loading nodes recovery streams updates);

pub type Call<'a> = &'a dyn Fn(&Stream) -> Result<()>;

/// An error, with assertions on what its message says.
pub struct Refusal(pub Error);

#[track_caller]
pub fn refused<T: Debug>(result: Result<T>, kind: ErrorKind) -> Refusal {
    let error = result.expect_err("it should have failed");
    assert_eq!(error.kind(), kind, "{error}");
    Refusal(error)
}

impl Refusal {
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.0.to_string().contains(text), "{text:?} is not in: {}", self.0);
        self
    }

    /// The constructs around the failure.
    #[track_caller]
    pub fn within(self, path: &str) -> Self {
        assert_eq!(self.0.path().join(" > "), path, "{}", self.0);
        self.says(path)
    }

    /// The message names a line of the test that holds `code`.
    #[track_caller]
    pub fn at(self, code: &str) -> Self {
        let (file, line) = self.0.location().expect("a location");
        let source = SOURCES.iter().find(|(name, _)| file.ends_with(name));
        let text = source.and_then(|(_, source)| source.lines().nth(line as usize - 1));
        assert!(text.is_some_and(|text| text.contains(code)), "{text:?} is blamed: {}", self.0);
        let place = format!("({file}:{line})");
        self.says(&place)
    }

    /// The driver's call, and its name for the code. HIP has other names for both.
    #[track_caller]
    pub fn answered(self, call: &str, code: &str) -> Self {
        let (ours, (_, name)) = self.0.call().zip(self.0.code()).expect("a driver's error");
        assert!(ours.starts_with("hip") || (ours, name) == (call, code), "{}", self.0);
        let line = format!("{ours}: {name}");
        self.says(&line)
    }
}

/// The driver as other code sees it.
pub fn driver(device: &Device) -> Arc<dyn Driver> {
    // SAFETY: the tests pass it live handles, and memory that outlives the work.
    unsafe { internal::driver_of(device) }
}

pub fn raw(stream: &Stream) -> RawStream {
    RawStream(stream.as_raw() as usize)
}

/// A loop that counts `x` up to `to`. Its cap is small enough for every lowering and driver.
#[track_caller]
pub fn count(rig: &Rig, s: &Stream, x: &Buffer<i32>, to: i32) -> Result<()> {
    s.while_loop("count", x.less(to), Loop::capped(16), |s| rig.kernels.add(s, x, 1)).map(drop)
}

/// Asserts that the rig's stream is out of capture mode, and records and runs a loop on it.
pub fn records_again(rig: &Rig) -> Outcome {
    assert_eq!(driver(&rig.device).capture_state(raw(&rig.stream))?, CaptureState::Idle);
    let x = rig.stream.zeros(1)?;
    let report = rig.run(&rig.capture(|s| count(rig, s, &x, 3))?)?;
    assert_eq!((report.loops[0].iterations, rig.stream.read(&x)?[0]), (3, 3));
    Ok(())
}

/// Runs a test on an instrumented device, then asserts that its stream works and nothing leaked.
pub fn harmless(rig: &Rig, test: impl FnOnce(&Rig, &Faults) -> Outcome) -> Outcome {
    /// A GPU's kernels are slow to load, and its tests run one at a time.
    static IDLE: Mutex<Vec<(Device, Rig, Faults)>> = Mutex::new(Vec::new());

    let idle = IDLE.lock()?.extract_if(.., |(device, ..)| *device == rig.device).next();
    let (counted, faults) = match idle {
        Some((_, counted, faults)) => (Rig { lowering: rig.lowering, ..counted }, faults),
        None => rig.instrumented()?,
    };
    let before = faults.live();
    let outcome = test(&counted, &faults);
    if !matches!(outcome, Err(crate::support::Problem::Failed(_))) {
        faults.clear();
        records_again(&counted)?;
        faults.check_released(before)?;
        counted.device.take_background_error().map_or(Ok(()), Err)?;
        if !rig.is_cpu() {
            IDLE.lock()?.push((rig.device.clone(), counted, faults));
        }
    }
    outcome
}

/// Skips a slow test on the GPU target that differs from the full one by a few nodes alone.
pub fn need_distinct_target(rig: &Rig) -> Outcome {
    let can = rig.device.features();
    need(rig.is_cpu() || can.switch_nodes || !can.conditional_nodes, "slow, and run on cuda::full")
}

/// Runs the calling test again in a child process with these variables, where it calls `test`.
pub fn in_a_child(variables: &[(&str, &str)], test: impl FnOnce() -> Outcome) -> Outcome {
    const CHILD: &str = "GRAPHLOOP_TEST_CHILD";
    if std::env::var_os(CHILD).is_some() {
        return test();
    }
    let mut child = Command::new(std::env::current_exe()?);
    child.args(["--exact", std::thread::current().name().expect("the test's name")]);
    let output = child.env(CHILD, "1").envs(variables.iter().copied()).output()?;
    let [out, errors] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    eprint!("{errors}");
    assert!(output.status.success() && out.contains(" 1 passed"), "{}:\n{out}", output.status);
    Ok(())
}
