//! Budgets: a scope's limit binds everything beneath it.

use std::fmt;
use std::sync::Arc;

use crate::scope::ScopeNode;
use crate::sync::Mutex;
use crate::{Error, ErrorKind, Reason};

/// A thing that can be budgeted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Meter(&'static str);

impl Meter {
    /// Requests admitted, nested calls included. The kernel charges it.
    pub const CALLS: Self = Self("calls");
    /// Requests in flight at once, nested calls not included. The kernel charges it.
    pub const CONCURRENT: Self = Self("concurrent");
    /// Model tokens. Handlers charge it, with [`Context::reserve`](crate::Context::reserve).
    pub const TOKENS: Self = Self("tokens");

    /// A meter of your own.
    pub const fn new(name: &'static str) -> Self {
        Self(name)
    }
}

impl fmt::Display for Meter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

/// One scope's limit on one meter.
pub(crate) struct Account {
    pub(crate) meter: Meter,
    limit: u64,
    used: Mutex<u64>,
}

impl Account {
    pub(crate) fn new(meter: Meter, limit: u64) -> Self {
        Self { meter, limit, used: Mutex::new(0) }
    }

    pub(crate) fn remaining(&self) -> u64 {
        self.limit.saturating_sub(*self.used.lock())
    }
}

/// The accounts for `meter` from `scope` up to the root, which is also their lock order.
pub(crate) fn accounts(
    scope: &Arc<ScopeNode>,
    meter: Meter,
) -> impl Iterator<Item = (&Arc<ScopeNode>, &Account)> {
    ScopeNode::lineage(scope).filter_map(move |scope| {
        let account = scope.accounts.iter().find(|account| account.meter == meter)?;
        Some((scope, account))
    })
}

/// What has been spent or reserved. It is wider than an amount: were it to saturate, giving back a
/// huge reservation would erase what had been spent before.
#[derive(Default)]
pub(crate) struct TokenCount(Mutex<u128>);

impl TokenCount {
    pub(crate) fn total(&self) -> u64 {
        u64::try_from(*self.0.lock()).unwrap_or(u64::MAX)
    }
}

/// Tokens are counted in every scope from `scope` up, whether or not it has a budget.
fn count_tokens(scope: &Arc<ScopeNode>, meter: Meter, returned: u64, taken: u64) {
    if meter == Meter::TOKENS {
        for scope in ScopeNode::lineage(scope) {
            let mut spent = scope.tokens_spent.0.lock();
            *spent = spent.saturating_sub(returned.into()).saturating_add(taken.into());
        }
    }
}

/// An amount set aside in every budget above a request.
///
/// Dropping it spends the whole amount, so work that is cut short is never free.
#[must_use = "dropping a reservation spends all of it"]
pub struct Reservation {
    scope: Arc<ScopeNode>,
    meter: Meter,
    amount: u64,
}

impl Reservation {
    /// Takes `amount` from every account, or from none.
    pub(crate) fn take(scope: &Arc<ScopeNode>, meter: Meter, amount: u64) -> Result<Self, Error> {
        let mut locked = Vec::new();
        for (owner, account) in accounts(scope, meter) {
            let used = account.used.lock();
            let left = account.limit.saturating_sub(*used);
            if amount > left {
                let message = format!(
                    "the `{meter}` budget of {} has {left} of {} left, and this needs {amount}; \
                     raise the budget",
                    owner.principal, account.limit,
                );
                return Err(Error::new(ErrorKind::OverBudget, message).with("meter", meter.0));
            }
            locked.push(used);
        }
        for mut used in locked {
            *used += amount;
        }
        count_tokens(scope, meter, 0, amount);
        Ok(Self { scope: scope.clone(), meter, amount })
    }

    /// Replaces the reserved amount by what was really spent. If that breaks a scope's budget, the
    /// scope is revoked with [`Reason::Budget`].
    pub fn settle(self, spent: u64) {
        count_tokens(&self.scope, self.meter, self.amount, spent);
        for (owner, account) in accounts(&self.scope, self.meter) {
            let mut used = account.used.lock();
            *used = used.saturating_sub(self.amount).saturating_add(spent);
            let overspent = *used > account.limit;
            drop(used);
            if overspent {
                owner.revoke(Reason::Budget);
            }
        }
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Reservation({} {})", self.amount, self.meter)
    }
}

/// Counts one request against the budgets of concurrent requests, until it is dropped.
pub(crate) struct ConcurrencyPermit(Option<Reservation>);

impl ConcurrencyPermit {
    pub(crate) fn take(scope: &Arc<ScopeNode>) -> Result<Self, Error> {
        Reservation::take(scope, Meter::CONCURRENT, 1).map(|permit| Self(Some(permit)))
    }
}

impl Drop for ConcurrencyPermit {
    fn drop(&mut self) {
        if let Some(permit) = self.0.take() {
            permit.settle(0);
        }
    }
}
