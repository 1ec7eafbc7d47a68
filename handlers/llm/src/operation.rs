//! The providers' routes, each of which is a method.

use serde_json::Value;

use crate::Api;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Chat,
    Messages,
    Responses,
    Embeddings,
    CountTokens,
    Compact,
    InputTokens,
    /// The provider's list of its models, or its entry for one.
    Models(Api),
}

impl Operation {
    pub(crate) const ALL: [Self; 9] = [
        Self::Chat,
        Self::Messages,
        Self::Responses,
        Self::Embeddings,
        Self::CountTokens,
        Self::Compact,
        Self::InputTokens,
        Self::Models(Api::OpenAi),
        Self::Models(Api::Anthropic),
    ];

    pub(crate) fn method(self) -> &'static str {
        match self {
            Self::Chat => "llm.chat",
            Self::Messages => "llm.messages",
            Self::Responses => "llm.responses",
            Self::Embeddings => "llm.embeddings",
            Self::CountTokens => "llm.count_tokens",
            Self::Compact => "llm.compact",
            Self::InputTokens => "llm.input_tokens",
            Self::Models(Api::OpenAi) => "llm.openai_models",
            Self::Models(Api::Anthropic) => "llm.anthropic_models",
        }
    }

    pub(crate) fn description(self) -> &'static str {
        match self {
            Self::Chat => "Call a model with an OpenAI Chat Completions request",
            Self::Messages => "Call a model with an Anthropic Messages request",
            Self::Responses => "Call a model with an OpenAI Responses request",
            Self::Embeddings => "Turn text into vectors with an OpenAI Embeddings request",
            Self::CountTokens => "Count the input tokens of an Anthropic Messages request",
            Self::Compact => "Compact the input of an OpenAI Responses request",
            Self::InputTokens => "Count the input tokens of an OpenAI Responses request",
            Self::Models(_) => "Ask a provider for its models, or about one",
        }
    }

    pub(crate) fn api(self) -> Api {
        match self {
            Self::Chat | Self::Responses | Self::Embeddings => Api::OpenAi,
            Self::Compact | Self::InputTokens => Api::OpenAi,
            Self::Messages | Self::CountTokens => Api::Anthropic,
            Self::Models(api) => api,
        }
    }

    /// What follows `/v1/`.
    pub(crate) fn path(self) -> &'static str {
        match self {
            Self::Chat => "chat/completions",
            Self::Messages => "messages",
            Self::Responses => "responses",
            Self::Embeddings => "embeddings",
            Self::CountTokens => "messages/count_tokens",
            Self::Compact => "responses/compact",
            Self::InputTokens => "responses/input_tokens",
            Self::Models(_) => "models",
        }
    }

    /// Whether `body` has the member that every successful reply has.
    pub(crate) fn is_result(self, body: &Value) -> bool {
        let has = |name: &str| !body[name].is_null();
        match self {
            Self::Chat => has("choices"),
            Self::Messages => has("content"),
            Self::Responses | Self::Compact => has("output"),
            Self::Embeddings => has("data"),
            Self::CountTokens | Self::InputTokens => has("input_tokens"),
            Self::Models(_) => has("data") || has("id"),
        }
    }

    /// The operation whose requests have the same tools and items.
    pub(crate) fn format(self) -> Self {
        if matches!(self, Self::Compact | Self::InputTokens) { Self::Responses } else { self }
    }

    pub(crate) fn is_free(self) -> bool {
        matches!(self, Self::CountTokens | Self::InputTokens | Self::Models(_))
    }

    /// Whether it is there only for the SDKs behind the bridge, and of no use as a model's tool.
    pub(crate) fn is_unlisted(self) -> bool {
        matches!(self, Self::Compact | Self::InputTokens | Self::Models(_))
    }

    /// Whether the model writes output, which has a limit and can be streamed.
    pub(crate) fn generates(self) -> bool {
        matches!(self, Self::Chat | Self::Messages | Self::Responses)
    }
}
