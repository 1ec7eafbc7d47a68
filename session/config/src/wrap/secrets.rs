//! The files of a project that usually hold secrets.

use std::fs;
use std::path::Path;

use tenure::Mask;
use tenure_support::text;

/// Denied wherever they lie. `*.pem` is not among them: Python's root certificates are in one, and
/// many projects track such files for their tests.
const BY_NAME: [&str; 5] = [
    "**/.env",
    "**/.env.{local,*.local,prod,production,staging}",
    "**/{.aws,.gnupg,.ssh}",
    "**/{.git-credentials,.netrc,.pgpass,.pypirc,master.key,*.tfstate,*.tfstate.backup}",
    "**/id_{dsa,ecdsa,ed25519,rsa}",
];

const MAX_BYTES: usize = 64 << 10;

/// The resource parts of the rules that deny them. This blocks.
pub(super) fn patterns(root: &Path) -> Vec<String> {
    let names = fs::read_dir(root)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|it| it.file_name().into_string().ok());
    let suspects = names.filter(|name| may_hold_secret(name) && root.join(name).is_file());
    let guilty = suspects.filter(|name| {
        text::read(root.join(name), MAX_BYTES)
            .map_or(true, |text| Mask::from_env().apply(&text) != text)
    });
    let spell = |name: String| {
        Some(tenure_fs::READ.on(name).suggested_rule().split_once(':')?.1.to_owned())
    };
    BY_NAME.map(str::to_owned).into_iter().chain(guilty.filter_map(spell)).collect()
}

/// These are as often harmless and tracked, and a denied file that Git tracks closes the history. So
/// they are denied only at the top, and only if they seem to hold a secret.
fn may_hold_secret(name: &str) -> bool {
    let is_sample =
        ["defaults", "dist", "example", "sample", "template"].iter().any(|it| name.contains(it));
    let has_ending = [".env", ".key", ".p12", ".pem", ".pfx"].iter().any(|it| name.ends_with(it));
    let is_known =
        [".envrc", ".npmrc", ".yarnrc.yml", "credentials.json", "secrets.json"].contains(&name);
    !is_sample && (name.starts_with(".env.") || has_ending || is_known)
}
