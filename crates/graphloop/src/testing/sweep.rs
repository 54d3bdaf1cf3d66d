//! Fails each driver call of a scenario in turn.

use super::{Fault, Faults, Resources};
use crate::{Error, ErrorKind, Result};

impl Faults {
    /// Runs `scenario` again and again. Its first driver call fails, then its second, and so on to
    /// its last: each once, and then together with all later calls. After each such run it checks
    /// that:
    ///
    /// - the injected error came back from the scenario or, if the call had no caller to fail,
    ///   through [`Device::take_background_error`](crate::Device::take_background_error);
    /// - all that the scenario created was released;
    /// - the scenario succeeds when it runs again without a fault.
    ///
    /// The scenario passes errors on with `?` or [`Error::other`], and asserts its own results. It
    /// may borrow streams, buffers and modules, which shows that they outlast the failures.
    /// The result is the number of calls that were made to fail.
    ///
    /// # Errors
    ///
    /// At the first check that does not hold. The error names the call and its number, so that
    /// [`Fault::nth`] can repeat the run.
    pub fn sweep(&self, scenario: impl FnMut() -> Result<()>) -> Result<u64> {
        self.sweep_every(1, scenario)
    }

    /// As [`sweep`](Self::sweep), for a slow scenario: it fails the first call and then every
    /// `stride`th.
    ///
    /// # Errors
    ///
    /// Also if `stride` is 0.
    pub fn sweep_every(
        &self,
        stride: u64,
        mut scenario: impl FnMut() -> Result<()>,
    ) -> Result<u64> {
        if stride == 0 {
            return Err(Error::invalid("a sweep's stride is 1 or more"));
        }
        let before = self.live();
        self.clear();
        self.run_clean(before, &mut scenario).map_err(|why| broken("without a fault", &why))?;
        let mut swept = 0u64;
        loop {
            let number = stride.saturating_mul(swept).saturating_add(1);
            let once = Fault::nth(number, Fault::UNKNOWN);
            let mut was_reached = false;
            for (fault, others) in [(once.clone(), ""), (once.persistent(), " and all later ones")]
            {
                self.fail(fault)?;
                let checked = self.run_faulty(before, &mut scenario);
                let checked = checked.and_then(|()| self.run_clean(before, &mut scenario));
                let call = self.injected();
                was_reached |= call.is_some();
                checked.map_err(|why| {
                    let call = call.unwrap_or("never reached");
                    broken(&format!("after a fault in call {number} ({call}){others}"), &why)
                })?;
            }
            if !was_reached {
                return Ok(swept);
            }
            swept += 1;
        }
    }

    fn run_faulty(&self, before: Resources, scenario: Scenario<'_>) -> Verdict {
        let errors = self.run(before, scenario)?;
        let injected = self.injected();
        let is_first = |error: &Error| injected_call(error) == injected || self.controls.raced();
        match errors.iter().find(|error| injected_call(error).is_none()) {
            Some(other) => Err(format!("another error was reported: {other}")),
            None if injected.is_none() || errors.iter().any(is_first) => Ok(()),
            None => Err(errors.first().map_or("the error was lost".into(), |later| {
                format!("a later error took its place: {later}")
            })),
        }
    }

    fn run_clean(&self, before: Resources, scenario: Scenario<'_>) -> Verdict {
        let errors = self.run(before, scenario)?;
        errors.first().map_or(Ok(()), |error| Err(format!("the scenario does not work: {error}")))
    }

    /// Runs the scenario until all its releases are done, and returns the errors that it reported.
    fn run(&self, before: Resources, scenario: Scenario<'_>) -> Verdict<Vec<Error>> {
        let returned = scenario().err();
        let released = self.check_released(before);
        self.clear();
        released.map_err(|leak| leak.brief())?;
        let background = self.device().and_then(|device| device.take_background_error());
        Ok(returned.into_iter().chain(background).collect())
    }
}

type Scenario<'a> = &'a mut dyn FnMut() -> Result<()>;
type Verdict<T = ()> = std::result::Result<T, String>;

/// The call that a sweep's fault made fail, if that is this error or lies behind it.
fn injected_call(error: &Error) -> Option<&str> {
    let first: &(dyn std::error::Error + 'static) = error;
    std::iter::successors(Some(first), |error| error.source())
        .filter_map(|error| error.downcast_ref::<Error>())
        .find(|error| error.code().is_some_and(|(code, _)| code == Fault::UNKNOWN))?
        .call()
}

fn broken(when: &str, why: &str) -> Error {
    Error::new(ErrorKind::Other, format!("{when}, {why}"))
}
