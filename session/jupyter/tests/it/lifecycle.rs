use std::path::Path;

use tenure::Reason;
use tenure_jupyter::IPythonError::{Exited, Revoked, Unsent};
use tenure_jupyter::Output;

use crate::support::{Lab, is_alive, python, with_each_version, within};

#[tokio::test]
async fn g03_g05_g07_g11_a_restart_completes_while_a_cell_awaits_a_request() {
    with_each_version(async |lab| {
        let pid = lab.pid().await;
        let daemon = lab.start_a_daemon().await;
        let cell = lab.ipython.run("tenure.call('test.lease'); await tenure.acall('test.wait')");
        let queued = lab.ipython.run("leaked = True");
        let (waiter, lease) = (lab.waiter().await, lab.leases.lock().unwrap().pop().unwrap());

        let restart = lab.ipython.restart();
        assert_eq!([waiter.cx.revoked(), lease.revoked()], [Some(Reason::Restart); 2]);
        let joined = lab.ipython.restart();
        let fresh = lab.begin("print(flush=True); import tenure; tenure.call('test.wait')");
        let (restart, joined, fresh) = tokio::join!(restart, joined, fresh);
        restart.and(joined).unwrap();
        assert!(!is_alive(pid) && !is_alive(daemon));

        // Handles from the old guest do nothing to the new one.
        let new_waiter = lab.waiter().await;
        cell.interrupt();
        assert!(matches!(cell.finish().await, Err(Revoked(Reason::Restart))));
        assert!(matches!(queued.finish().await, Err(Unsent(_))));
        new_waiter.release.notify_one();
        assert_eq!(fresh.finish().await.unwrap().exception, None);
        assert_eq!(lab.output("print({'ask', 'leaked'} & set(dir()))").await, "set()\n");
    })
    .await;
}

#[tokio::test]
async fn g03_g11_g12_a_shutdown_is_final_and_fails_queued_cells_unsent() {
    with_each_version(async |lab| {
        let (pid, folder) =
            (lab.pid().await, lab.output("print(os.environ['TMPDIR'], end='')").await);
        let cell = lab.ipython.run("tenure.call('test.wait')");
        let queued = lab.ipython.run("tenure.call('test.wait')");
        let waiter = lab.waiter().await;

        let (first, second) = (lab.ipython.shutdown(), lab.ipython.shutdown());
        assert_eq!(waiter.cx.revoked(), Some(Reason::Shutdown));
        drop(first);
        second.await.unwrap();
        assert!(!is_alive(pid) && !Path::new(&folder).exists());
        assert!(matches!(cell.finish().await, Err(Revoked(Reason::Shutdown))));
        assert!(matches!(queued.finish().await, Err(Unsent(_))));
        assert!(!lab.has_waiter().await);
        assert!(matches!(lab.ipython.start().await, Err(Revoked(Reason::Shutdown))));
        assert!(matches!(lab.ipython.restart().await, Err(Revoked(Reason::Shutdown))));
        assert!(matches!(lab.ipython.run("1").finish().await, Err(Unsent(_))));
    })
    .await;
}

#[tokio::test]
async fn g05_g06_a_guest_that_dies_or_is_killed_leaves_nobody_waiting_and_can_be_replaced() {
    with_each_version(async |lab| {
        let daemon = lab.start_a_daemon().await;
        let code =
            "kept = send({'type': 'test.wait'}, print); print('bye'); tenure.call('host.ping')
os._exit(7)";
        let (mut cell, queued) = (lab.ipython.run(code), lab.ipython.run("1"));
        assert!(matches!(queued.finish().await, Err(Unsent(why)) if why.contains("status: 7")));
        while let Some(output) = cell.next_output().await {
            assert!(matches!(output, Output::Stdout(text) if "bye\n".contains(&text)));
        }
        assert!(
            matches!(cell.finish().await, Err(Exited { status, .. }) if status.code() == Some(7))
        );
        assert_eq!(lab.waiter().await.cx.revoked(), Some(Reason::Closed));
        assert!(!is_alive(daemon));

        lab.ipython.start().await.unwrap();
        let pid = lab.pid().await;
        let deaf = "import signal, tenure
for number in (signal.SIGINT, signal.SIGTERM): signal.signal(number, signal.SIG_IGN)
try: tenure.call('test.wait')
finally: signal.pause()";
        let cell = lab.ipython.run(deaf);
        let waiter = lab.waiter().await;
        let killed = lab.ipython.kill();
        assert_eq!(waiter.cx.revoked(), Some(Reason::Closed));
        killed.await.unwrap();
        assert!(!is_alive(pid));
        assert!(matches!(cell.finish().await, Err(Revoked(Reason::Closed))));
    })
    .await;
}

#[tokio::test]
async fn g05_closing_the_session_or_dropping_the_handle_ends_the_guest() {
    within(async {
        for drops in [false, true] {
            let lab = Lab::new(|it| it, |it| it.python(python(7)));
            lab.ipython.start().await.unwrap();
            let pid = lab.pid().await;
            let cell = lab.ipython.run("import tenure; await tenure.acall('test.wait')");
            let waiter = lab.waiter().await;
            let Lab { session, ipython, .. } = lab;
            let _kept = Some(ipython).filter(|_| !drops);
            session.close().await.unwrap();
            let reason = if drops { Reason::Closed } else { Reason::Shutdown };
            assert!(!is_alive(pid) && waiter.cx.revoked() == Some(reason));
            assert!(matches!(cell.finish().await, Err(Revoked(it)) if it == reason));
        }
    })
    .await;
}
