//! Threads, processes and descriptors: whose they are, and which may stay.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use tenure_testkit::{Fault, Trial, check_handler};

use crate::world::{Guard, caught, pause, unaided};

fn nap(milliseconds: u64) {
    thread::sleep(Duration::from_millis(milliseconds));
}

fn waits() -> Trial {
    unaided(&(), |cx, ()| async move {
        cx.blocking(|| nap(1)).await?;
        cx.work(pause(1)).await
    })
}

#[test]
fn a_thread_is_found_whether_it_sleeps_spins_or_comes_from_a_blocking_job() {
    let spin = || {
        let began = Instant::now();
        while began.elapsed() < Duration::from_secs(1) {}
    };
    for work in [|| nap(100), || nap(10_000), spin] {
        let start = move |_, ()| async move {
            drop(thread::spawn(work));
            Ok(())
        };
        caught(Fault::EscapedThread, || unaided(&(), start));
    }
    caught(Fault::EscapedThread, || {
        unaided(
            &(),
            |cx, ()| async move { cx.blocking(|| drop(thread::spawn(|| nap(2000)))).await },
        )
    });
}

#[test]
fn a_thread_that_is_started_once_but_ends_by_itself_is_no_worker() {
    caught(Fault::EscapedThread, || {
        unaided(&Arc::new(OnceLock::new()), |_, flush| async move {
            flush.get_or_init(|| thread::spawn(|| nap(150)));
            Ok(())
        })
    });
}

#[test]
fn a_thread_that_is_only_exiting_is_not() {
    check_handler(|| {
        unaided(&(), |_, ()| async {
            let (answer, answered) = tokio::sync::oneshot::channel();
            thread::spawn(move || answer.send(7));
            drop(answered.await);
            Ok(())
        })
        .real_time()
    });
}

#[test]
fn a_worker_that_the_world_starts_once_may_stay_but_not_one_for_each_request() {
    let with_workers = |most: usize| {
        unaided(&Arc::new(Mutex::new(Vec::new())), move |cx, workers| async move {
            if workers.lock().unwrap().len() < most {
                let (jobs, queue) = mpsc::channel::<()>();
                thread::spawn(move || queue.iter().count());
                workers.lock().unwrap().push(jobs);
            }
            cx.work(pause(1)).await
        })
    };
    check_handler(|| with_workers(1));
    caught(Fault::EscapedThread, || with_workers(usize::MAX));
}

#[test]
fn what_the_process_or_the_world_opens_on_first_use_may_stay() {
    static LOG: OnceLock<File> = OnceLock::new();
    check_handler(|| {
        unaided(&Arc::new(OnceLock::new()), |cx, database| async move {
            database.get_or_init(|| tempfile::tempfile().unwrap());
            LOG.get_or_init(|| (thread::spawn(|| nap(60_000)), tempfile::tempfile().unwrap()).1);
            cx.work(pause(1)).await
        })
    });
}

#[test]
fn a_world_that_is_at_times_slow_to_close_its_file_is_not_blamed() {
    #[derive(Default)]
    struct Store {
        file: OnceLock<File>,
        is_slow: OnceLock<()>,
    }
    impl Drop for Store {
        fn drop(&mut self) {
            if self.is_slow.get().is_some() {
                let file = self.file.take();
                thread::spawn(move || {
                    nap(30);
                    drop(file);
                });
            }
        }
    }
    check_handler(|| {
        let folder = tempfile::tempdir().unwrap();
        let world = (Arc::new(Store::default()), folder.path().join("slow-store"));
        File::create(&world.1).unwrap();
        let trial = unaided(&world, |cx, (store, path)| async move {
            store.file.get_or_init(|| File::open(path).unwrap());
            cx.work(pause(1)).await?;
            store.is_slow.get_or_init(|| ());
            Ok(())
        });
        trial.keep(folder)
    });
}

#[test]
fn a_world_that_is_never_dropped_may_open_a_file_once_but_not_for_each_request() {
    let opens = |most: usize| {
        let files: &'static Mutex<Vec<File>> = Box::leak(Box::default());
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        File::create(&path).unwrap();
        let trial = unaided(&path, move |cx, path| async move {
            if files.lock().unwrap().len() < most {
                files.lock().unwrap().push(File::open(path)?);
            }
            cx.work(pause(1)).await
        });
        trial.keep(folder)
    };
    check_handler(|| opens(1));
    caught(Fault::LeakedDescriptor, || opens(usize::MAX));
}

#[test]
fn a_process_from_a_blocking_job_is_found_and_then_killed() {
    let children = Arc::new(Mutex::new(Vec::new()));
    let found = caught(Fault::LeakedProcess, || {
        unaided(&children, |cx, children| async move {
            let kept = children.clone();
            let start = || Command::new("sleep").arg("300").spawn().unwrap();
            cx.blocking_effect(move || kept.lock().unwrap().push(start())).await?;
            cx.work(pause(1)).await?;
            Ok(children.lock().unwrap().last_mut().unwrap().kill()?)
        })
    });
    assert!(found.to_string().contains("`sleep` is still running"), "{found}");
    for child in children.lock().unwrap().iter_mut() {
        assert!(!child.wait().unwrap().success());
    }
}

#[test]
fn the_sockets_and_threads_of_a_server_in_the_process_are_not_the_handlers() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    // It never notices that a client has gone.
    let serve =
        move || server.incoming().for_each(|it| drop(thread::spawn(move || (nap(5000), it))));
    thread::Builder::new().name("deaf-server".into()).spawn(serve).unwrap();
    check_handler(|| {
        unaided(&(), move |cx, ()| async move {
            let _connection = TcpStream::connect(address)?;
            nap(3);
            cx.work(pause(1)).await
        })
    });
}

/// Runs `test` while another thread keeps starting and ending threads, processes and descriptors.
fn beside_a_busy_test(test: impl FnOnce()) {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let _end = Guard(|| is_over.store(true, SeqCst));
        scope.spawn(|| {
            let mut open = VecDeque::new();
            for round in (0..).take_while(|_| !is_over.load(SeqCst)) {
                open.push_back((
                    File::open("/dev/null").unwrap(),
                    TcpListener::bind("127.0.0.1:0"),
                ));
                open.drain(..open.len().saturating_sub(40));
                if round % 4 == 0 {
                    thread::spawn(|| nap(50));
                    thread::Builder::new().name(format!("busy-{round}")).spawn(|| nap(50)).unwrap();
                    Command::new("true").status().unwrap();
                }
                nap(2);
            }
        });
        test();
    });
}

#[test]
fn what_another_test_holds_is_not_blamed() {
    beside_a_busy_test(|| (0..3).for_each(|_| _ = check_handler(waits)));
}

#[test]
fn and_it_hides_nothing() {
    beside_a_busy_test(|| {
        let thread = |_, ()| async {
            drop(thread::spawn(|| nap(2000)));
            Ok(())
        };
        caught(Fault::EscapedThread, || unaided(&(), thread));
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("log");
        let found = caught(Fault::LeakedDescriptor, || {
            unaided(&log, |cx, log| async move {
                let file = std::mem::ManuallyDrop::new(fs::File::create(log)?);
                cx.work(pause(1)).await?;
                drop(std::mem::ManuallyDrop::into_inner(file));
                Ok(())
            })
        });
        assert!(found.to_string().contains("/log is still open"), "{found}");
    });
}
