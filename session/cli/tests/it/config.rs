use crate::support::{Finished, Project, model_section};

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
fn g14_a_wrong_setting_of_a_family_is_named_by_its_line_and_shows_no_secret() {
    let model = |url| model_section("default", "openai", url);
    let good = model("https://provider.test/v1");
    let (engine, server) = ("[policy]\ncommand = ['/p']\n", "[mcp.servers.s]\n");
    let (local, remote) =
        (format!("{server}command = ['a']\n"), format!("{server}url = 'https://a.test'\n"));
    for (start, rest, line, complaint) in [
        ("[approvals]\n", "expiry = '0s'", 2, "more than zero"),
        ("[denials]\n", "total = 0", 2, "nonzero"),
        ("[grant.own]\n", "deny = ['x y']", 2, "bad rule"),
        ("[budget]\n", "cost = nan", 2, "must be from 0"),
        ("[bridge]\n", "max_model_calls = 0", 2, "nonzero"),
        ("[bridge]\n", "header_timeout = '2h'", 2, ""),
        ("[bridge]\n", "body = 1", 2, "unknown field"),
        ("[bridge.supervision]\n", "probe_interval = '0s'", 2, ""),
        ("[bridge.supervision]\n", "health = 'http://page.example:80/'", 2, ""),
        ("[policy]\n", "", 1, "missing field `command`"),
        ("[policy]\n", "command = []", 2, "absolute path"),
        ("[policy]\n", "command = ['policyd']", 2, "absolute path"),
        (engine, "sha256 = 'abc'", 3, "64 hexadecimal digits"),
        (engine, "timeout = '0s'", 3, "a time such as"),
        (engine, "max_queued = 0", 3, "nonzero"),
        (engine, "timeuot = '1s'", 3, "unknown field"),
        (&model("http://provider.test/v1"), "", 3, "must be https"),
        (&model("https://me:hunter2@provider.test"), "", 3, "no credentials"),
        (&model("https://provider.test/?key=hunter2"), "", 3, ""),
        (&good.replace("openai", "other"), "", 2, "`anthropic`"),
        (&good.replace("real-default", ""), "", 4, "must not be empty"),
        (&good, "max_output_tokens = 0", 6, "nonzero"),
        (&good, "betas = ['a b']", 6, "no spaces"),
        (&good, "prices = { input = -1, output = 1 }", 6, "must be from 0"),
        (&good, "api_key = 'hunter2'", 6, "unknown field"),
        // This message quotes the value.
        (&good, "betas = 'sk-hunter2-0123456789abcdef'", 6, "***"),
        (server, "", 1, "either a `command` or a `url`"),
        (server, "command = []", 2, "must start with a program"),
        (server, "url = 'http://example.com'", 2, "must be https"),
        (server, "url = 'https://me:hunter2@example.com'", 2, "no user or password"),
        (&local, "url = 'https://example.com'", 1, "either a `command` or a `url`"),
        (&local, "token_env = 'A'", 1, "go with `url`"),
        (&local, "env = ['A=b']", 3, "name alone"),
        (&local, "timeout = '0s'", 3, "more than zero"),
        (&local, "revision = '2020'", 3, "2025-11-25"),
        (&local, "args = []", 3, "unknown field `args`"),
        (&local, "[mcp.servers.'a.b']\ncommand = ['a']", 3, "a server's name is"),
        (&remote, "env = ['A']", 1, "go with `command`"),
        (&remote, "header_env = { 'a b' = 'A' }", 1, "name of a header"),
    ] {
        // After an empty line, so that a table's own line differs from that of the whole file.
        let refused = check(format!("\n{start}{rest}"), &["host.ping"]);
        refused.assert_fails(2, &format!("réglages.toml: line {},", line + 1));
        refused.assert_fails(2, complaint);
        assert!(!refused.stderr.contains("hunter2"), "{refused:?}");
    }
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
