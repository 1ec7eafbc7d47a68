//! The `[llm]` section, and model calls from a guest.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Finished, Project, model_section};
use crate::upstream::{GREETING, KEY, Upstream};

// Elsewhere, `SSL_CERT_FILE` does not choose the roots.
#[cfg(target_os = "linux")]
mod tls;

const GUEST: &str = r#"
const content = "plum-orchard-7 and quince-garden-8";
for (let i = 0; i < 2; i++) {
  try {
    const reply = await host.call("llm.chat", {max_tokens: 10, messages: [{role: "user", content}]});
    console.log(JSON.stringify(reply.choices[0].message.content));
  } catch (error) {
    console.log(JSON.stringify(error.message));
  }
}"#;

fn section(url: &str) -> String {
    model_section("default", "openai", url)
}

fn with_config(project: &Project, config: &str, args: &[&str]) -> Command {
    project.write("../tenure.toml", config);
    let mut command = project.command(args);
    command.arg("--config").arg(project.beside("tenure.toml")).env_remove("MODEL_KEY");
    command
}

fn guest(project: &Project, config: &str) -> Command {
    project.write("guest.js", GUEST);
    with_config(project, config, &["eval", "--allow", "llm.*:default", "guest.js"])
}

fn says(line: &Value, text: &str) -> bool {
    line.as_str().unwrap().contains(text)
}

#[test]
fn a_guest_gets_the_configured_model_and_the_hosts_variables_are_masked() {
    let (project, upstream) = (Project::new(), Upstream::start());
    let config = format!(
        "\u{feff}[llm]\r\nmask_env = ['PLAIN']\r\n{}metadata = {{ team = 'a' }}\n",
        section(&upstream.url())
    );
    let mut command = guest(&project, &config);
    command.env("MODEL_KEY", format!("{KEY}\n"));
    command.env("DEPLOY_TOKEN", "plum-orchard-7").env("PLAIN", "quince-garden-8");
    let proxy = Upstream::start();
    command.env("http_proxy", proxy.url()).env("HTTP_PROXY", proxy.url());
    command.env_remove("no_proxy").env_remove("NO_PROXY");
    assert_eq!(Finished::of(&mut command).json_lines(), [GREETING, GREETING]);
    let body = &upstream.seen()[0].body;
    let content = body["messages"][0]["content"].as_str().unwrap();
    assert!(content.split(" and ").map(|it| it.starts_with("MASKED_SECRET_")).eq([true; 2]));
    assert_eq!(
        *body,
        json!({"model": "real-default", "max_tokens": 10, "metadata": {"team": "a"},
            "messages": [{"role": "user", "content": content}]})
    );
    assert!(proxy.seen().is_empty());
}

#[test]
fn g08_a_cost_budget_is_in_the_currency_of_the_prices() {
    let (project, upstream) = (Project::new(), Upstream::start());
    let config = format!(
        "[budget]\ncost = 0.015\n{}prices = {{ input = 0, output = 1000 }}\n",
        section(&upstream.url())
    );
    let lines = Finished::of(guest(&project, &config).env("MODEL_KEY", KEY)).json_lines();
    assert_eq!(lines[0], GREETING);
    assert!(says(&lines[1], "has 8000 of 15000 left, and this needs 10000"), "{lines:?}");
}

#[test]
fn a_missing_key_or_section_fails_only_the_calls_that_need_it() {
    let (project, upstream) = (Project::new(), Upstream::start());
    let lines = Finished::of(&mut guest(&project, &section(&upstream.url()))).json_lines();
    assert!(says(&lines[0], "variable MODEL_KEY is unset"), "{lines:?}");
    assert!(upstream.seen().is_empty());
    let lines = Finished::of(&mut guest(&project, "")).json_lines();
    assert!(says(&lines[0], "[llm.models.default]"), "{lines:?}");
}

#[test]
fn the_config_sets_betas_provider_tools_and_the_name_of_the_limit() {
    let (project, upstream) = (Project::new(), Upstream::start());
    let (openai, anthropic) =
        (section(&upstream.url()), model_section("deep", "anthropic", &upstream.url()));
    let config = format!(
        "{openai}output_limit_field = 'max_completion_tokens'\n\
         {anthropic}betas = ['a', 'b']\nprovider_tools = true"
    );
    project.write(
        "guest.js",
        r#"const request = {messages: [], tools: [{type: "web_search_20250305"}]};
        await host.call("llm.chat", request).catch(error => console.log(error.kind));
        await host.call("llm.chat", {messages: [], max_tokens: 9});
        await host.call("llm.messages", {...request, model: "deep"});"#,
    );
    let mut command = with_config(&project, &config, &["eval", "--allow", "llm.*", "guest.js"]);
    assert_eq!(Finished::of(command.env("MODEL_KEY", KEY)).success(), "denied\n");
    let seen = upstream.seen();
    assert_eq!(seen[0].body["max_completion_tokens"], 9);
    assert_eq!(seen[1].headers["anthropic-beta"], "a,b");
}
