//! Property tests that give the same cases on every run.

use std::cell::Cell;
use std::env;
use std::ffi::OsString;
use std::str::FromStr;

use proptest::strategy::Strategy;
use proptest::test_runner::{
    Config, RngSeed, TestCaseError, TestCaseResult, TestError, TestRunner,
};

const SEED: &str = "TENURE_SEED";
const CASES: &str = "TENURE_CASES";
const DEFAULT_SEED: u64 = 1;

/// The seed and the number of cases of one property test.
///
/// `TENURE_SEED` and `TENURE_CASES` override the defaults, to replay or to deepen a run. No failure
/// file is written: a failure says how to replay it.
///
/// ```
/// use proptest::prelude::*;
/// use tenure_testkit::Seeded;
///
/// Seeded::cases(64).check(any::<u8>(), |number| {
///     prop_assert_eq!(number.reverse_bits().reverse_bits(), number);
///     Ok(())
/// });
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seeded {
    seed: u64,
    count: u32,
}

impl Seeded {
    /// Settings for `default` cases, unless the environment says otherwise.
    ///
    /// # Panics
    /// If `TENURE_SEED` is not a `u64`, or `TENURE_CASES` is not a positive `u32`.
    #[track_caller]
    pub fn cases(default: u32) -> Self {
        match Self::parse(env::var_os(SEED), env::var_os(CASES), default) {
            Ok(seeded) => seeded,
            Err(message) => panic!("{message}"),
        }
    }

    fn parse(
        seed: Option<OsString>,
        cases: Option<OsString>,
        default: u32,
    ) -> Result<Self, String> {
        let seed = number(SEED, seed, 0, u64::MAX)?.unwrap_or(DEFAULT_SEED);
        let count = number(CASES, cases, 1, u32::MAX)?.unwrap_or(default);
        Ok(Self { seed, count })
    }

    /// The seed.
    pub fn seed(self) -> u64 {
        self.seed
    }

    /// How many cases to run.
    pub fn count(self) -> u32 {
        self.count
    }

    /// The settings as proptest takes them, for `#![proptest_config(..)]`.
    pub fn config(self) -> Config {
        Config {
            cases: self.count,
            rng_seed: RngSeed::Fixed(self.seed),
            failure_persistence: None,
            ..Config::default()
        }
    }

    /// A runner with these settings. [`check`](Self::check) is shorter for most tests.
    pub fn runner(self) -> TestRunner {
        TestRunner::new(self.config())
    }

    /// The sentence that tells how to repeat this run, for a failure's message.
    pub fn replay(self) -> String {
        format!("Replay it with {SEED}={} {CASES}={}.", self.seed, self.count)
    }

    /// Runs `test` on values from `strategy`, then [reports](report_cases) how many passed.
    ///
    /// # Panics
    /// If `test` fails or panics. The message has the shrunk input and says how to replay it.
    #[track_caller]
    pub fn check<S: Strategy>(self, strategy: S, test: impl Fn(S::Value) -> TestCaseResult) {
        let passed = Cell::new(0);
        let verdict = self.runner().run(&strategy, |value| {
            test(value)?;
            passed.set(passed.get() + 1);
            Ok::<_, TestCaseError>(())
        });
        match verdict {
            Ok(()) => report_cases(passed.get()),
            Err(TestError::Fail(why, input)) => {
                panic!("{why}\nsmallest failing input: {input:#?}\n{}", self.replay())
            }
            Err(TestError::Abort(why)) => panic!("the run was given up: {why}\n{}", self.replay()),
        }
    }
}

/// Prints `cases: N` on a line of its own, which is how a test tells a report what it really ran.
#[allow(clippy::print_stdout, reason = "the test harness captures the line")]
pub fn report_cases(count: usize) {
    println!("cases: {count}");
}

/// Reads a variable as a number. An empty one counts as unset, as CI templates often leave it.
fn number<N>(name: &str, value: Option<OsString>, min: N, max: N) -> Result<Option<N>, String>
where
    N: FromStr + PartialOrd + std::fmt::Display,
{
    let Some(value) = value.filter(|value| !value.is_empty()) else { return Ok(None) };
    match value.to_str().and_then(|text| text.trim().parse().ok()) {
        Some(number) if number >= min => Ok(Some(number)),
        _ => Err(format!(
            "{name} is {value:?}: set it to a whole number from {min} to {max}, or unset it"
        )),
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use proptest::prelude::*;

    use super::*;

    fn parse(seed: &str, cases: &str) -> Result<Seeded, String> {
        Seeded::parse(Some(seed.into()), Some(cases.into()), 7)
    }

    fn values(seed: u64) -> Vec<u64> {
        let seen = RefCell::new(Vec::new());
        Seeded { seed, count: 8 }.check(any::<u64>(), |value| {
            seen.borrow_mut().push(value);
            Ok(())
        });
        seen.into_inner()
    }

    #[test]
    fn the_environment_overrides_the_defaults_unless_it_is_empty() {
        assert_eq!(parse("0", " 12 "), Ok(Seeded { seed: 0, count: 12 }));
        assert_eq!(parse("", ""), Ok(Seeded { seed: DEFAULT_SEED, count: 7 }));
    }

    #[test]
    fn a_bad_value_is_named_with_its_variable_and_range() {
        let seed = parse("0x1f", "1").unwrap_err();
        assert!(seed.starts_with("TENURE_SEED is \"0x1f\": set it to a whole number"), "{seed}");
        for cases in ["0", "-1", "many", "4294967296"] {
            assert!(parse("1", cases).unwrap_err().contains("from 1 to 4294967295"));
        }
    }

    #[test]
    fn the_seed_alone_decides_the_cases() {
        assert_eq!(values(3).len(), 8);
        assert_eq!(values(3), values(3));
        assert_ne!(values(3), values(4));
    }

    #[test]
    #[should_panic(expected = "input: 10\nReplay it with TENURE_SEED=5 TENURE_CASES=64.")]
    fn a_failure_is_shrunk_and_says_how_to_replay_it() {
        Seeded { seed: 5, count: 64 }.check(0..1000, |number| {
            prop_assert!(number < 10);
            Ok(())
        });
    }
}
