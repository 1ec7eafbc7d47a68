use serde::Deserialize;
use tenure_support::setting::Money;

/// What a million tokens cost, in any one currency.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(from = "GivenPrices")]
#[non_exhaustive]
pub struct Prices {
    /// Input tokens.
    pub input: f64,
    /// Output tokens, reasoning included.
    pub output: f64,
    /// Input that is read from the provider's cache.
    pub cache_read: f64,
    /// Input that is written to it.
    pub cache_write: f64,
}

impl Prices {
    /// Prices in which cached input costs the same as any other.
    pub fn new(input: f64, output: f64) -> Self {
        Self { input, output, cache_read: input, cache_write: input }
    }

    pub(crate) fn are_valid(self) -> bool {
        let all = [self.input, self.output, self.cache_read, self.cache_write];
        all.iter().all(|price| price.is_finite() && *price >= 0.0)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GivenPrices {
    input: Money,
    output: Money,
    cache_read: Option<Money>,
    cache_write: Option<Money>,
}

impl From<GivenPrices> for Prices {
    fn from(GivenPrices { input, output, cache_read, cache_write }: GivenPrices) -> Self {
        let [cache_read, cache_write] = [cache_read, cache_write].map(|it| it.unwrap_or(input).0);
        Self { input: input.0, output: output.0, cache_read, cache_write }
    }
}
