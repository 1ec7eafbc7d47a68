//! Grants and gates: judging a request, and judging it again when the rules change.

use std::borrow::Cow;
use std::sync::Arc;

use super::RequestNode;
use super::node::RequestRole;
use crate::error::shorten;
use crate::grant::Subject;
use crate::scope::{ScopeNode, ScopeRole, Tie};
use crate::tree::{self, Node, catch_panic};
use crate::{
    Action, Authority, Closing, Decision, Error, ErrorKind, Handler, Reason, Resource, Ruling,
    Verdict,
};

/// Something that a request wants, and what the grants said to it.
#[derive(Clone)]
pub(crate) struct Claim {
    pub(super) subject: Subject,
    verdict: Verdict,
    /// The approver has said yes to it.
    approved: bool,
}

/// A test that the grants must go on passing. See [`Context::rely_on`](crate::Context::rely_on).
pub(crate) type Condition = Arc<dyn Fn(&Authority) -> bool + Send + Sync>;

pub(crate) enum Passed {
    Outright,
    /// The world may have changed while the approver thought.
    ByApproval,
}

impl RequestRole {
    pub(crate) fn authority(&self) -> Cow<'_, Authority> {
        if self.route.epoch == self.route.scope.role.core.epoch() {
            Cow::Borrowed(&self.route.authority)
        } else {
            Cow::Owned(self.route.scope.authority())
        }
    }

    pub(super) fn claims(&self) -> Vec<Claim> {
        let mut claims = self.notes.lock().as_ref().map_or_else(Vec::new, |n| n.claims.clone());
        if self.route.cleared.is_some() {
            claims.push(Claim {
                subject: Subject::Whole,
                verdict: Verdict::Allow,
                approved: false,
            });
        }
        claims
    }

    pub(super) fn conditions(&self) -> Vec<Condition> {
        self.notes.lock().as_ref().map_or_else(Vec::new, |notes| notes.conditions.clone())
    }

    /// Why the request may no longer run, if its handler or its grants have changed under it.
    pub(super) fn objection(&self) -> Option<Reason> {
        if self.route.entry.is_removed() {
            return Some(Reason::Removed);
        }
        outgrown(&self.claims(), &self.conditions(), &self.authority(), self.route.handler())
    }

    pub(crate) fn allows(&self, resource: &Resource) -> bool {
        let authority = self.authority();
        match authority.check(self.route.handler(), Some(resource)).verdict {
            Verdict::Allow => true,
            Verdict::Ask => self.is_approved(&authority, resource),
            Verdict::Deny => false,
        }
    }

    /// Whether this is a filtered request, and a yes to it has answered for `resource` too.
    fn is_approved(&self, authority: &Authority, resource: &Resource) -> bool {
        let claims = self.claims();
        let is_filtered = claims.iter().any(|claim| claim.subject == Subject::Whichever);
        let approved = claims.into_iter().filter(|claim| claim.approved).map(|claim| claim.subject);
        is_filtered
            && authority.has_asked(self.route.handler(), resource, &Vec::from_iter(approved))
    }

    fn note_approval(&self, subjects: &[Subject]) {
        self.note(|notes| {
            for claim in notes.claims.iter_mut().filter(|claim| claim.verdict == Verdict::Ask) {
                claim.approved |= subjects.contains(&claim.subject);
            }
        });
    }

    fn note_decision(&self, decision: Decision) {
        self.note(|notes| {
            if notes.decision.as_ref().is_none_or(|so_far| decision.verdict > so_far.verdict) {
                notes.decision = Some(decision);
            }
        });
    }
}

impl ScopeRole {
    /// Why the scope may no longer stand, if a grant above it has changed.
    pub(crate) fn objection(&self) -> Option<Reason> {
        if self.grants_above.is_some_and(|then| then != self.grant_changes_above()) {
            return Some(Reason::GrantChanged);
        }
        let Tie::Lease(basis) = &self.tie else { return None };
        let authority = self.parent.as_ref()?.authority();
        outgrown(&basis.claims, &basis.conditions, &authority, &basis.handler)
    }
}

fn outgrown(
    claims: &[Claim],
    conditions: &[Condition],
    authority: &Authority,
    handler: &Handler,
) -> Option<Reason> {
    let is_stricter =
        |claim: &Claim| authority.judge(handler, &claim.subject).verdict > claim.verdict;
    let is_outgrown =
        || claims.iter().any(is_stricter) || conditions.iter().any(|holds| !holds(authority));
    // A matcher that panics must not cut short the walk that asks.
    catch_panic(is_outgrown).unwrap_or(true).then_some(Reason::GrantChanged)
}

/// Revokes whatever beneath `scope` has lost its handler or its permission. The caller has
/// advanced the epoch, so a request that this walk misses finds that out for itself.
pub(crate) fn reconsider(scope: &Arc<ScopeNode>) -> Closing {
    let mut revoked = Vec::new();
    for node in Node::subtree(scope.clone()) {
        let objection = match node.role_as::<RequestRole>() {
            Some(request) => request.objection(),
            None => node.role_as::<ScopeRole>().and_then(|scope| {
                let _routes = node.table().routes().take();
                scope.objection()
            }),
        };
        if let Some(reason) = objection {
            revoked.extend(tree::revoke(node, reason).nodes);
        }
    }
    Closing::of(revoked, scope.role.core.limits.grace)
}

impl RequestNode {
    /// Takes what a resolve step found through the grants and gates.
    pub(crate) async fn pass(self: &Arc<Self>, subjects: &[Subject]) -> Result<Passed, Error> {
        // Resources under other permissions must not stand in for the method's own rule.
        let own = self.role.route.handler().permission();
        let is_own =
            |subject: &Subject| subject.resource().is_none_or(|r| Some(r.permission()) == own);
        let whole = (!subjects.iter().any(is_own)).then_some(Subject::Whole);
        self.authorize(whole.into_iter().chain(subjects.iter().cloned()).collect()).await
    }

    pub(crate) async fn authorize(
        self: &Arc<Self>,
        subjects: Vec<Subject>,
    ) -> Result<Passed, Error> {
        let unapproved = self.consult_grants(&subjects)?;
        let scope = &self.role.route.scope.role;
        if unapproved.is_none() && scope.gates.is_empty() {
            return self.ensure_live().map(|()| Passed::Outright);
        }
        // Boxed, so that requests which meet no gate do not carry room for the wait.
        let passed =
            Box::pin(self.consult_gates(subjects, unapproved)).await.inspect_err(|_| {
                self.role.note_decision(Decision { verdict: Verdict::Deny, rule: None });
            })?;
        self.ensure_live().map(|()| passed)
    }

    /// Fails on a deny. For an ask, returns the error to give if there is nobody to ask.
    fn consult_grants(self: &Arc<Self>, subjects: &[Subject]) -> Result<Option<Error>, Error> {
        let (role, handler) = (&self.role, self.role.route.handler());
        let epoch = role.route.scope.role.core.epoch();
        let authority = role.authority();
        let (mut denied, mut unapproved) = (None, None);
        for subject in subjects {
            let decision = authority.judge(handler, subject);
            let refusal = || subject.denial(handler, decision.rule.as_ref());
            let is_approved = |resource| role.is_approved(&authority, resource);
            match decision.verdict {
                Verdict::Allow => {}
                Verdict::Ask if subject.resource().is_some_and(is_approved) => {}
                Verdict::Ask => unapproved = unapproved.or_else(|| Some(refusal())),
                Verdict::Deny => denied = denied.or_else(|| Some(refusal())),
            }
            let claim =
                Claim { subject: subject.clone(), verdict: decision.verdict, approved: false };
            role.note(|notes| notes.claims.push(claim));
            role.note_decision(decision);
        }
        self.catch_up(epoch);
        denied.map_or(Ok(unapproved), Err)
    }

    async fn consult_gates(
        self: &Arc<Self>,
        subjects: Vec<Subject>,
        mut unapproved: Option<Error>,
    ) -> Result<Passed, Error> {
        let scope = &self.role.route.scope.role;
        let action = self.action(subjects.iter().filter_map(Subject::resource).cloned().collect());
        let refusal = |why: &str| self.refusal(why);
        for gate in &scope.gates {
            self.ensure_live()?;
            match gate.check(&action).await {
                Ruling::Allow => {}
                Ruling::Ask => {
                    self.role.note_decision(Decision { verdict: Verdict::Ask, rule: None });
                    let why = "a gate wants approval for it, and there is no approver";
                    unapproved.get_or_insert_with(|| refusal(why));
                }
                Ruling::Deny(why) => return Err(refusal(&why)),
            }
        }
        let Some(unapproved) = unapproved else { return Ok(Passed::Outright) };
        let Some(approver) = &scope.approver else { return Err(unapproved) };
        self.ensure_live()?;
        match approver.check(&action).await {
            Ruling::Allow => {
                self.role.note_approval(&subjects);
                Ok(Passed::ByApproval)
            }
            Ruling::Ask => Err(unapproved),
            Ruling::Deny(why) => Err(refusal(&why)),
        }
    }

    pub(crate) fn rely_on(self: &Arc<Self>, condition: Condition) -> Result<(), Error> {
        self.ensure_live()?;
        self.role.note(|notes| notes.conditions.push(condition));
        // A change of grant may have walked past this request before the condition was noted.
        self.catch_up(self.role.route.epoch);
        self.ensure_live()
    }

    /// Asks the approver about `resource`, whatever the grants would say to it.
    pub(crate) async fn confirm(self: &Arc<Self>, resource: Resource) -> Result<(), Error> {
        self.ensure_live()?;
        // Nor can a rule that an approver has stored from an earlier answer.
        let resource = resource.only_by_rules_that(|_| false);
        self.note_unjudged(&resource);
        let ruling = match &self.role.route.scope.role.approver {
            Some(approver) => approver.check(&self.action(vec![resource])).await,
            None => Ruling::Ask,
        };
        let verdict = if ruling == Ruling::Allow { Verdict::Ask } else { Verdict::Deny };
        self.role.note_decision(Decision { verdict, rule: None });
        match ruling {
            Ruling::Allow => self.ensure_live(),
            Ruling::Ask => Err(self.refusal(
                "it needs a person's confirmation, which no rule replaces, and there is no approver",
            )),
            Ruling::Deny(why) => Err(self.refusal(&why)),
        }
    }

    pub(crate) fn action(self: &Arc<Self>, resources: Vec<Resource>) -> Action {
        Action {
            request: self.role.id,
            node: Arc::downgrade(self),
            principal: self.role.route.scope.role.principal.clone(),
            principals: self.role.route.scope.principals(),
            method: self.role.route.handler().shared_name(),
            params: self.role.note(|notes| notes.params.clone()).unwrap_or_default(),
            resources,
        }
    }

    fn refusal(&self, why: &str) -> Error {
        if self.role.note(|notes| std::mem::take(&mut notes.gate_is_busy)) {
            return Error::new(ErrorKind::Busy, shorten(why).into_owned());
        }
        Error::denied(format!("`{}` is denied: {}", self.role.route.handler().name(), shorten(why)))
    }

    /// Puts `resource` in the audit record. No change of grant can make its verdict stricter.
    fn note_unjudged(&self, resource: &Resource) {
        let subject = Subject::One(resource.clone());
        let claim = Claim { subject, verdict: Verdict::Deny, approved: false };
        self.role.note(|notes| notes.claims.push(claim));
    }

    /// Notes a resolve step's error, and gives the one to answer with. A caller whom no resource
    /// could make allowed has no business seeing it, and is denied instead.
    pub(crate) fn refuse(&self, error: Error) -> Error {
        if let Some(resource) = error.resource() {
            self.note_unjudged(resource);
        }
        let handler = self.role.route.handler();
        let decision = self.role.authority().judge(handler, &Subject::Whichever);
        if decision.verdict == Verdict::Deny {
            let denial = Subject::Whichever.denial(handler, decision.rule.as_ref());
            self.role.note_decision(decision);
            return denial;
        }
        if error.kind() == ErrorKind::Denied {
            self.role.note_decision(Decision { verdict: Verdict::Deny, rule: None });
        }
        error
    }

    /// Applies any change since `epoch`, whose walk through the tree may have missed this request.
    #[inline]
    pub(super) fn catch_up(self: &Arc<Self>, epoch: u64) {
        if self.role.route.scope.role.core.epoch() != epoch
            && let Some(reason) = self.role.objection()
        {
            self.revoke(reason);
        }
    }
}
