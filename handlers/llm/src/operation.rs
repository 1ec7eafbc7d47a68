//! The providers' routes, each of which is a method.

use crate::Api;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Chat,
    Messages,
    Responses,
    Embeddings,
    CountTokens,
}

impl Operation {
    pub(crate) const ALL: [Self; 5] =
        [Self::Chat, Self::Messages, Self::Responses, Self::Embeddings, Self::CountTokens];

    pub(crate) fn method(self) -> &'static str {
        match self {
            Self::Chat => "llm.chat",
            Self::Messages => "llm.messages",
            Self::Responses => "llm.responses",
            Self::Embeddings => "llm.embeddings",
            Self::CountTokens => "llm.count_tokens",
        }
    }

    pub(crate) fn description(self) -> &'static str {
        match self {
            Self::Chat => "Call a model with an OpenAI Chat Completions request",
            Self::Messages => "Call a model with an Anthropic Messages request",
            Self::Responses => "Call a model with an OpenAI Responses request",
            Self::Embeddings => "Turn text into vectors with an OpenAI Embeddings request",
            Self::CountTokens => "Count the input tokens of an Anthropic Messages request",
        }
    }

    pub(crate) fn api(self) -> Api {
        match self {
            Self::Chat | Self::Responses | Self::Embeddings => Api::OpenAi,
            Self::Messages | Self::CountTokens => Api::Anthropic,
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
        }
    }

    /// The member that every successful reply has.
    pub(crate) fn result_field(self) -> &'static str {
        match self {
            Self::Chat => "choices",
            Self::Messages => "content",
            Self::Responses => "output",
            Self::Embeddings => "data",
            Self::CountTokens => "input_tokens",
        }
    }

    /// Whether the model writes output, which has a limit and can be streamed.
    pub(crate) fn generates(self) -> bool {
        matches!(self, Self::Chat | Self::Messages | Self::Responses)
    }
}
