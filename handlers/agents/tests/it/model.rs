//! Random spawns, deletes, renames and storage faults, on a real host and on a small model. The
//! clock is paused, so the reaper retries only when a step lets time pass.

use std::path::PathBuf;
use std::time::Duration;

use proptest::prelude::*;
use proptest_state_machine::{ReferenceStateMachine, StateMachineTest};
use tenure_testkit::Seeded;
use tokio::runtime::Runtime;

use crate::support::*;

const NAMES: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Debug)]
enum Step {
    Spawn(usize),
    /// A spawn that is revoked while its guest starts.
    Abandon(usize),
    DeleteByName(usize),
    /// Any child that there has been, by its place among them.
    DeleteById(usize),
    Rename(usize, usize),
    /// Whether inserts fail, and whether updates do.
    Faults(bool, bool),
    LetTimePass,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Standing {
    Listed,
    Quarantined,
    Deleted,
}

#[derive(Clone, Debug, Default)]
struct Model {
    children: Vec<(usize, Standing)>,
    inserts_fail: bool,
    updates_fail: bool,
    /// What the last step must answer: an outcome, or an error's code.
    answer: &'static str,
}

impl Model {
    fn holder(&self, name: usize) -> Option<usize> {
        self.children.iter().position(|it| it.0 == name && it.1 != Standing::Deleted)
    }

    fn delete(&mut self, index: usize) -> &'static str {
        let (standing, answer) = match self.children[index] {
            (name, Standing::Deleted) => {
                let newer = self.holder(name).filter(|holder| *holder > index);
                let is_listed = newer.is_some_and(|it| self.children[it].1 == Standing::Listed);
                (Standing::Deleted, if is_listed { "preserved_newer" } else { "absent" })
            }
            _ if self.updates_fail => (Standing::Quarantined, "unknown"),
            _ => (Standing::Deleted, "deleted"),
        };
        self.children[index].1 = standing;
        answer
    }

    fn step(&mut self, step: &Step) -> &'static str {
        match *step {
            Step::Spawn(name) | Step::Abandon(name) if self.holder(name).is_some() => "name_taken",
            Step::Spawn(_) | Step::Abandon(_) if self.inserts_fail => "storage",
            Step::Spawn(name) => {
                self.children.push((name, Standing::Listed));
                "ok"
            }
            Step::Abandon(_) => "revoked",
            Step::DeleteByName(name) => self.holder(name).map_or("absent", |it| self.delete(it)),
            Step::DeleteById(_) if self.children.is_empty() => "absent",
            Step::DeleteById(place) => self.delete(place % self.children.len()),
            Step::Rename(from, to) => {
                match self.holder(from).filter(|it| self.children[*it].1 == Standing::Listed) {
                    None => "not_found",
                    Some(_) if from == to => "ok",
                    Some(_) if self.holder(to).is_some() => "name_taken",
                    Some(_) if self.updates_fail => "storage",
                    Some(index) => {
                        self.children[index].0 = to;
                        "ok"
                    }
                }
            }
            Step::Faults(inserts, updates) => {
                (self.inserts_fail, self.updates_fail) = (inserts, updates);
                "ok"
            }
            Step::LetTimePass => {
                for index in 0..self.children.len() {
                    if self.children[index].1 == Standing::Quarantined {
                        self.delete(index);
                    }
                }
                "ok"
            }
        }
    }
}

impl ReferenceStateMachine for Model {
    type State = Self;
    type Transition = Step;

    fn init_state() -> BoxedStrategy<Self> {
        Just(Self::default()).boxed()
    }

    fn transitions(_: &Self) -> BoxedStrategy<Step> {
        let name = || 0..NAMES.len();
        let faults = (prop::bool::weighted(0.2), prop::bool::weighted(0.5));
        prop_oneof![
            5 => name().prop_map(Step::Spawn),
            2 => name().prop_map(Step::Abandon),
            3 => name().prop_map(Step::DeleteByName),
            3 => (0..16_usize).prop_map(Step::DeleteById),
            2 => (name(), name()).prop_map(|(from, to)| Step::Rename(from, to)),
            3 => faults.prop_map(|(inserts, updates)| Step::Faults(inserts, updates)),
            1 => Just(Step::LetTimePass),
        ]
        .boxed()
    }

    fn apply(mut model: Self, step: &Step) -> Self {
        model.answer = model.step(step);
        model
    }
}

struct Real {
    host: Host,
    children: Vec<(String, PathBuf)>,
    runtime: Runtime,
}

async fn perform(
    host: &Host,
    children: &mut Vec<(String, PathBuf)>,
    step: Step,
) -> Result<Value, Error> {
    let root = &host.root;
    match step {
        Step::Spawn(name) => {
            let child =
                root.call("agent.spawn", json!({"prompt": "", "name": NAMES[name]})).await?;
            let [id, folder] = ["id", "folder"].map(|key| child[key].as_str().unwrap());
            children.push((id.into(), folder.into()));
            Ok(child)
        }
        Step::Abandon(name) => {
            let params = json!({"prompt": "stall", "name": NAMES[name]});
            let call = root.dispatch(Request::value("agent.spawn", params));
            settle().await;
            call.cancel();
            call.await?.into_value()
        }
        Step::DeleteByName(name) => root.call("agent.delete", target(NAMES[name])).await,
        Step::DeleteById(place) => {
            let id = children.get(place % children.len().max(1)).map_or("nobody", |it| &it.0);
            root.call("agent.delete", target(id)).await
        }
        Step::Rename(from, to) => {
            root.call("agent.rename", json!({"target": NAMES[from], "name": NAMES[to]})).await
        }
        Step::Faults(inserts, updates) => {
            host.heal();
            for (on, _) in [("insert", inserts), ("update", updates)].iter().filter(|it| it.1) {
                host.fault(on, "true");
            }
            Ok(Value::Null)
        }
        Step::LetTimePass => {
            tokio::time::sleep(Duration::from_secs(31)).await;
            Ok(Value::Null)
        }
    }
}

impl StateMachineTest for Real {
    type SystemUnderTest = Self;
    type Reference = Model;

    fn init_test(_: &Model) -> Self {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        let host = runtime.block_on(async { Host::new() });
        assert!(runtime.block_on(host.root.names()).is_empty());
        Self { host, children: Vec::new(), runtime }
    }

    fn apply(mut real: Self, model: &Model, step: Step) -> Self {
        let answer = real.runtime.block_on(perform(&real.host, &mut real.children, step));
        let word = match &answer {
            Ok(result) => result["outcome"].as_str().unwrap_or("ok"),
            Err(error) => error.code().unwrap_or(error.kind().as_str()),
        };
        assert_eq!(word, model.answer, "{answer:?}");
        real
    }

    fn check_invariants(Self { host, children, runtime }: &Self, model: &Model) {
        runtime.block_on(settle());
        let both = || children.iter().zip(&model.children);
        let listed = both().filter(|(_, (_, standing))| *standing == Standing::Listed);
        let (mut ids, names): (Vec<_>, Vec<_>) =
            listed.map(|((id, _), (name, _))| (id.clone(), NAMES[*name].to_owned())).unzip();
        let seen = runtime.block_on(host.root.ok("agent.list", json!({})))["agents"].take();
        assert_eq!((column(&seen, "id"), column(&seen, "name")), (ids.clone(), names));

        let mut running = host.guests.running();
        running.sort();
        ids.sort();
        assert_eq!(running, ids);
        let tombstones = host.column("SELECT id FROM agents WHERE state = 'deleted'");
        for ((id, folder), (_, standing)) in both() {
            let is_deleted = *standing == Standing::Deleted;
            assert_eq!([tombstones.contains(id), !folder.exists()], [is_deleted; 2], "{id}");
        }
    }

    fn teardown(real: Self, _: Model) {
        real.host.heal();
        real.runtime.block_on(async { real.host.kernel.shutdown().await }).unwrap();
        assert_eq!(real.host.column("SELECT name FROM agents WHERE state = 'open'"), [""; 0]);
    }
}

#[test]
fn g05_g07_g10_g12_spawn_delete_and_reuse_follow_their_model_under_storage_faults() {
    let seeded = Seeded::cases(48);
    seeded.check(Model::sequential_strategy(1..=40), |(model, steps, seen)| {
        Real::test_sequential(seeded.config(), model, steps, seen);
        Ok(())
    });
}
