use tenure_jupyter::{IPythonError, IPythonLimits, Output};

use crate::support::{stdout, with_each_version, with_each_version_of};

#[tokio::test]
async fn cells_share_state_and_show_all_kinds_of_output() {
    with_each_version(async |lab| {
        let cells = ["a = [1]", "a.append(2); 1 / 0", "a"].map(|code| lab.ipython.run(code));
        let [first, failed, last] = cells;
        let last = last.finish().await.unwrap();
        assert!(matches!(&last.outputs[..], [Output::Result(it)] if it.text() == Some("[1, 2]")));
        assert_eq!(first.finish().await.unwrap(), Default::default());
        let failed = failed.finish().await.unwrap();
        let exception = failed.exception.unwrap();
        assert_eq!((&*exception.name, &*exception.value), ("ZeroDivisionError", "division by zero"));
        assert!(exception.traceback.contains("a.append(2)") && !exception.traceback.contains('\x1b'));
        assert_eq!(failed.outputs, [Output::Traceback(exception)]);

        let shown = lab.finish("from IPython.display import HTML; display(HTML('<b>'))").await;
        assert!(matches!(&shown.outputs[..], [Output::Display(it)] if it.get("text/html").unwrap() == "<b>"));
        let help = lab.finish("len?").await;
        assert!(matches!(&help.outputs[..], [Output::Display(it)] if it.text().unwrap().contains("Docstring")));
        let warned = lab.finish("import sys; sys.stderr.write('careful');").await;
        assert_eq!(warned.outputs, [Output::Stderr("careful".into())]);
        assert_eq!(lab.finish("input()").await.exception.unwrap().name, "StdinNotImplementedError");

        let mut cell = lab.begin("print('early', flush=True); tenure.call('test.wait')").await;
        lab.waiter().await.release.notify_one();
        assert!(matches!(cell.next_output().await, Some(Output::Result(_))));
        assert_eq!(cell.next_output().await, None);

        assert_eq!(lab.output("!echo {a[1]}; exit 3\nprint(_exit_code)").await, "2\n3\n");
        for _ in 0..10 {
            assert_eq!(lab.output("os.write(1, b'raw')").await, "raw");
        }
    })
    .await;
}

#[tokio::test]
async fn what_programs_forks_and_c_code_print_arrives_in_order() {
    with_each_version(async |lab| {
        let code = "
import ctypes, multiprocessing, sys
print(1); os.system('echo 2'); print(3)
!echo 4
fork = multiprocessing.get_context('fork').Process(target=print, args=[5])
fork.start(); fork.join()
ctypes.CDLL(None).puts(b'6'); print(7, file=sys.__stdout__); print(8)
thread = threading.Thread(target=print, args=[9])
thread.start(); thread.join(); print(10)";
        assert_eq!(lab.output(code).await, "1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n");
    })
    .await;
}

#[tokio::test]
async fn half_a_surrogate_pair_costs_only_itself() {
    with_each_version(async |lab| {
        let printed = lab.output(r"print('before', '\ud83d', 'after')").await;
        assert_eq!(printed.replace('\u{fffd}', ""), "before  after\n");
        let raised = lab.finish(r"raise ValueError('\ud83d')").await;
        assert_eq!(raised.exception.unwrap().name, "ValueError");
        let request = r"print(ask_blocking({'type': 'host.ping', 'text': '\ud83d'})['error'])";
        assert!(lab.output(request).await.contains("UTF-8"));
    })
    .await;
}

#[tokio::test]
async fn text_that_is_longer_than_a_message_may_be_arrives_whole() {
    with_each_version_of(
        |session| {
            let mut limits = tenure::DoorLimits::default();
            limits.max_frame_bytes = 1100 << 10;
            session.door_limits(limits)
        },
        |ipython| ipython,
        async |lab| assert_eq!(lab.output("print('x' * 1_200_000)").await.len(), 1_200_001),
    )
    .await;
}

#[tokio::test]
async fn the_guest_is_confined_and_only_signed_messages_count() {
    with_each_version(async |lab| {
        assert_eq!(lab.finish("open('Cargo.toml')").await.exception.unwrap().name, "FileNotFoundError");
        let code = "
import json
from jupyter_client.session import Session
path = ipykernel.get_connection_file()
print(json.load(open(path))['transport'], *(oct(os.stat(it).st_mode)[-3:] for it in [path, os.path.dirname(path)]))
for key in [b'', b'another']:
    content = {'comm_id': 'forged', 'target_name': 'host.request', 'data': {'type': 'test.wait'}}
    Session(key=key).send(kernel.iopub_socket, 'comm_open', content)
kernel.iopub_socket.send_multipart([b'<IDS|MSG>', b'torn'])
kernel.session.send(kernel.iopub_socket, 'unheard_of', {'n': 2**70, 'data': None}, buffers=[b'x'])
tenure.call('host.ping')";
        assert_eq!(lab.output(code).await, "ipc 600 700\n");
        assert!(!lab.has_waiter().await);
    })
    .await;
}

#[tokio::test]
async fn g14_output_messages_and_the_queue_are_bounded() {
    with_each_version_of(
        |session| {
            let mut limits = tenure::DoorLimits::default();
            (limits.max_frame_bytes, limits.max_held_bytes) = (64 << 10, 100 << 10);
            session.door_limits(limits)
        },
        |ipython| {
            let mut limits = IPythonLimits::default();
            (limits.max_output_bytes, limits.max_queued_cells) = (4096, 2);
            ipython.limits(limits)
        },
        async |lab| {
            let flood = lab.finish("for _ in range(200): print('é' * 499, end='ab', flush=True)").await;
            let (Output::Dropped(dropped), kept) = flood.outputs.split_last().unwrap() else { panic!() };
            let size = |it: &Output| if let Output::Stdout(text) = it { text.len() } else { panic!() };
            let kept: usize = kept.iter().map(size).sum();
            assert!((3000..=4096).contains(&kept) && kept + dropped == 200_000, "{kept} {dropped}");
            let at_once = lab.finish("print('x' * 1_000_000)").await;
            assert!(matches!(at_once.outputs[0], Output::Dropped(1_000_000..)));
            assert!(lab.finish("raise ValueError('x' * 1_000_000)").await.exception.is_some());

            let code = "
print(refusal('host.ping', {'text': 'x' * 1_000_000, 'comm_id': 'decoy'}).kind, refusal('test.large').kind)
print(ask_blocking({'type': 'host.ping', 'text': 'x' * 1_000_000})['error'])
held = [send({'type': 'test.wait', 'text': 'x' * 45_000}, print) for _ in range(2)]
print(refusal('test.wait', {'text': 'x' * 45_000}).kind)";
            let too_large = "the request is over the limit of 65536 bytes; send less";
            assert_eq!(lab.output(code).await, format!("too_large too_large\n{too_large}\nbusy\n"));

            let running = lab.begin("print(flush=True); tenure.call('test.wait')").await;
            let codes = ["print(1)", "print(2)", "print(3)", &"#".repeat(65_537)];
            let [_, second, surplus, long] = codes.map(|code| lab.ipython.run(code));
            for (cell, why) in [(surplus, "limit of 2 cells"), (long, "limit of 65536 bytes")] {
                assert!(matches!(cell.finish().await, Err(IPythonError::Unsent(it)) if it.contains(why)));
            }
            drop(running);
            assert_eq!(stdout(&second.finish().await.unwrap()), "2\n");
        },
    )
    .await;
}

#[tokio::test]
async fn output_between_cells_comes_with_the_next_cell_and_leaves_it_room() {
    with_each_version_of(
        |session| session,
        |ipython| {
            let mut limits = IPythonLimits::default();
            limits.max_output_bytes = 4096;
            ipython.limits(limits)
        },
        async |lab| {
            let print_between_cells = async |text: &str| {
                let code = format!(
                    "
def work():
    tenure.call('test.wait'); print({text}, end='', flush=True); tenure.call('test.wait')
threading.Thread(target=work).start()"
                );
                lab.output(&code).await;
                // The second request follows the text on IOPub, so the host has read that by then.
                lab.waiter().await.release.notify_one();
                lab.waiter().await.release.notify_one();
            };
            print_between_cells("'x' * 10_000").await;
            let outputs = lab.finish("print('own', end='')").await.outputs;
            let [Output::Stdout(kept), Output::Dropped(dropped), Output::Stdout(own)] =
                &outputs[..]
            else {
                panic!("{outputs:?}")
            };
            assert_eq!((kept.len() + dropped, &**own), (10_000, "own"));

            print_between_cells("'late, '").await;
            assert_eq!(lab.output("print('own')").await, "late, own\n");
            assert_eq!(lab.output("print('own')").await, "own\n");
        },
    )
    .await;
}
