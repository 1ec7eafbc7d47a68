//! The secrets that each scope has sent.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use ring::hmac;
use ring::rand::SystemRandom;
use tenure_kernel::{Context, Error};
use tenure_support::mask::Mask;

use super::placeholder::{Id, Secret};
use crate::per_scope::PerScope;

/// The most that is remembered for a scope.
const MAX_BYTES: usize = 1 << 20;

/// What a secret counts beyond its length.
const ENTRY_BYTES: usize = 64;

/// A remembered secret of this length is masked wherever it turns up. A shorter one may be a word.
const MIN_SEARCHED_BYTES: usize = 16;

/// A longer secret is searched for in pieces, which bounds the work at each byte of a request.
const MAX_PIECE_BYTES: usize = 128;

#[derive(Default)]
pub(crate) struct Vaults(PerScope<Vault>);

impl Vaults {
    /// The vault of the caller's scope, which ends with that scope.
    pub(crate) fn of(&self, cx: &Context) -> Result<Arc<Vault>, Error> {
        self.0.of(cx, Vault::new)
    }
}

pub(crate) struct Vault {
    pub(super) key: hmac::Key,
    /// Replaced and never changed, so a reply in flight keeps all that its request had.
    secrets: Mutex<Arc<Secrets>>,
}

#[derive(Default)]
pub(super) struct Secrets {
    by_id: HashMap<Id, Secret>,
    mask: Option<Mask>,
}

impl Vault {
    pub(super) fn new() -> Result<Self, Error> {
        let key = hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new()).map_err(|_| {
            Error::failed("no_randomness", "the system gives no random bytes to mask secrets with")
        })?;
        Ok(Self { key, secrets: Mutex::default() })
    }

    pub(super) fn secrets(&self) -> Arc<Secrets> {
        self.secrets.lock().clone()
    }

    /// Adds what a request has `sent`. If that is too much, the earlier secrets are forgotten: a
    /// conversation that still has them sends them again.
    pub(super) fn remember<'a>(
        &self,
        sent: impl Iterator<Item = &'a Secret>,
        hosts: &Mask,
    ) -> Result<Arc<Secrets>, Error> {
        let sent: HashMap<Id, &Secret> = sent.map(|secret| (secret.id, secret)).collect();
        let size = |secret: &Secret| secret.text.len() + ENTRY_BYTES;
        if sent.values().copied().map(size).sum::<usize>() > MAX_BYTES {
            let problem = format!("it has over {MAX_BYTES} bytes of secrets; send fewer of them");
            return Err(Error::invalid_params("", problem).with("limit", MAX_BYTES));
        }
        let mut secrets = self.secrets.lock();
        if sent.keys().any(|id| !secrets.by_id.contains_key(id)) {
            let mut by_id = secrets.by_id.clone();
            by_id.extend(sent.iter().map(|(id, secret)| (*id, (*secret).clone())));
            if by_id.values().map(size).sum::<usize>() > MAX_BYTES {
                by_id.retain(|id, _| sent.contains_key(id));
            }
            *secrets = Arc::new(Secrets::new(by_id, hosts));
        }
        Ok(secrets.clone())
    }
}

impl Secrets {
    fn new(by_id: HashMap<Id, Secret>, hosts: &Mask) -> Self {
        let texts = by_id.values().map(|secret| secret.text.as_str());
        // Secrets that are not ASCII have no format, so the host knows them by value.
        let texts = texts.filter(|text| text.len() >= MIN_SEARCHED_BYTES && text.is_ascii());
        let pieces = Vec::from_iter(texts.flat_map(|text| {
            let count = text.len().div_ceil(MAX_PIECE_BYTES);
            (0..count).map(move |at| &text[at * text.len() / count..(at + 1) * text.len() / count])
        }));
        let mask = (!pieces.is_empty()).then(|| hosts.clone().and_untrusted(pieces));
        Self { by_id, mask }
    }

    /// The host's mask, and these secrets too. The model may put one where its format does not
    /// show, such as a line of a private key in an edit, and the next request has it there.
    pub(super) fn mask(&self) -> Option<&Mask> {
        self.mask.as_ref()
    }

    pub(super) fn get(&self, id: Id) -> Option<&Secret> {
        self.by_id.get(&id)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tenure_kernel::{Handler, Kernel, ScopeSpec};

    use super::*;

    #[tokio::test]
    async fn g14_a_vault_ends_with_its_scope() {
        let (vaults, (sender, opened)) = (Vaults::default(), std::sync::mpsc::channel());
        let open = move |cx: Context, _: Value| {
            sender.send(Arc::downgrade(&vaults.of(&cx).unwrap())).unwrap();
            std::future::ready(Ok(()))
        };
        let handler = Handler::define("vault.open").needs_no_rule().build(open);
        let kernel = Kernel::builder().handler(handler).build().unwrap();
        let scope = kernel.root().unwrap().open(ScopeSpec::new()).unwrap();
        scope.call("vault.open", json!({})).await.unwrap();
        let vault = opened.recv().unwrap();
        assert!(vault.upgrade().is_some());
        scope.close().await.unwrap();
        assert!(vault.upgrade().is_none());
    }
}
