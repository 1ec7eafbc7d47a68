//! The headers that go to the provider, and those of its own that come back.

use std::collections::BTreeMap;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use tenure_kernel::Error;
use tenure_support::mask::Mask;
use tenure_support::models::BETA_HEADERS;

use crate::Api;
use crate::catalog::Route;

pub(crate) type Headers = BTreeMap<String, String>;

const ANTHROPIC_BETA: &str = "anthropic-beta";

const MAX_VALUE_BYTES: usize = 4096;

/// What clients act on or report. The rest may name the host's account, or set a cookie for it.
const RELAYED: [&str; 10] = [
    "content-type",
    "openai-model",
    "openai-processing-ms",
    "openai-version",
    "request-id",
    "retry-after",
    "retry-after-ms",
    "x-reasoning-included",
    "x-request-id",
    "x-should-retry",
];
const RELAYED_PREFIXES: [&str; 2] = ["anthropic-ratelimit-", "x-ratelimit-"];

pub(crate) fn for_request(route: &Route, guests: Headers, mask: &Mask) -> Result<HeaderMap, Error> {
    let (model, mut headers) = (&route.model, HeaderMap::new());
    let mut betas = if model.api == Api::Anthropic { model.betas.clone() } else { Vec::new() };
    for (name, value) in guests {
        let name = BETA_HEADERS.into_iter().find(|known| known.eq_ignore_ascii_case(&name));
        let is_plain = value.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        let Some(name) = name.filter(|_| is_plain && value.len() <= MAX_VALUE_BYTES) else {
            let names = BETA_HEADERS.join(", ");
            let problem = format!("it takes only {names}, each up to 4 KiB of printable ASCII");
            return Err(Error::invalid_params("extra_headers", problem));
        };
        let value = mask.text(&value);
        if name == ANTHROPIC_BETA {
            betas.retain(|beta| value.split(',').all(|asked| asked.trim() != beta));
            betas.push(value);
        } else {
            set(&mut headers, name, &value)?;
        }
    }
    if !betas.is_empty() {
        set(&mut headers, ANTHROPIC_BETA, &betas.join(","))?;
    }
    set(&mut headers, "content-type", "application/json")?;
    if model.api == Api::Anthropic {
        set(&mut headers, "anthropic-version", "2023-06-01")?;
    }
    model.account.iter().try_for_each(|(name, value)| set(&mut headers, name, value))?;
    match route.key()? {
        Some(key) if model.api == Api::OpenAi || model.has_bearer_token => {
            set(&mut headers, "authorization", &format!("Bearer {key}"))?;
        }
        Some(key) => set(&mut headers, "x-api-key", key)?,
        None => {}
    }
    Ok(headers)
}

fn set(headers: &mut HeaderMap, name: &'static str, value: &str) -> Result<(), Error> {
    let unfit =
        |_| Error::failed("not_configured", format!("the host's `{name}` is no valid header"));
    let mut value = HeaderValue::from_str(value).map_err(unfit)?;
    value.set_sensitive(true);
    headers.insert(HeaderName::from_static(name), value);
    Ok(())
}

pub(crate) fn relayed(headers: &HeaderMap, keys: &Mask) -> Headers {
    let is_relayed = |name: &str| {
        RELAYED.contains(&name) || RELAYED_PREFIXES.iter().any(|it| name.starts_with(it))
    };
    let headers = headers.iter().filter(|(name, _)| is_relayed(name.as_str()));
    headers
        .filter_map(|(name, it)| Some((name.to_string(), keys.text(it.to_str().ok()?))))
        .collect()
}
