use tenure::Reason;
use tenure_jupyter::{IPythonError, Output};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use crate::support::{stdout, with_each_version};

#[tokio::test]
async fn g03_g05_an_interrupt_ends_the_cell_revokes_its_request_and_leaves_the_guest_usable() {
    with_each_version(async |lab| {
        lab.output("threading.Thread(target=tenure.call, args=['test.wait'], daemon=True).start()")
            .await;
        let of_an_earlier_cell = lab.waiter().await;
        for code in [
            "await tenure.acall('test.wait')",
            "tenure.call('test.wait')",
            "await asyncio.sleep(0); tenure.call('test.wait')",
            "assert (await ask({'type': 'test.wait'}))['status'] == 'ok'",
            "ask_blocking({'type': 'test.wait'})",
        ] {
            let cell = lab.ipython.run(code);
            let waiter = lab.waiter().await;
            lab.ipython.interrupt();
            let finished = cell.finish().await.unwrap();
            assert!(finished.interrupted && finished.exception.is_some(), "{code}: {finished:?}");
            assert_eq!(waiter.cx.revoked(), Some(Reason::Cancelled), "{code}");
            assert_eq!(lab.output("print(await tenure.acall('host.ping'))").await, "{}\n");
        }
        assert_eq!(of_an_earlier_cell.cx.revoked(), None);

        for code in
            ["await asyncio.sleep(600)", "time.sleep(600)", "while True: pass", "!sleep 600"]
        {
            let cell = lab.begin(&format!("print(flush=True)\n{code}")).await;
            cell.interrupt();
            assert!(cell.finish().await.unwrap().exception.is_some(), "{code}");
        }

        let stubborn = "
try:
    print(flush=True); time.sleep(600)
except KeyboardInterrupt:
    print(refusal('test.wait').data['reason'])";
        let cell = lab.begin(stubborn).await;
        cell.interrupt();
        assert_eq!(stdout(&cell.finish().await.unwrap()), "cancelled\n");
        assert!(!lab.has_waiter().await);
    })
    .await;
}

#[tokio::test]
async fn an_interrupt_reaches_c_code_that_keeps_the_gil() {
    with_each_version(async |lab| {
        // The match begins before another thread can take the GIL, and would last for years.
        let code = "
import ctypes, re
match, write = re.compile('(a*)*b').match, ctypes.PyDLL(None).write
try: write(fifo, b'!', 1); match('a' * 64)
finally: print('tidied')";
        let open = "path = os.environ['TMPDIR'] + '/fifo'
os.mkfifo(path); fifo = os.open(path, os.O_RDWR); print(path, end='')";
        let path = lab.output(open).await;
        let mut fifo = pipe::OpenOptions::new().open_receiver(path).unwrap();
        let cell = lab.ipython.run(code);
        fifo.read_u8().await.unwrap();
        cell.interrupt();
        let finished = cell.finish().await.unwrap();
        assert_eq!(finished.exception.unwrap().name, "KeyboardInterrupt");
        assert!(matches!(&finished.outputs[0], Output::Stdout(text) if text.starts_with("tidied")));
        assert_eq!(lab.output("!cat\nprint('usable')").await, "usable\n");
    })
    .await;
}

#[tokio::test]
async fn g06_g07_an_interrupt_at_any_moment_ends_its_own_cell_and_no_other() {
    const ROUNDS: usize = 40;
    with_each_version(async |lab| {
        let running = lab.begin("print(flush=True); tenure.call('test.wait')").await;
        let queued = lab.ipython.run("ran = True");
        queued.interrupt();
        assert!(matches!(queued.finish().await, Err(IPythonError::Unsent(_))));
        lab.waiter().await.release.notify_one();
        assert_eq!(running.finish().await.unwrap().exception, None);
        assert_eq!(lab.output("print('ran' in dir())").await, "False\n");

        for round in 0..ROUNDS {
            let code =
                ["pass", "time.sleep(600)", "await asyncio.sleep(600)", "await asyncio.sleep(0)"];
            let target = lab.ipython.run(code[round % 4]);
            let next = lab.ipython.run("await asyncio.sleep(0.002); time.sleep(0.002)");
            // The delay only moves the point at which the interrupt lands.
            tokio::time::sleep(std::time::Duration::from_micros(250) * round as u32).await;
            target.interrupt();
            let next = next.finish().await.unwrap();
            assert!(next.exception.is_none() && !next.interrupted, "round {round}: {next:?}");
            assert!(matches!(target.finish().await, Ok(_) | Err(IPythonError::Unsent(_))));
        }
    })
    .await;
    tenure_testkit::report_cases(2 * ROUNDS);
}
