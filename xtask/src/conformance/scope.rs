//! Which of the suite's scenarios must pass, and why the others need not.

/// Each must pass, on each revision that has it.
pub(super) const REQUIRED: &[&str] = &[
    "caching",
    "dns-rebinding-protection",
    "http-custom-header-server-validation",
    "http-header-validation",
    "input-required-result-basic-sampling",
    "input-required-result-capability-check",
    "input-required-result-missing-input-response",
    "input-required-result-multi-round",
    "input-required-result-request-state",
    "input-required-result-result-type",
    "input-required-result-tampered-state",
    "input-required-result-unsupported-methods",
    "input-required-result-validate-input",
    "json-schema-2020-12",
    "logging-set-level",
    "ping",
    "server-initialize",
    "server-session-lifecycle",
    "server-sse-multiple-streams",
    "server-sse-polling",
    "server-stateless",
    "tools-call-audio",
    "tools-call-elicitation",
    "tools-call-embedded-resource",
    "tools-call-error",
    "tools-call-image",
    "tools-call-mixed-content",
    "tools-call-sampling",
    "tools-call-simple-text",
    "tools-call-with-logging",
    "tools-call-with-progress",
    "tools-list",
];

const ONLY_TOOLS: &str = "Tenure serves tools, and no prompts, resources or completions";

/// Checks within required scenarios that do not pass, by reason.
pub(super) const EXCUSED: &[(&str, &[&str])] = &[
    (
        ONLY_TOOLS,
        &[
            "sep-2549-prompts-list-caching-hints",
            "sep-2549-resources-list-caching-hints",
            "sep-2549-resources-templates-list-caching-hints",
        ],
    ),
    (
        "a broken stream revokes its request, so nothing invites a client to resume",
        &["server-sse-priming-event", "server-sse-retry-field"],
    ),
];

/// Scenarios for what Tenure does not offer, by reason.
pub(super) const OUT_OF_SCOPE: &[(&str, &[&str])] = &[
    (
        ONLY_TOOLS,
        &[
            "completion-complete",
            "input-required-result-non-tool-request",
            "prompts-get-embedded-resource",
            "prompts-get-simple",
            "prompts-get-with-args",
            "prompts-get-with-image",
            "prompts-list",
            "resources-list",
            "resources-read-binary",
            "resources-read-text",
            "resources-subscribe",
            "resources-templates-read",
            "resources-unsubscribe",
            "sep-2164-resource-not-found",
            "sep-2640-skills-directory",
            "sep-2640-skills-enumeration",
            "sep-2640-skills-manifest",
        ],
    ),
    (
        "the root comes from the scope, so the client is never asked for its roots",
        &[
            "input-required-result-basic-list-roots",
            "input-required-result-multiple-input-requests",
        ],
    ),
    (
        "the only elicitation is an approval, with no fields, a fixed key and a ticket",
        &[
            "elicitation-sep1034-defaults",
            "elicitation-sep1330-enums",
            "input-required-result-basic-elicitation",
            "input-required-result-ignore-extra-params",
        ],
    ),
    (
        "the tasks extension is not offered; work that outlives a request is a lease",
        &[
            "tasks-capability-negotiation",
            "tasks-dispatch-and-envelope",
            "tasks-lifecycle",
            "tasks-mrtr-composition",
            "tasks-mrtr-input",
            "tasks-request-headers",
            "tasks-request-state-removal",
            "tasks-required-task-error",
            "tasks-status-notifications",
            "tasks-wire-fields",
        ],
    ),
];
