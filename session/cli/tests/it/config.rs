use crate::support::{Finished, Project};

fn check(config: impl AsRef<[u8]>, args: &[&str]) -> Finished {
    let project = Project::new();
    project.write("../réglages.toml", config);
    project.tenure(&[&["check", "--config", "../réglages.toml"], args].concat())
}

const CONFIG: &str = "[grant]\nallow = [\n  \"fs.read\",\n]\ndeny = [\"fs.read:.env\"]\n";

#[test]
fn flags_add_to_the_config_file_however_it_was_saved() {
    let saved = [CONFIG.to_owned(), format!("\u{feff}{CONFIG}"), CONFIG.replace('\n', "  \r\n")];
    for config in saved {
        assert_eq!(check(&config, &["fs.read", "a"]).success(), "allow fs.read\n");
        assert_eq!(
            check(&config, &["--allow", "fs.*", "fs.read", ".env"]).stdout,
            "deny fs.read:.env\n"
        );
        assert_eq!(
            check(&config, &["--allow", "fs.write", "fs.write", "a"]).success(),
            "allow fs.write\n"
        );
    }
}

#[test]
fn g10_a_config_file_grants_nothing_unless_it_is_named() {
    let project = Project::new();
    project.write("tenure.toml", CONFIG).write(".tenure.toml", CONFIG);
    assert_eq!(project.tenure(&["check", "fs.read", "a"]).status, 1);
}

#[test]
fn a_mistake_in_the_config_file_names_its_line() {
    for (config, complaint) in [
        (&b"[grant]\n\nalow = []"[..], "line 3"),
        (b"\n[grants]", "line 2"),
        (b"[grant]\r\nallow = \"fs.read\"\r\n", "line 2"),
        (b"[grant]\nallow = [\n'fs.read',\n'fs.raed']", "line 4: bad rule"),
        (b"[grant]\nask = ['fs.read:']", "line 2, column 8: bad rule"),
        (b"[grant]\ndeny = ['fs.read:[']", "line 2: bad rule"),
        (b"[limits]\nmax_nesting = 129", "from 2 to 128"),
        (b"[budget]\ncalls = -1", "line 2"),
        (b"[exec]\nenv = ['A=b']", "line 2"),
        (b"# one\n# caf\xE9", "line 2 is not UTF-8"),
        (b"[limits]\nmax_in_fligth = 1", "line 2, column 1: unknown field `max_in_fligth`"),
        (
            b"[limits]\nmax_in_fligth = 1",
            "`max_batch`, `max_held_bytes`, `max_connections`, `max_in_flight`",
        ),
        (b"[exec]\nsandbox = false", "line 2, column 1: unknown field `sandbox`"),
        (b"\nagents = 3", "line 2, column 10: expected a table"),
    ] {
        check(config, &["host.ping"]).assert_fails(2, complaint);
    }
    Project::new()
        .tenure(&["check", "--config", "/dev/zero", "host.ping"])
        .assert_fails(2, "over the limit of 1048576 bytes");
}

#[test]
fn limits_and_budgets_come_from_the_config_file() {
    let guest = r#"
import tenure
for params in [{"a": "x" * 2000}, {"a": {"b": {}}}, {}, {}]:
    try:
        print(tenure.call("host.ping", params))
    except tenure.Error as error:
        print(error.kind)
"#;
    let project = Project::new();
    project.write(
        "../tenure.toml",
        "[limits]\nmax_frame_bytes = 1024\nmax_nesting = 3\n[budget]\ncalls = 1",
    );
    let run = project.tenure(&["run", "--config", "../tenure.toml", "--", "python3", "-c", guest]);
    assert_eq!(run.success(), "too_large\nparse_error\n{}\nover_budget\n");
}
