//! How the cost of a request grows with what is around it. None of this has a target.

use std::thread;

use tenure::{Call, Request, Scope, ScopeSpec, Session};

use super::in_process::{echoes, echoes_in};
use super::socket::large_payload;
use crate::Result;
use crate::contestants::floors::HandRolled;
use crate::contestants::tenure::Setup;
use crate::report::Measure;
use crate::rounds::{ROUNDS, entry, interleave, one_thread};
use crate::work::echo_value;

pub(super) fn all() -> Result<Vec<Measure>> {
    Ok(vec![with_more()?, on_two_threads()?, large_payload()?])
}

fn with_more() -> Result<Measure> {
    let (runtime, folder) = (one_thread()?, tempfile::tempdir()?);
    let _inside = runtime.enter();
    let sized = |change: &dyn Fn(&mut Setup),
                 parked: usize,
                 scopes: usize|
     -> Result<(Session, Scope, Vec<Call>)> {
        let mut setup = Setup::default();
        change(&mut setup);
        let (session, scope) = setup.start()?;
        (0..scopes).try_for_each(|_| scope.open(ScopeSpec::new()).map(drop))?;
        let calls = (0..parked)
            .map(|_| scope.dispatch(Request::value("bench.park", echo_value())))
            .collect();
        Ok((session, scope, calls))
    };
    let usual = |_: &mut Setup| {};
    let many_rules = |setup: &mut Setup| setup.rules = 200;
    let audited = |setup: &mut Setup| setup.audit_log = Some(folder.path().join("audit.jsonl"));
    let hosts = [
        ("2 scopes deep, 20 rules, 20 handlers", "bench.tree", sized(&usual, 0, 0)?),
        ("1,000 in flight", "bench.tree", sized(&usual, 1000, 0)?),
        ("10,000 in flight", "bench.tree", sized(&usual, 10_000, 0)?),
        ("1,000 other scopes", "bench.tree", sized(&usual, 0, 1000)?),
        ("10,000 other scopes", "bench.tree", sized(&usual, 0, 10_000)?),
        ("20 scopes deep", "bench.tree", sized(&|setup| setup.depth = 20, 0, 0)?),
        ("200 rules", "bench.tree", sized(&many_rules, 0, 0)?),
        ("200 handlers", "bench.tree", sized(&|setup| setup.handlers = 200, 0, 0)?),
        ("a resource to judge, 20 rules", "bench.item", sized(&usual, 0, 0)?),
        ("a resource to judge, 200 rules", "bench.item", sized(&many_rules, 0, 0)?),
        (
            "a resource to judge, 20 scopes deep",
            "bench.item",
            sized(&|setup| setup.depth = 20, 0, 0)?,
        ),
        ("typed params and result", "bench.echo", sized(&usual, 0, 0)?),
        ("a handler that waits once", "bench.yield", sized(&usual, 0, 0)?),
        ("the audit log", "bench.tree", sized(&audited, 0, 0)?),
    ];
    let entries = hosts.iter().map(|(name, method, (_, scope, _))| {
        entry(*name, || runtime.block_on(echoes_in(scope, method)))
    });
    let [figures] = interleave(7, entries.collect())?;
    Ok(Measure::new("dispatch in process, with", "ns", figures))
}

fn on_two_threads() -> Result<Measure> {
    let (_session, parent) = Setup { depth: 1, ..Setup::default() }.start()?;
    let scopes = [parent.open(ScopeSpec::new())?, parent.open(ScopeSpec::new())?];
    let hand_rolled: HandRolled = HandRolled::new();
    let in_own_scope =
        |thread: usize| one_thread()?.block_on(echoes_in(&scopes[thread], "bench.tree"));
    let in_one_scope = |_| in_own_scope(0);
    let by_hand = |_| {
        one_thread()?.block_on(echoes(async |params| hand_rolled.call("bench.tree", params).await))
    };
    let [figures] = interleave(
        ROUNDS,
        vec![
            entry("tenure, one thread", || millions(1, in_own_scope)),
            entry("tenure, two threads with a scope each", || millions(2, in_own_scope)),
            entry("tenure, two threads in one scope", || millions(2, in_one_scope)),
            entry("hand-rolled, one thread", || millions(1, by_hand)),
            entry("hand-rolled, two threads in one session", || millions(2, by_hand)),
        ],
    )?;
    Ok(Measure::new("throughput in process", "million a second", figures))
}

fn millions(threads: usize, turn: impl Fn(usize) -> Result<[f64; 1]> + Sync) -> Result<[f64; 1]> {
    thread::scope(|all| {
        let turn = &turn;
        let running: Vec<_> = (0..threads).map(|thread| all.spawn(move || turn(thread))).collect();
        let rates = running
            .into_iter()
            .map(|thread| Ok(1e3 / thread.join().map_err(|_| "a thread panicked")??[0]));
        Ok([rates.sum::<Result<f64>>()?])
    })
}
