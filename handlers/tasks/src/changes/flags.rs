//! Paths that deserve a reviewer's second look, going by their names.

/// A `*` at either end stands for anything. Each is tried on every name in the path.
const SENSITIVE: &str = ".env .env.* *.env .envrc .netrc .npmrc .pypirc .pgpass .htpasswd \
    .git-credentials .ssh .gnupg .aws .kube .docker id_rsa* id_dsa* id_ecdsa* id_ed25519* *.pem \
    *.key *.p12 *.pfx *.jks *.keystore *.kdbx *.tfvars *.tfstate credentials credentials.json \
    credentials.toml credentials.yml* credentials.yaml secrets .secrets secrets.json secrets.toml \
    secrets.yml secrets.yaml *.secret";

/// What tools obey or run without being asked to.
const CONFIGURATION: &str = ".git* .ci .circleci .travis.yml jenkinsfile .husky \
    .pre-commit-config.yaml .vscode .idea .devcontainer .cargo .envrc .npmrc .mcp.json .claude \
    .cursor* agents.md claude.md *.toml build.rs package.json *.lock *-lock.json *-lock.yaml \
    setup.py setup.cfg conftest.py requirements* tox.ini go.mod go.sum gemfile pom.xml \
    build.gradle* makefile gnumakefile justfile cmakelists.txt dockerfile* docker-compose* \
    compose.yml compose.yaml *.config.js *.config.mjs *.config.ts";

pub(crate) fn is_sensitive(path: &str) -> bool {
    matches(SENSITIVE, path)
}

pub(crate) fn is_configuration(path: &str) -> bool {
    matches(CONFIGURATION, path)
}

fn matches(patterns: &str, path: &str) -> bool {
    path.to_ascii_lowercase().split('/').any(|name| {
        patterns.split(' ').any(|it| match (it.strip_prefix('*'), it.strip_suffix('*')) {
            (Some(end), _) => name.ends_with(end),
            (_, Some(start)) => name.starts_with(start),
            _ => name == it,
        })
    })
}
