//! Reserving tokens and cost before a call, and settling them however it ends.

use serde_json::Value;
use tenure_kernel::{Context, Error, Meter, Reservation};

use crate::request::Draft;
use crate::{Api, COST, Model, Prices};

/// An output limit that the host chooses is never lowered below this.
const MIN_OUTPUT_TOKENS: u64 = 16;

/// Prose takes about four bytes a token, and code a little over three.
pub(crate) fn tokens_in(bytes: usize) -> u64 {
    bytes.div_ceil(3) as u64
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    /// Input that is not counted under the cache.
    pub(crate) input: u64,
    pub(crate) output: u64,
    cache_read: u64,
    cache_write: u64,
}

impl Usage {
    /// What a reply's `usage` says, if it has both counts.
    pub(crate) fn reported(api: Api, usage: &Value) -> Option<Self> {
        let count = |path: &str| usage.pointer(path).and_then(Value::as_u64);
        let usage = match api {
            Api::OpenAi => {
                let (prompt, output) = (count("/prompt_tokens")?, count("/completion_tokens")?);
                let cached = count("/prompt_tokens_details/cached_tokens").unwrap_or(0).min(prompt);
                // Some compatible servers count reasoning in the total alone.
                let output = output.max(count("/total_tokens").unwrap_or(0).saturating_sub(prompt));
                Self { input: prompt - cached, output, cache_read: cached, cache_write: 0 }
            }
            Api::Anthropic => Self {
                input: count("/input_tokens")?,
                output: count("/output_tokens")?,
                cache_read: count("/cache_read_input_tokens").unwrap_or(0),
                cache_write: count("/cache_creation_input_tokens").unwrap_or(0),
            },
        };
        (usage.tokens() > 0).then_some(usage)
    }

    fn tokens(self) -> u64 {
        [self.output, self.cache_read, self.cache_write]
            .into_iter()
            .fold(self.input, u64::saturating_add)
    }

    /// In millionths, since prices are for a million tokens.
    fn cost(self, prices: Prices) -> u64 {
        let cost = self.input as f64 * prices.input
            + self.output as f64 * prices.output
            + self.cache_read as f64 * prices.cache_read
            + self.cache_write as f64 * prices.cache_write;
        cost.ceil() as u64
    }
}

/// A call's reservations. Dropping it settles them at what is [owed](Self::owed) by then.
pub(crate) struct Bill {
    tokens: Option<Reservation>,
    cost: Option<(Reservation, Prices)>,
    reserved: Usage,
    pub(crate) owed: Usage,
}

impl Bill {
    /// Reserves for `draft`, and gives the output limit under which the reservation holds.
    pub(crate) fn open(cx: &Context, model: &Model, draft: &Draft) -> Result<(Self, u64), Error> {
        if model.prices.is_none() && cx.remaining(COST).is_some() {
            let message = "there is a cost budget, but the model has no prices; give it `prices`";
            return Err(Error::failed("not_configured", message));
        }
        // Any of the input may turn out to be written to the cache.
        let dearest = model.prices.map(|it| Prices::new(it.input.max(it.cache_write), it.output));
        let input = Usage { input: draft.input_tokens, ..Usage::default() };
        let limit = draft.output_limit.unwrap_or_else(|| {
            let affordable = affordable_output(cx, input, dearest) / draft.outputs;
            let usual = model.default_output_tokens.min(model.max_output_tokens);
            usual.min(affordable.max(MIN_OUTPUT_TOKENS))
        });
        let reserved = Usage { output: limit.saturating_mul(draft.outputs), ..input };
        let explain = |error: Error| match error.detail("meter") {
            Some(meter) => {
                let message = format!(
                    "{error}, shorten the prompt (about {} tokens) or lower `max_tokens` ({limit})",
                    input.input,
                );
                Error::new(error.kind(), message).with("meter", meter.clone())
            }
            None => error,
        };

        let tokens = cx.reserve(Meter::TOKENS, reserved.tokens()).map_err(explain)?;
        let mut bill = Self { tokens: Some(tokens), cost: None, reserved, owed: Usage::default() };
        if let Some((prices, dearest)) = model.prices.zip(dearest) {
            bill.cost = Some((cx.reserve(COST, reserved.cost(dearest)).map_err(explain)?, prices));
        }
        Ok((bill, limit))
    }

    /// For a call that may have run to its limit unseen.
    pub(crate) fn owe_all(&mut self) {
        self.owed = self.reserved;
    }

    /// For a call with no final count: the input as `reported` or else as estimated, and the
    /// `output` that was seen.
    pub(crate) fn owe_so_far(&mut self, reported: Option<Usage>, output: u64) {
        let known = reported.unwrap_or(Usage { output: 0, ..self.reserved });
        self.owed = Usage { output: output.min(self.reserved.output).max(known.output), ..known };
    }
}

impl Drop for Bill {
    fn drop(&mut self) {
        if let Some(tokens) = self.tokens.take() {
            tokens.settle(self.owed.tokens());
        }
        if let Some((cost, prices)) = self.cost.take() {
            cost.settle(self.owed.cost(prices));
        }
    }
}

/// How many output tokens the budgets still cover after `input`.
fn affordable_output(cx: &Context, input: Usage, prices: Option<Prices>) -> u64 {
    let by_tokens = cx.remaining(Meter::TOKENS).map(|left| left.saturating_sub(input.tokens()));
    let by_cost = cx.remaining(COST).zip(prices.filter(|prices| prices.output > 0.0));
    let by_cost = by_cost.map(|(left, prices)| {
        (left.saturating_sub(input.cost(prices)) as f64 / prices.output) as u64
    });
    by_tokens.into_iter().chain(by_cost).min().unwrap_or(u64::MAX)
}
