use std::fmt;
use std::sync::{Arc, OnceLock};

use strum::{Display, IntoStaticStr};

use super::{Pattern, Permission, Resource};
use crate::error::shorten;

/// What a rule says, ordered from lenient to strict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    /// Go ahead.
    Allow,
    /// Go ahead if the approver agrees.
    Ask,
    /// No.
    Deny,
}

impl Verdict {
    /// `allow`, `ask` or `deny`.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// A verdict on `METHOD[:RESOURCE]`, where `METHOD` is a name or `PREFIX.*`.
#[derive(Clone)]
pub struct Rule {
    verdict: Verdict,
    own_only: bool,
    target: Arc<Target>,
}

struct Target {
    method: String,
    resource: Option<String>,
    compiled: OnceLock<Box<Compiled>>,
    /// The bad rule that this one stands in for.
    fault: Option<RuleError>,
}

/// The resource part as one permission reads it. A wildcard rule grows one link for each
/// permission that it meets; reading the list takes no lock.
struct Compiled {
    permission: Permission,
    pattern: Result<Pattern, String>,
    next: OnceLock<Box<Compiled>>,
}

impl Rule {
    /// Parses `text`. Space around the method and around the resource is dropped.
    pub fn new(verdict: Verdict, text: &str) -> Result<Self, RuleError> {
        let (method, resource) = match text.split_once(':') {
            Some((method, resource)) => (method.trim(), Some(resource.trim())),
            None => (text.trim(), None),
        };
        if !is_method_name(method.strip_suffix(".*").unwrap_or(method)) {
            let problem = "it must start with a method, such as `fs.read` or `fs.*`";
            return Err(RuleError::new(text, problem));
        }
        if resource == Some("") {
            let problem = "nothing follows the colon; leave it out to match any resource";
            return Err(RuleError::new(text, problem));
        }
        let target = Target {
            method: method.to_owned(),
            resource: resource.map(str::to_owned),
            compiled: OnceLock::new(),
            fault: None,
        };
        Ok(Self { verdict, own_only: false, target: Arc::new(target) })
    }

    /// Denies every method, which no rule that is parsed can do.
    pub(super) fn denying_all(fault: RuleError) -> Self {
        let (method, fault) = ("*".to_owned(), Some(fault));
        let target = Target { method, resource: None, compiled: OnceLock::new(), fault };
        Self { verdict: Verdict::Deny, own_only: false, target: Arc::new(target) }
    }

    pub(super) fn fault(&self) -> Option<&RuleError> {
        self.target.fault.as_ref()
    }

    /// Makes the rule bind only its scope's own principal. Scopes beneath with a principal of
    /// their own skip it, so a coordinator can be denied what it may still delegate.
    #[must_use]
    pub fn own_only(mut self) -> Self {
        self.own_only = true;
        self
    }

    /// What the rule says.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// Whether it was marked [`own_only`](Self::own_only).
    pub fn is_own_only(&self) -> bool {
        self.own_only
    }

    /// The part before the colon.
    pub fn method(&self) -> &str {
        &self.target.method
    }

    /// The part after the colon.
    pub fn resource(&self) -> Option<&str> {
        self.target.resource.as_deref()
    }

    /// Whether the method part is `name`, or a wildcard above it.
    pub fn names(&self, name: &str) -> bool {
        match self.method().strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix),
            None => name == self.method(),
        }
    }

    /// Whether the rule names the permission of `resource`, and matches it.
    pub fn covers(&self, resource: &Resource) -> bool {
        self.names_permission(resource.permission()) && self.matches(resource)
    }

    pub(crate) fn names_permission(&self, permission: Permission) -> bool {
        !self.is_too_broad_for(permission) && self.names(permission.name())
    }

    pub(crate) fn is_too_broad_for(&self, permission: Permission) -> bool {
        self.verdict == Verdict::Allow
            && !permission.allowed_by_wildcard
            && self.method().ends_with('*')
    }

    /// Whether the resource part matches. One that does not compile matches in whichever way is
    /// stricter.
    pub(crate) fn matches(&self, resource: &Resource) -> bool {
        if self.verdict == Verdict::Allow && !resource.can_be_opened_by(self.resource()) {
            return false;
        }
        match self.compiled(resource.permission()) {
            Some(Ok(matches)) => matches(resource.as_str()),
            Some(Err(_)) => self.verdict != Verdict::Allow,
            None => self.resource().is_none(),
        }
    }

    /// Whether an ask rule that matches `resource` also lets the approver open it. One that is
    /// broader than an allow rule could be only holds back what another rule allows.
    pub(super) fn can_open(&self, resource: &Resource) -> bool {
        let is_by_wildcard = resource.permission().is_exact
            && self.verdict == Verdict::Ask
            && self.resource().is_some_and(|text| text != resource.as_str());
        !is_by_wildcard && resource.can_be_opened_by(self.resource())
    }

    /// `None` if the rule has no resource part, or the permission has no resources.
    pub(crate) fn compiled(&self, permission: Permission) -> Option<&Result<Pattern, String>> {
        let (text, matcher) = (self.resource()?, permission.matcher?);
        let mut link = &self.target.compiled;
        loop {
            let compiled = link.get_or_init(|| {
                let restricts = self.verdict != Verdict::Allow;
                let pattern = match restricts && permission.is_exact && text.contains('*') {
                    true => Ok(with_wildcards(text)),
                    false => matcher.compile(text),
                };
                Box::new(Compiled { permission, pattern, next: OnceLock::new() })
            });
            if compiled.permission == permission {
                return Some(&compiled.pattern);
            }
            link = &compiled.next;
        }
    }
}

/// A pattern that has a `*`, which stands for any text.
fn with_wildcards(pattern: &str) -> Pattern {
    let pattern = pattern.to_owned();
    Box::new(move |resource| {
        let mut pieces = pattern.split('*');
        let after_first = pieces.next().and_then(|first| resource.strip_prefix(first));
        let (Some(rest), Some(last)) = (after_first, pieces.next_back()) else {
            return false;
        };
        let rest = pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1));
        rest.is_some_and(|rest| rest.ends_with(last))
    })
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        (self.verdict, self.own_only, self.method(), self.resource())
            == (other.verdict, other.own_only, other.method(), other.resource())
    }
}

impl Eq for Rule {}

impl fmt::Display for Rule {
    /// `METHOD[:RESOURCE]`, without the verdict.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.resource() {
            Some(resource) => write!(f, "{}:{resource}", self.method()),
            None => f.write_str(self.method()),
        }
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {self}{}", self.verdict, if self.own_only { " (own only)" } else { "" })
    }
}

/// A rule that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad rule {rule:?}: {problem}")]
pub struct RuleError {
    rule: String,
    problem: String,
}

impl RuleError {
    pub(crate) fn new(rule: &str, problem: impl Into<String>) -> Self {
        Self { rule: shorten(rule).into_owned(), problem: problem.into() }
    }

    /// The rule's text, cut if it is very long.
    pub fn rule(&self) -> &str {
        &self.rule
    }
}

/// Words of letters, digits, `_` and `-`, joined by dots; at most 200 bytes.
pub(crate) fn is_method_name(name: &str) -> bool {
    let is_word = |word: &str| {
        !word.is_empty() && word.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b))
    };
    name.len() <= 200 && name.split('.').all(is_word)
}
