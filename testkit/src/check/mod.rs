//! The handler check: one request, revoked at every await point for every reason.

mod fault;
mod judge;
mod run;
mod trial;

use tenure_kernel::Reason;

use crate::{REASONS, report_cases};
pub use fault::{Counterexample, Fault};
pub use trial::Trial;

/// What a passed check covered.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Coverage {
    /// How many times the request was run.
    pub runs: usize,
    /// At how many points it was revoked.
    pub points: usize,
    /// The reasons that it was seen to end with, each once.
    pub reasons: Vec<Reason>,
    /// How many runs were revoked past the gate. Every handler can be revoked at the gate, so this
    /// is what shows that the check reached a wait in the body.
    pub after_gate: usize,
    /// How many runs were revoked once an effect had begun.
    pub after_effect: usize,
}

/// Revokes a request at every await point, for every reason, and fails the test on any [`Fault`].
///
/// `trial` is called for each run, and should make a fresh world. The first run is left alone. The
/// next are revoked after no [step](crate::Harness), then after one, and so on until the request
/// settles first, so the failure that is reported is the shortest. The number of runs is
/// [reported](report_cases).
///
/// ```
/// use std::sync::{Arc, Mutex};
///
/// use serde_json::json;
/// use tenure_kernel::{Context, Handler};
/// use tenure_testkit::{Trial, check_handler};
///
/// fn save(notes: Arc<Mutex<Vec<String>>>) -> Handler {
///     Handler::define("notes.save").build(move |cx: Context, note: String| {
///         let notes = notes.clone();
///         async move { cx.blocking_effect(move || notes.lock().unwrap().push(note)).await }
///     })
/// }
///
/// check_handler(|| {
///     let notes = Arc::new(Mutex::new(Vec::new()));
///     Trial::new(save(notes.clone()), json!("milk")).watch(move || notes.lock().unwrap().clone())
/// });
/// ```
///
/// # Limits
/// - Only the waits that this request reaches are tried, and it may take at most 1,000 steps.
/// - Once an effect has begun, any change before the reply passes for a part of it.
/// - A thread or process that the handler starts is seen only through the trial's probes. What
///   it does after the reply is seen only in [real time](Trial::real_time), and within 200 ms.
///
/// # Panics
/// With the [`Counterexample`], if there is one; and as [`HarnessBuilder::build`](crate::HarnessBuilder::build).
#[track_caller]
pub fn check_handler(trial: impl FnMut() -> Trial) -> Coverage {
    match try_check_handler(trial) {
        Ok(coverage) => {
            report_cases(coverage.runs);
            coverage
        }
        Err(counterexample) => panic!("{counterexample}"),
    }
}

/// As [`check_handler`], but returns the counter-example. In a property test, `?` hands it to
/// proptest, which then shrinks the params too.
///
/// ```
/// use serde_json::json;
/// use tenure_kernel::{Context, Handler};
/// use tenure_testkit::{Fault, Trial, try_check_handler};
///
/// let careless = Handler::define("jobs.run").build(|_: Context, ()| async {
///     tokio::spawn(std::future::pending::<()>()); // It should be `cx.spawn`.
///     Ok(())
/// });
/// let found = try_check_handler(|| Trial::new(careless.clone(), json!(null))).unwrap_err();
/// assert_eq!(found.fault(), Fault::EscapedTask);
/// ```
#[track_caller]
pub fn try_check_handler(mut trial: impl FnMut() -> Trial) -> Result<Coverage, Counterexample> {
    run::run(trial(), None, true)?;
    let mut coverage =
        Coverage { runs: 1, points: 0, reasons: Vec::new(), after_gate: 0, after_effect: 0 };
    loop {
        let mut revoked = false;
        for &reason in REASONS {
            coverage.runs += 1;
            // Once for each point is enough, since it takes real time.
            let lingers = REASONS.first() == Some(&reason);
            if let Some(reached) = run::run(trial(), Some((coverage.points, reason)), lingers)? {
                revoked = true;
                coverage.after_gate += usize::from(reached.body);
                coverage.after_effect += usize::from(reached.effect);
                if !coverage.reasons.contains(&reason) {
                    coverage.reasons.push(reason);
                }
            }
        }
        if !revoked {
            return Ok(coverage);
        }
        coverage.points += 1;
    }
}
