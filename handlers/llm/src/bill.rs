//! Reserving tokens and cost before a call, and settling them however it ends.

use serde_json::Value;
use tenure_kernel::{Context, Error, Meter, Reservation};

use crate::operation::Operation;
use crate::request::Draft;
use crate::{COST, Model, Prices};

/// An output limit that the host chooses is never lowered below this.
const MIN_OUTPUT_TOKENS: u64 = 16;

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
    pub(crate) fn reported(operation: Operation, usage: &Value) -> Option<Self> {
        let usage = match operation {
            Operation::Chat => {
                Self::openai(usage, "prompt_tokens", usage["completion_tokens"].as_u64()?)?
            }
            Operation::Responses | Operation::Compact => {
                Self::openai(usage, "input_tokens", usage["output_tokens"].as_u64()?)?
            }
            Operation::Embeddings => Self::openai(usage, "prompt_tokens", 0)?,
            Operation::CountTokens | Operation::InputTokens | Operation::Models(_) => return None,
            Operation::Messages => {
                // Steps of other types, such as compaction, are left out of the totals.
                let steps = usage["iterations"].as_array().into_iter().flatten();
                let steps = steps.filter(|step| step["type"] != "message");
                steps.filter_map(Self::anthropic).fold(Self::anthropic(usage)?, Self::plus)
            }
        };
        (usage.tokens() > 0).then_some(usage)
    }

    fn openai(usage: &Value, input_field: &str, output: u64) -> Option<Self> {
        let (input, details) =
            (usage[input_field].as_u64()?, &usage[format!("{input_field}_details")]);
        let cache_read = details["cached_tokens"].as_u64().unwrap_or(0).min(input);
        let cache_write =
            details["cache_write_tokens"].as_u64().unwrap_or(0).min(input - cache_read);
        // Some compatible servers count reasoning in the total alone.
        let output = output.max(usage["total_tokens"].as_u64().unwrap_or(0).saturating_sub(input));
        Some(Self { input: input - cache_read - cache_write, output, cache_read, cache_write })
    }

    fn anthropic(usage: &Value) -> Option<Self> {
        Some(Self {
            input: usage["input_tokens"].as_u64()?,
            output: usage["output_tokens"].as_u64()?,
            cache_read: usage["cache_read_input_tokens"].as_u64().unwrap_or(0),
            cache_write: usage["cache_creation_input_tokens"].as_u64().unwrap_or(0),
        })
    }

    fn plus(self, other: Self) -> Self {
        Self {
            input: self.input.saturating_add(other.input),
            output: self.output.saturating_add(other.output),
            cache_read: self.cache_read.saturating_add(other.cache_read),
            cache_write: self.cache_write.saturating_add(other.cache_write),
        }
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
#[derive(Default)]
pub(crate) struct Bill {
    tokens: Option<Reservation>,
    cost: Option<(Reservation, Prices)>,
    /// The likely input, and the whole output limit.
    reserved: Usage,
    /// The most that the provider may write, if it was told.
    max_output: Option<u64>,
    pub(crate) owed: Usage,
}

impl Bill {
    /// Reserves for `draft`, and gives the output limit under which the reservation holds.
    pub(crate) fn open(
        cx: &Context,
        model: &Model,
        draft: &Draft,
    ) -> Result<(Self, Option<u64>), Error> {
        if draft.operation.is_free() {
            return Ok((Self::default(), None));
        }
        if model.prices.is_none() && cx.remaining(COST).is_some() {
            let message = "there is a cost budget, but the model has no prices; give it `prices`";
            return Err(Error::failed("not_configured", message));
        }
        if let Some(field) = draft.dearer_tariff.filter(|_| cx.remaining(COST).is_some()) {
            return Err(Error::denied(format!(
                "the request's `{field}` asks for a tariff above the model's `prices`, by which the \
                 cost budget is charged; leave it out"
            )));
        }
        if model.prices.is_some_and(|prices| !prices.are_valid()) {
            let message = "the model's `prices` must be finite, and not below zero";
            return Err(Error::failed("not_configured", message));
        }
        // Any of the input may turn out to be written to the cache.
        let highest = model.prices.map(|it| Prices::new(it.input.max(it.cache_write), it.output));
        let input = Usage { input: draft.input.likely, ..Usage::default() };
        let limit = output_limit(cx, model, draft, affordable_output(cx, input, highest));
        let expected = limit.unwrap_or(usual_output(draft.operation));
        let reserved = Usage { output: expected.saturating_mul(draft.outputs), ..input };
        let worst = Usage { input: draft.input.at_worst, ..reserved };
        let explain = |error: Error| match error.detail("meter") {
            Some(meter) => {
                let message = format!(
                    "{error}, shorten the prompt (about {} tokens), lower the output limit \
                     ({expected}) or let other calls finish",
                    input.input,
                );
                Error::new(error.kind(), message).with("meter", meter.clone())
            }
            None => error,
        };

        let tokens =
            reserve(cx, Meter::TOKENS, reserved.tokens(), worst.tokens()).map_err(explain)?;
        let max_output = limit.map(|_| reserved.output);
        let mut bill =
            Self { tokens: Some(tokens), cost: None, reserved, max_output, owed: Usage::default() };
        if let Some((prices, highest)) = model.prices.zip(highest) {
            let cost = reserve(cx, COST, reserved.cost(highest), worst.cost(highest));
            bill.cost = Some((cost.map_err(explain)?, prices));
        }
        Ok((bill, limit))
    }

    /// For a call that the provider may have run to its output limit.
    pub(crate) fn owe_all(&mut self) {
        self.owed = self.reserved;
    }

    /// For a call with no final count: the input as `reported` or else as estimated, and the
    /// `output` that was seen.
    pub(crate) fn owe_so_far(&mut self, reported: Option<Usage>, output: u64) {
        let known = reported.unwrap_or(Usage { output: 0, ..self.reserved });
        let output = output.min(self.max_output.unwrap_or(output));
        self.owed = Usage { output: output.max(known.output), ..known };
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

/// The provider's own default stands, unless a budget, a setting or the API needs a limit.
fn output_limit(cx: &Context, model: &Model, draft: &Draft, affordable: u64) -> Option<u64> {
    if !draft.operation.generates() {
        // A compaction has output, but takes no limit.
        return (draft.operation != Operation::Compact).then_some(0);
    }
    let is_needed = draft.operation == Operation::Messages
        || [Meter::TOKENS, COST].into_iter().any(|meter| cx.remaining(meter).is_some());
    let cap = model.max_output_tokens;
    let default = model.default_output_tokens.or(is_needed.then(|| usual_output(draft.operation)));
    let default = default.map(|it| it.min((affordable / draft.outputs).max(MIN_OUTPUT_TOKENS)));
    let limit = draft.output_limit.or(default).or((cap < u64::MAX).then_some(cap));
    limit.map(|limit| limit.min(cap))
}

/// Older models refuse a higher limit, but those behind the Responses API need room to reason.
fn usual_output(operation: Operation) -> u64 {
    if operation.format() == Operation::Responses { 16_384 } else { 4096 }
}

/// Reserves `worst`, or all that is left if that covers `likely`. So a call that may well fit is
/// made, but many calls at once cannot each count on the same slack.
fn reserve(cx: &Context, meter: Meter, likely: u64, worst: u64) -> Result<Reservation, Error> {
    let amount = || cx.remaining(meter).map_or(likely, |left| left.min(worst).max(likely));
    let mut tried = amount();
    loop {
        match cx.reserve(meter, tried) {
            // Another call took some meanwhile. The amount only falls, so this ends.
            Err(error) => match amount() {
                less if less < tried => tried = less,
                _ => return Err(error),
            },
            reservation => return reservation,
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
