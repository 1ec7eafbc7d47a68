//! The official MCP conformance suite, against the `fixture` example of `tenure-mcp`.

mod scope;

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use serde::Deserialize;

use crate::shell::{Result, cargo, command, run, target, workspace};
use crate::tools;
use scope::{EXCUSED, OUT_OF_SCOPE, REQUIRED};

const REVISIONS: [&str; 2] = ["2025-11-25", "2026-07-28"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Check {
    id: String,
    status: String,
    #[serde(default)]
    error_message: String,
}

impl Check {
    /// A warning counts: it is a SHOULD that was not met.
    fn fell_short(&self) -> bool {
        !matches!(&*self.status, "SUCCESS" | "INFO" | "SKIPPED")
    }
}

/// One required scenario on one revision.
struct Run {
    scenario: String,
    revision: &'static str,
    checks: Vec<Check>,
}

pub(crate) fn run_suite() -> Result {
    let (node, suite) = tools::mcp_conformance()?;
    run(&mut cargo(["build", "--workspace", "--locked", "--example", "fixture"]))?;
    // It ends with its input, and so with this process, however that ends.
    let mut fixture = Command::new(target().join("debug/examples/fixture"));
    let mut fixture = fixture.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut greeting = String::new();
    BufReader::new(fixture.stdout.take().ok_or("no output")?).read_line(&mut greeting)?;
    let (url, token) = greeting.trim().split_once(' ').ok_or("the fixture did not start")?;
    let suite = |args: &[&str]| {
        let mut node = command(&node, ["--import"]);
        node.arg(workspace().join("xtask/src/conformance/preload.mjs")).arg(&suite).args(args);
        node.env_clear().env("FIXTURE_URL", url).env("FIXTURE_TOKEN", token);
        node
    };

    let listing = String::from_utf8(suite(&["list", "--server"]).output()?.stdout)?;
    // Each line is like `  - ping [2025-06-18,2025-11-25]`.
    let scenarios =
        listing.lines().filter_map(|line| line.trim().strip_prefix("- ")?.split_once(' '));
    let scenarios: Vec<_> = scenarios.collect();
    let (results, mut runs) = (target().join("conformance"), Vec::new());
    if results.exists() {
        fs::remove_dir_all(&results)?;
    }
    for revision in REVISIONS {
        let folder = results.join(revision);
        fs::create_dir_all(&folder)?;
        let log = fs::File::create(folder.join("log"))?;
        let mut all =
            suite(&["server", "--suite", "all", "--spec-version", revision, "--url", url]);
        // Its status also counts what is out of scope, so the results decide.
        all.arg("--output-dir").arg(&folder).stdout(log.try_clone()?).stderr(log).status()?;
        for (scenario, revisions) in &scenarios {
            if REQUIRED.contains(scenario) && revisions.contains(revision) {
                let checks = read_checks(&folder, scenario)?;
                runs.push(Run { scenario: (*scenario).to_owned(), revision, checks });
            }
        }
    }
    let ended = fixture.wait()?;

    report(&runs);
    let mut problems = problems(&scenarios.iter().map(|(name, _)| *name).collect(), &runs);
    problems.extend((!ended.success()).then(|| format!("the fixture failed ({ended})")));
    if problems.is_empty() {
        return Ok(());
    }
    Err(format!("{}\nthe results are in {}", problems.join("\n"), results.display()).into())
}

/// The suite writes each scenario's checks to `server-SCENARIO-TIME/checks.json`.
fn read_checks(folder: &Path, scenario: &str) -> Result<Vec<Check>> {
    let prefix = format!("server-{scenario}-");
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.strip_prefix(&prefix).is_some_and(|time| time.starts_with(char::is_numeric)) {
            return Ok(serde_json::from_slice(&fs::read(entry.path().join("checks.json"))?)?);
        }
    }
    Ok(Vec::new())
}

fn names(table: &'static [(&str, &[&str])]) -> impl Iterator<Item = &'static str> {
    table.iter().flat_map(|(_, names)| names.iter().copied())
}

fn problems(offered: &BTreeSet<&str>, runs: &[Run]) -> Vec<String> {
    let listed: BTreeSet<_> = names(OUT_OF_SCOPE).chain(REQUIRED.iter().copied()).collect();
    let unlisted = offered.difference(&listed).map(|name| format!("{name} is not in scope.rs"));
    let gone = listed.difference(offered).map(|name| format!("the suite has no {name}"));
    let unrun = REQUIRED.iter().filter(|name| !runs.iter().any(|run| run.scenario == **name));
    let mut problems: Vec<_> =
        unlisted.chain(gone).chain(unrun.map(|name| format!("{name} was not run"))).collect();

    let mut unneeded: BTreeSet<_> = names(EXCUSED).collect();
    for Run { scenario, revision, checks } in runs {
        if !checks.iter().any(|check| check.status == "SUCCESS" || check.fell_short()) {
            problems.push(format!("{scenario} on {revision} checked nothing"));
        }
        for Check { id, error_message, .. } in checks.iter().filter(|check| check.fell_short()) {
            unneeded.remove(&**id);
            if !names(EXCUSED).any(|excused| excused == id) {
                problems.push(format!("{scenario} on {revision} failed {id}: {error_message}"));
            }
        }
    }
    problems.extend(unneeded.iter().map(|id| format!("{id} is excused, but did not fall short")));
    problems
}

fn report(runs: &[Run]) {
    println!("{:46}{:12}passed  fell short", "scenario", "revision");
    for Run { scenario, revision, checks } in runs {
        let passed = checks.iter().filter(|check| check.status == "SUCCESS").count();
        let short = checks.iter().filter(|check| check.fell_short()).count();
        println!("{scenario:46}{revision:12}{passed:6}{short:12}");
    }
    for (heading, table) in [("Excused checks", EXCUSED), ("Out of scope", OUT_OF_SCOPE)] {
        for (reason, names) in table {
            println!("\n{heading}: {reason}\n  {}", names.join("\n  "));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(id: &str, status: &str) -> Check {
        Check { id: id.to_owned(), status: status.to_owned(), error_message: String::new() }
    }

    fn problems_after(change: fn(&mut BTreeSet<&str>, &mut Vec<Run>)) -> usize {
        let mut offered = names(OUT_OF_SCOPE).chain(REQUIRED.iter().copied()).collect();
        let passing = |name: &&str| Run {
            scenario: (*name).to_owned(),
            revision: REVISIONS[0],
            checks: vec![check("it", "SUCCESS")],
        };
        let mut runs: Vec<_> = REQUIRED.iter().map(passing).collect();
        runs[0].checks.extend(names(EXCUSED).map(|id| check(id, "FAILURE")));
        change(&mut offered, &mut runs);
        problems(&offered, &runs).len()
    }

    #[test]
    fn whatever_is_not_accounted_for_is_a_problem() {
        assert_eq!(problems_after(|_, _| {}), 0);
        assert_eq!(problems_after(|offered, _| _ = offered.insert("new")), 1);
        assert_eq!(problems_after(|offered, _| _ = offered.pop_first()), 1);
        assert_eq!(problems_after(|_, runs| _ = runs.pop()), 1);
        assert_eq!(problems_after(|_, runs| runs[1].checks[0].status = "SKIPPED".into()), 1);
        assert_eq!(problems_after(|_, runs| runs[1].checks.push(check("it", "FAILURE"))), 1);
        assert_eq!(problems_after(|_, runs| runs[1].checks.push(check("it", "WARNING"))), 1);
        assert_eq!(problems_after(|_, runs| _ = runs[0].checks.pop()), 1);
    }
}
