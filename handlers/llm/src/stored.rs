//! Which of a provider's stored responses each scope was given.
//!
//! All scopes share the host's account, so the provider would let any of them name any response.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tenure_kernel::{Context, Error};

use crate::BaseUrl;
use crate::per_scope::PerScope;

/// Past this many ids in one scope, the oldest are forgotten.
const MAX_IDS: usize = 65_536;
const MAX_ID_BYTES: usize = 1024;

#[derive(Default)]
pub(crate) struct Ledgers(PerScope<Mutex<Ids>>);

#[derive(Default)]
struct Ids {
    /// How many tokens each stands for, as far as that is known.
    tokens: HashMap<Arc<str>, u64>,
    oldest_first: VecDeque<Arc<str>>,
}

/// One scope's ids at one provider.
pub(crate) struct Ledger {
    ids: Arc<Mutex<Ids>>,
    provider: BaseUrl,
}

impl Ledgers {
    /// The ledger of the request's scope, which is forgotten when that ends.
    pub(crate) fn of(&self, cx: &Context, provider: &BaseUrl) -> Result<Ledger, Error> {
        Ok(Ledger { ids: self.0.of(cx, || Ok(Mutex::default()))?, provider: provider.clone() })
    }
}

impl Ledger {
    /// How many tokens of input the provider will add for `ids`, if the scope was given them all.
    pub(crate) fn redeem(&self, ids: &[String]) -> Result<u64, Error> {
        let known = self.ids.lock();
        let tokens = |id: &String| known.tokens.get(&*self.key(id)).copied();
        ids.iter().try_fold(0_u64, |sum, id| Some(sum.saturating_add(tokens(id)?))).ok_or_else(|| {
            Error::denied(
                "the request names a stored response or item that this caller was not given; send \
                 the items themselves, with reasoning as `encrypted_content`",
            )
        })
    }

    /// Notes the ids of a response, and of its items.
    pub(crate) fn note_response(&self, response: &Value) {
        self.note(&response["id"], response["usage"]["total_tokens"].as_u64().unwrap_or(0));
        response["output"].as_array().into_iter().flatten().for_each(|it| self.note(&it["id"], 0));
    }

    pub(crate) fn note_event(&self, event: &Value) {
        self.note_response(&event["response"]);
        self.note(&event["item"]["id"], 0);
    }

    fn note(&self, id: &Value, tokens: u64) {
        let Some(id) = id.as_str().filter(|id| id.len() <= MAX_ID_BYTES) else { return };
        let (key, mut ids) = (Arc::<str>::from(self.key(id)), self.ids.lock());
        if ids.tokens.insert(key.clone(), tokens).is_none() {
            ids.oldest_first.push_back(key);
        }
        if ids.oldest_first.len() > MAX_IDS
            && let Some(oldest) = ids.oldest_first.pop_front()
        {
            ids.tokens.remove(&oldest);
        }
    }

    /// An id that one server gave is no claim on another.
    fn key(&self, id: &str) -> String {
        format!("{} {id}", self.provider.0)
    }
}
