//! Where a provider is.

use std::str::FromStr;

use reqwest::Url;
use tenure_support::http;

/// A provider's address: https, or http to loopback, with no credentials in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BaseUrl(pub(crate) Url);

/// Why a text is no [`BaseUrl`]. It never quotes the text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the URL {0}")]
pub struct UrlError(&'static str);

impl FromStr for BaseUrl {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let invalid = UrlError("is not valid; write it as https://HOST/PATH");
        let base = Self(Url::parse(text).map_err(|_| invalid)?);
        let url = &base.0;
        if !http::is_secure(url) {
            return Err(UrlError("must be https, or http to a loopback address"));
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(UrlError("must hold no credentials; give the key separately"));
        }
        if url.fragment().is_some() || url.query_pairs().any(|(name, _)| name != "api-version") {
            return Err(UrlError(
                "must have no fragment, and no query but `api-version`, since those may hold \
                 credentials; give the key separately",
            ));
        }
        Ok(base)
    }
}

impl BaseUrl {
    pub(crate) fn is_openai(&self) -> bool {
        let host = self.0.host_str().unwrap_or_default();
        [".openai.com", ".azure.com"].iter().any(|domain| host.ends_with(domain))
    }
}
