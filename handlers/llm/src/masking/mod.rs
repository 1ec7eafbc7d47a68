//! Secrets go upstream as placeholders, and come back as themselves.
//!
//! 1. A placeholder is a hash under a key of the scope's own. It is the same in each of the scope's
//!    requests, so prompts stay cached, and nobody else can test a guess against it.
//! 2. A reply is restored only from what the same scope has sent, and never with a key of the host's.
//! 3. Signed and encrypted blocks are left alone both ways, so they go back as they came.
//!
//! All of it works on JSON text, and changes no byte outside a secret.

mod deltas;
#[cfg(any(fuzzing, clippy))]
pub mod fuzz;
mod placeholder;
mod signed;
mod stream;
mod vault;

use std::ops::Range;
use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use tenure_kernel::Error;
use tenure_support::mask::{Mask, merge, splice};
use tenure_support::secrets;

use placeholder::Secret;
pub(crate) use stream::StreamRestorer;
use vault::Secrets;
pub(crate) use vault::{Vault, Vaults};

const MARK: &str = "***";

/// How much restoring may add to one reply: a short placeholder can stand for a long secret.
const MAX_RESTORED_BYTES: usize = 64 << 20;

/// What is secret on this host.
pub(crate) struct Masks {
    /// Puts `***` in place of every secret.
    pub(crate) errors: Mask,
    /// Only the host's keys: whatever else a reply holds, the model made up or the guest knew.
    pub(crate) keys: Mask,
}

impl Masks {
    /// Blocks, to compile them.
    pub(crate) fn new<'a>(
        keys: impl IntoIterator<Item = &'a str>,
        named: &'a [SecretString],
    ) -> Self {
        let keys = Vec::from_iter(keys.into_iter().filter(|key| key.len() >= secrets::MIN_BYTES));
        let named = named.iter().map(ExposeSecret::expose_secret);
        let all = Mask::new(MARK, named.chain(keys.iter().copied()));
        let errors = all.and_variables(secrets::from_env()).and_key_formats();
        Self { errors, keys: Mask::new(MARK, keys) }
    }

    /// `json` with placeholders for its secrets, and what restores the reply to it.
    pub(crate) fn request(
        self: &Arc<Self>,
        vault: &Vault,
        json: String,
    ) -> Result<(String, Restorer), Error> {
        let remember = |found: &[(Range<usize>, Secret)]| {
            let secrets = found.iter().map(|(_, secret)| secret);
            vault.remember(secrets.filter(|it| self.keys.find(&it.text).is_empty()), &self.errors)
        };
        let known = vault.secrets();
        let mut found = self.find(known.mask().unwrap_or(&self.errors), vault, &json);
        let mut secrets = remember(&found)?;
        if let Some(mask) = secrets.mask().filter(|_| !Arc::ptr_eq(&known, &secrets)) {
            // The next request will be searched for the new secrets too, and must begin the same.
            found = self.find(mask, vault, &json);
            secrets = remember(&found)?;
        }
        let edits = found.iter().map(|(range, secret)| (range.clone(), secret.placeholder()));
        let masked = if found.is_empty() { json } else { splice(&json, edits) };
        Ok((masked, Restorer { masks: self.clone(), secrets }))
    }

    fn find(&self, mask: &Mask, vault: &Vault, json: &str) -> Vec<(Range<usize>, Secret)> {
        let mut found = merge(mask.find_in_json(json));
        if !found.is_empty() {
            let signed = signed::in_request(json);
            // No provider has signed a key of the host's, so such a block is forged.
            let has_key = |range: &Range<usize>| !self.keys.find(&json[range.clone()]).is_empty();
            found.retain(|range| !signed.contains(range.start) || has_key(range));
        }
        let read = |range: Range<usize>| (range.clone(), Secret::read(&json[range], &vault.key));
        found.into_iter().map(read).collect()
    }
}

/// Puts a scope's secrets back in the reply to one request.
#[derive(Clone)]
pub(crate) struct Restorer {
    masks: Arc<Masks>,
    secrets: Arc<Secrets>,
}

impl Restorer {
    /// A whole reply, with the host's keys hidden and the scope's secrets back.
    pub(crate) fn reply(&self, json: String) -> Result<String, Error> {
        let mut room = MAX_RESTORED_BYTES;
        self.restore(json, &mut room)
    }

    /// Does the same for events, each of which travels with a `T`.
    pub(crate) fn stream<T>(&self) -> StreamRestorer<T> {
        StreamRestorer::new(self.clone())
    }

    fn restore(&self, json: String, room: &mut usize) -> Result<String, Error> {
        let json = self.masks.keys.json(json);
        if self.secrets.is_empty() {
            return Ok(json);
        }
        let (mut signed, mut edits) = (None, Vec::new());
        for found in placeholder::find(&json) {
            let Some(secret) = self.secrets.get(found.id) else { continue };
            if !signed.get_or_insert_with(|| signed::in_reply(&json)).contains(found.range.start) {
                let value = secret.spell(found.depth);
                *room = room.checked_sub(value.len()).ok_or_else(too_much_to_restore)?;
                edits.push((found.range, value));
            }
        }
        Ok(if edits.is_empty() { json } else { splice(&json, edits) })
    }
}

fn too_much_to_restore() -> Error {
    let message = format!(
        "the provider's reply repeats over {MAX_RESTORED_BYTES} bytes of secrets; ask for less output"
    );
    Error::failed("broken_reply", message).with("limit", MAX_RESTORED_BYTES)
}
