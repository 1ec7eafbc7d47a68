use serde_json::{Value, json};
use tenure_kernel::{Error, Grant, Kernel, Meter, Outlet, Request, Scope, ScopeSpec};
use tenure_llm::{Api, Model, Settings};

use crate::upstream::{Answer, KEY, Upstream};

pub const APIS: [Api; 2] = [Api::OpenAi, Api::Anthropic];
pub const TOKENS: u64 = 1_000_000;
pub const SECRET: &str = "plum/\"orchard\" é😀+7";

pub fn method(api: Api) -> &'static str {
    if api == Api::OpenAi { "llm.chat" } else { "llm.messages" }
}

pub fn model(api: Api, url: &str) -> Model {
    Model::new(api, url.parse().unwrap(), "real-model").key(KEY)
}

/// A small request, with the members of `extra` added.
pub fn ask(extra: Value) -> Value {
    let mut body = json!({"model": "any", "messages": [{"role": "user", "content": "Say hello."}]});
    body.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    body
}

pub fn events(events: &[Value]) -> Answer {
    Answer::Raw("text/event-stream", events.iter().map(|it| format!("data: {it}\n\n")).collect())
}

pub fn kernel(settings: Settings, rule: &str) -> Kernel {
    let root = ScopeSpec::new().grant(Grant::new().allow(rule).unwrap());
    let root = root.budget(Meter::TOKENS, TOKENS);
    Kernel::builder().handlers(tenure_llm::handlers_with(settings)).root(root).build().unwrap()
}

/// A kernel whose `default` model is at an upstream of its own.
pub struct World {
    pub upstream: Upstream,
    pub scope: Scope,
    pub method: &'static str,
    _kernel: Kernel,
}

impl World {
    pub fn new(api: Api) -> Self {
        Self::with(api, |_| ())
    }

    pub fn with(api: Api, adjust: impl FnOnce(&mut Model)) -> Self {
        let upstream = Upstream::start();
        let mut model = model(api, &upstream.url());
        adjust(&mut model);
        let kernel =
            kernel(Settings::new().model("default", model).secret(SECRET), "llm.*:default");
        Self { upstream, scope: kernel.root().unwrap(), method: method(api), _kernel: kernel }
    }

    pub fn method(self, method: &'static str) -> Self {
        Self { method, ..self }
    }

    pub fn budget(mut self, meter: Meter, limit: u64) -> Self {
        self.scope = self.scope.open(ScopeSpec::new().budget(meter, limit)).unwrap();
        self
    }

    pub async fn call(&self, extra: Value) -> Result<Value, Error> {
        self.scope.call(self.method, ask(extra)).await
    }

    pub async fn call_text(&self, body: &str) -> String {
        self.scope.dispatch(Request::text(self.method, body)).await.unwrap().take_text()
    }

    /// The outcome, and the progress before it.
    pub async fn stream(&self, mut extra: Value) -> (Result<Value, Error>, Vec<Value>) {
        extra["stream"] = true.into();
        self.progress(extra).await
    }

    /// The raw response: its first part, with all of the text and the last part's `end`.
    pub async fn raw(&self, mut extra: Value) -> Value {
        extra["raw_response"] = true.into();
        let (_, parts) = self.progress(extra).await;
        assert!(parts.iter().all(|part| part.to_string().len() < 1 << 24));
        let mut whole = parts[0].clone();
        whole["text"] =
            String::from_iter(parts.iter().map(|it| it["text"].as_str().unwrap())).into();
        whole["end"] = parts.last().unwrap()["end"].clone();
        whole
    }

    async fn progress(&self, extra: Value) -> (Result<Value, Error>, Vec<Value>) {
        let (outlet, mut progress) = Outlet::new(1 << 24, 1 << 24);
        let mut call =
            self.scope.dispatch(Request::value(self.method, ask(extra)).outlet(&outlet, 0));
        let mut values = Vec::new();
        loop {
            tokio::select! {
                biased;
                Some(event) = progress.recv() => values.push(event.value),
                outcome = &mut call => {
                    values.extend(std::iter::from_fn(|| progress.try_recv().ok()).map(|it| it.value));
                    return (outcome.and_then(|reply| reply.into_value()), values);
                }
            }
        }
    }

    pub fn sent(&self) -> Value {
        self.upstream.seen().pop().unwrap().body
    }

    pub fn spent(&self) -> u64 {
        TOKENS - self.scope.remaining(Meter::TOKENS).unwrap()
    }

    pub async fn wait(&self, wait: fn(&Upstream, usize), count: usize) {
        let upstream = self.upstream.clone();
        tokio::task::spawn_blocking(move || wait(&upstream, count)).await.unwrap();
    }
}
