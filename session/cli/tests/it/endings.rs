//! Each way in which a process tree can end, with a count of what it leaves.
//!
//! Where the host promises a moment (a reply, its own exit), the count is taken once, right then.

#![cfg(target_os = "linux")]

mod census;
mod scene;

use rustix::process::Signal;
use serde_json::json;

use scene::{RELAY, Scene};

fn server() -> Scene {
    Scene::server("10min")
}

#[test]
fn g05_a_cancelled_command_is_gone_by_the_reply() {
    let mut scene = server().running();
    scene.send(json!({"method": "$/cancelRequest", "params": {"id": 1}}));
    assert_eq!(scene.reply()["error"]["data"]["reason"], "cancelled");
    scene.leaves_nothing("exec.run, cancelled");
}

#[test]
fn g05_a_command_past_its_deadline_is_gone_by_the_reply() {
    // On a slow machine a short deadline can pass before the tree has been counted.
    let attempt = |timeout| Scene::server(timeout).try_running().filter(Scene::saw_the_tree);
    let mut scene = ["1s", "5s", "30s"].into_iter().find_map(attempt).unwrap();
    assert_eq!(scene.reply()["error"]["data"]["reason"], "deadline");
    scene.leaves_nothing("exec.run, deadline");
}

#[test]
fn g04_g05_what_a_successful_command_left_running_is_gone_by_the_reply() {
    let mut scene = server().running();
    scene.signal_leader(Signal::USR1);
    assert_eq!(scene.reply()["result"]["code"], 0);
    scene.leaves_nothing("exec.run, settled");
}

#[test]
fn g05_a_command_ends_with_its_connection() {
    server().running().close_the_connection("exec.run");
}

#[test]
fn g05_a_command_ends_with_its_guest() {
    Scene::guest(RELAY).running().let_the_guest_exit("exec.run");
}

#[test]
fn g05_g11_a_command_ends_before_a_terminated_host() {
    server().running().terminate_the_host("exec.run");
}

#[test]
fn g05_g11_a_command_ends_before_an_interrupted_host() {
    server().running().interrupt_the_host("exec.run");
}

#[test]
fn g05_a_command_is_gone_when_the_operator_has_revoked_it() {
    server().running().revoke("request", "exec.run");
}

#[test]
fn g05_a_command_ends_with_a_killed_host() {
    server().running().kill_the_host("exec.run");
}

#[test]
fn g05_a_stopped_lease_is_gone_by_the_reply() {
    let (mut scene, id) = server().leasing();
    scene.call("exec.stop", json!({"id": id}));
    scene.leaves_nothing("exec.start, stopped");
}

#[test]
fn g05_a_lease_ends_with_its_connection() {
    server().leasing().0.close_the_connection("exec.start");
}

#[test]
fn g05_a_lease_ends_with_its_guest() {
    Scene::guest(RELAY).leasing().0.let_the_guest_exit("exec.start");
}

#[test]
fn g05_g11_a_lease_ends_before_a_terminated_host() {
    server().leasing().0.terminate_the_host("exec.start");
}

#[test]
fn g05_g11_a_lease_ends_before_an_interrupted_host() {
    server().leasing().0.interrupt_the_host("exec.start");
}

#[test]
fn g05_a_lease_is_gone_when_the_operator_has_revoked_it() {
    server().leasing().0.revoke("lease", "exec.start");
}

#[test]
fn g05_g13_a_lease_does_not_survive_a_killed_host() {
    server().leasing().0.kill_the_host("exec.start");
}

#[test]
fn g05_a_guests_tree_ends_when_the_guest_exits() {
    Scene::guest_with_a_tree().let_the_guest_exit("guest");
}

#[test]
fn g05_a_guests_tree_ends_when_the_guest_is_killed() {
    let mut scene = Scene::guest_with_a_tree();
    scene.signal_leader(Signal::KILL);
    assert_eq!(scene.host.status(), Some(128 + 9));
    scene.leaves_nothing("guest, SIGKILL to the guest");
}

#[test]
fn g05_g11_a_guests_tree_ends_before_a_terminated_host() {
    Scene::guest_with_a_tree().terminate_the_host("guest");
}

#[test]
fn g05_a_guests_tree_ends_with_a_killed_host() {
    Scene::guest_with_a_tree().kill_the_host("guest");
}
