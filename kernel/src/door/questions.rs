//! For a door that is also an approver, or that answers questions about the policy.

use std::sync::{Arc, Weak};

use crate::request::RequestRole;
use crate::tree::Node;
use crate::{Action, Error, Gate, Outlet, Reason, Resource, Ruling, Scope};

impl Action {
    /// The [tag](crate::Request::outlet) by which `outlet` knows this request, or one that owns it.
    /// It tells a door which of its guest's requests is asking. A lease has no such owner.
    pub fn tag_at(&self, outlet: &Outlet) -> Option<u64> {
        let request = self.node.upgrade()?;
        let owners = request.and_owners().filter_map(Node::role_as::<RequestRole>);
        let mut targets = owners.filter_map(|owner| owner.reply_to.as_ref());
        targets.find(|it| it.outlet.shares_room_with(outlet)).map(|it| it.tag)
    }

    /// Whether an effect has begun beneath any request that owns this one, or in this one.
    pub fn follows_an_effect(&self) -> bool {
        self.node.upgrade().is_some_and(|request| {
            let mut owners = request.and_owners().filter_map(Node::role_as::<RequestRole>);
            owners.any(RequestRole::effect_started)
        })
    }
}

impl Scope {
    /// Who answers here when a request asks, for an approver beneath to fall back on.
    pub fn approver(&self) -> Option<impl Gate + use<>> {
        let approver = self.0.approver.clone()?;
        Some(move |action| approver.ruling(action))
    }

    /// Whether a gate that [can refuse](Gate::can_refuse) judges this scope's requests.
    pub fn is_gated(&self) -> bool {
        self.0.gates.iter().any(|gate| gate.can_refuse)
    }

    /// What this scope's gates would say to `method` using `resources`: the strictest ruling.
    ///
    /// Neither the grants nor the approver are asked, and nothing runs or is recorded. The gates
    /// see an action that has no params and [is not wanted](Action::is_wanted). They have as long
    /// as a request has, and are dropped if the scope is revoked. A [busy](Action::busy) gate
    /// is a `busy` error.
    pub async fn consult_gates(
        &self,
        method: &str,
        resources: Vec<Resource>,
    ) -> Result<Ruling, Error> {
        let scope = &self.0;
        let action = Action {
            request: scope.next_request_id(),
            principal: scope.principal.clone(),
            principals: scope.principals(),
            method: method.into(),
            resources,
            params: Arc::default(),
            node: Weak::new(),
            scope: Arc::downgrade(scope),
            notes: Arc::default(),
        };
        let asking = async {
            let mut strictest = Ruling::Allow;
            for gate in &scope.gates {
                match gate.check(action.clone()).await? {
                    Ruling::Allow => {}
                    Ruling::Ask => strictest = Ruling::Ask,
                    denial @ Ruling::Deny(_) => return Ok(denial),
                }
            }
            Ok(strictest)
        };
        let revoked = self.cancellation_token();
        let ruling = revoked.run_until_cancelled(tokio::time::timeout(scope.timeout, asking)).await;
        match (self.revoked(), ruling) {
            (None, Some(Ok(ruling))) => ruling,
            (reason, _) => Err(Error::revoked(reason.unwrap_or(Reason::Deadline))),
        }
    }
}
