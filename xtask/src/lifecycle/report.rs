//! The checks, grouped by guarantee.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::process::ExitCode;

use serde::Serialize;

use super::check::{Check, Scenario, guarantees};

const GUARANTEES: [&str; 14] = [
    "Unforgeable",
    "Factory only",
    "Revocation is immediate and final",
    "Settlement revokes",
    "Nothing outlives its owner",
    "Exactly one outcome",
    "Stale handles are harmless",
    "Authority only narrows",
    "Identity comes from the scope",
    "Fail closed",
    "Terminal is one-way",
    "Teardown finishes",
    "Authority is never stored",
    "Everything is bounded",
];

#[derive(Serialize)]
pub(super) struct Report<'a> {
    passed: bool,
    guarantees: Vec<Row<'a>>,
    scenarios: Vec<&'a Scenario>,
    /// Each reason why the run did not pass.
    problems: Vec<String>,
    tests: usize,
    cases: u64,
}

#[derive(Serialize)]
struct Row<'a> {
    number: usize,
    name: &'static str,
    result: &'static str,
    cases: u64,
    checks: Vec<&'a Check>,
}

impl<'a> Report<'a> {
    pub(super) fn new(checks: &'a [Check]) -> Self {
        let rows = (1..).zip(GUARANTEES).map(|(number, name)| Row::new(number, name, checks));
        let rows: Vec<_> = rows.collect();
        let mut scenarios: Vec<_> = checks.iter().flat_map(|check| &check.scenarios).collect();
        scenarios.sort_by_key(|scenario| scenario.name.to_lowercase());

        let mut problems = Vec::new();
        for Check { package, test, passed, output, .. } in checks {
            if !passed {
                problems.push(format!("{package} {test} failed:\n{}", output.trim()));
            }
            if guarantees(test).any(|number| !(1..=GUARANTEES.len()).contains(&number)) {
                problems.push(format!("{package} {test} names a guarantee that does not exist"));
            }
        }
        for Row { number, .. } in rows.iter().filter(|row| row.checks.is_empty()) {
            problems
                .push(format!("guarantee {number} has no check: name a test `g{number:02}_...`"));
        }
        if scenarios.is_empty() {
            problems.push("no scenario on real processes was reported".to_owned());
        }
        let unclean = scenarios.iter().filter(|scenario| !scenario.is_clean());
        problems
            .extend(unclean.map(|scenario| format!("`{}` left something behind", scenario.name)));

        let (tests, cases) = (checks.len(), checks.iter().map(|check| check.cases).sum());
        Self { passed: problems.is_empty(), guarantees: rows, scenarios, problems, tests, cases }
    }

    pub(super) fn exit_code(&self) -> ExitCode {
        if self.passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

impl<'a> Row<'a> {
    fn new(number: usize, name: &'static str, all: &'a [Check]) -> Self {
        let is_about = |check: &&Check| guarantees(&check.test).any(|named| named == number);
        let checks: Vec<_> = all.iter().filter(is_about).collect();
        let result = match checks.iter().all(|check| check.passed) {
            _ if checks.is_empty() => "unchecked",
            true => "pass",
            false => "fail",
        };
        Self { number, name, result, cases: checks.iter().map(|check| check.cases).sum(), checks }
    }

    /// Such as `exec (ending), kernel (loom, model)`.
    fn checked_by(&self) -> String {
        let mut packages = BTreeMap::<&str, BTreeSet<&str>>::new();
        for check in &self.checks {
            let package = check.package.strip_prefix("tenure-").unwrap_or(&check.package);
            packages.entry(package).or_default().extend(check.module());
        }
        let describe = |(package, modules): (&str, BTreeSet<&str>)| match Vec::from_iter(modules) {
            modules if modules.is_empty() => package.to_owned(),
            modules => format!("{package} ({})", modules.join(", ")),
        };
        packages.into_iter().map(describe).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for problem in &self.problems {
            writeln!(f, "{problem}\n")?;
        }
        writeln!(f, " #  {:33}  result     tests     cases  checked by", "guarantee")?;
        for row @ Row { number, name, result, cases, checks } in &self.guarantees {
            let (tests, by) = (checks.len(), row.checked_by());
            writeln!(f, "{number:2}  {name:33}  {result:9}  {tests:5}  {cases:8}  {by}")?;
        }
        writeln!(f, "\n{:37}  processes  survivors  descriptors  temporary files", "scenario")?;
        for Scenario { name, processes, survivors, descriptors, temp_files } in &self.scenarios {
            writeln!(
                f,
                "{name:37}  {processes:9}  {survivors:9}  {descriptors:11}  {temp_files:15}"
            )?;
        }
        let verdict = if self.passed { "passed" } else { "FAILED, as told above" };
        write!(f, "\n{} tests, {} cases: {verdict}", self.tests, self.cases)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(test: &str, exited_well: bool, output: &str) -> Check {
        Check::new(
            "tenure-kernel",
            test,
            exited_well,
            format!("{output}\ntest result: ok. 1 passed;"),
        )
    }

    fn scenario(survivors: u32) -> Check {
        let counts = format!("processes=4 survivors={survivors} descriptors=0 temp_files=0");
        check("endings::g05_cancel", true, &format!("scenario: a command: cancel: {counts}"))
    }

    /// A check of each guarantee, and a scenario.
    fn sound() -> Vec<Check> {
        let each =
            (1..=14).map(|number| check(&format!("model::g{number:02}_holds"), true, "cases: 10"));
        each.chain([scenario(0)]).collect()
    }

    #[track_caller]
    fn only_problem(checks: &[Check]) -> String {
        let report = Report::new(checks);
        assert_eq!((report.exit_code(), report.problems.len()), (ExitCode::FAILURE, 1));
        assert!(report.to_string().ends_with("FAILED, as told above"));
        report.problems[0].clone()
    }

    #[test]
    fn a_sound_run_has_a_row_for_each_guarantee_and_scenario() {
        let checks = sound();
        let report = Report::new(&checks);
        assert_eq!(report.exit_code(), ExitCode::SUCCESS);
        let text = report.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(text.contains("5 Nothing outlives its owner pass 2 11 kernel (endings, model) 6"));
        assert!(text.ends_with("a command: cancel 4 0 0 0 15 tests, 141 cases: passed"), "{text}");
        let json = serde_json::to_value(&report).unwrap();
        assert_eq!(json["guarantees"][13]["checks"][0]["test"], "model::g14_holds");
    }

    #[test]
    fn a_failed_test_fails_the_run_and_each_guarantee_that_it_names() {
        let mut checks = sound();
        checks.push(check("g03_g06_breaks", false, "it broke"));
        assert!(only_problem(&checks).contains("g03_g06_breaks failed:\nit broke"));
        let rows = Report::new(&checks).guarantees;
        let failed = rows.iter().filter(|row| row.result == "fail").map(|row| row.number);
        assert_eq!(failed.collect::<Vec<_>>(), [3, 6]);
    }

    #[test]
    fn a_guarantee_with_no_check_fails_the_run() {
        let mut checks = sound();
        checks.remove(12);
        assert_eq!(only_problem(&checks), "guarantee 13 has no check: name a test `g13_...`");
        assert_eq!(Report::new(&checks).guarantees[12].result, "unchecked");
    }

    #[test]
    fn a_survivor_a_lack_of_scenarios_and_an_unknown_number_each_fail_the_run() {
        let with = |extra| [sound(), vec![extra]].concat();
        assert!(only_problem(&with(scenario(1))).contains("left something behind"));
        assert!(only_problem(&sound()[..14]).contains("no scenario"));
        assert!(only_problem(&with(check("g15_new", true, ""))).contains("does not exist"));
    }
}
