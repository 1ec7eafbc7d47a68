//! Real guests, sandboxed but for the one that listens. The clock is paused only while the
//! supervisor has nothing to wait for but time.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use serde_json::Value;
use tenure::{Context, Guest, GuestError, Handler, Reason, Session, Stdio};
use tenure_http::{Bridge, Event, Fault, Health, Supervision};
use tokio::io::AsyncBufReadExt;
use tokio::time::{Instant, pause, resume};

const PRELUDE: &str = r#"
import os, sys, time, urllib.request, urllib.error

def health(token=os.environ["TENURE_TOKEN"]):
    url = os.environ["TENURE_URL"] + "/v1/health"
    try:
        return urllib.request.urlopen(urllib.request.Request(url, None, {"x-api-key": token})).status
    except urllib.error.HTTPError as error:
        return error.code
"#;

/// Under [`frequent_probes`], and within the time that a request may take.
const MANY_PROBES: Duration = Duration::from_secs(5);

fn frequent_probes() -> Supervision {
    settings(|it| (it.probe_interval, it.max_restarts) = (MANY_PROBES / 10, 0))
}

/// Lets `time` pass at once, with each timer that is due within it.
async fn skip(time: Duration) {
    pause();
    tokio::time::sleep(time).await;
    resume();
}

/// A guest's input, and a listener that ends it `time` after the event that it `begins` with.
fn input_that_lasts(
    time: Duration,
    begins: fn(Event) -> bool,
) -> (Option<Stdio>, impl FnMut(Event, &Session)) {
    let (reader, writer) = std::io::pipe().unwrap();
    let mut writer = Some(writer);
    let hear = move |event, _: &Session| {
        if let Some(input) = writer.take_if(|_| begins(event)) {
            tokio::spawn(async move {
                skip(time).await;
                drop(input);
            });
        }
    };
    (Some(Stdio::Fd(reader.into())), hear)
}

fn python(code: &str) -> Guest {
    Guest::new(["python3", "-uc", &format!("{PRELUDE}\n{code}")]).stdin(Stdio::Null)
}

fn settings(adjust: impl FnOnce(&mut Supervision)) -> Supervision {
    let mut supervision = Supervision::default();
    supervision.health = Health::Requests;
    adjust(&mut supervision);
    supervision
}

async fn supervise(
    supervision: Supervision,
    guest: impl FnMut() -> Guest,
    mut hear: impl FnMut(Event, &Session),
) -> (ExitStatus, Vec<Event>) {
    let think = Handler::define("lab.think").build(async |_: Context, _: Value| {
        skip(MANY_PROBES).await;
        Ok(())
    });
    let session = Session::builder().handler(think).allow("lab.*").build().unwrap();
    let mut events = Vec::new();
    let report = |event| {
        hear(event, &session);
        events.push(event);
    };
    let door = session.door().unwrap();
    let status = Bridge::default().supervise(&door, &supervision, guest, report).await.unwrap();
    session.close().await.unwrap();
    for event in &events {
        if let Event::Started(pid) = event {
            assert!(!Path::new(&format!("/proc/{pid}")).exists(), "{pid} survived");
        }
    }
    events.retain(|event| !matches!(event, Event::Started(_)));
    (status, events)
}

/// Pauses the clock from each event that `begins` a wait until the fault, and notes the seconds.
fn timing(begins: fn(Event) -> bool, seconds: &mut Vec<u64>) -> impl FnMut(Event, &Session) {
    let mut since = Instant::now();
    move |event, _| {
        if begins(event) {
            pause();
            since = Instant::now();
        } else if matches!(event, Event::Failed(_)) {
            seconds.push(since.elapsed().as_secs());
            resume();
        }
    }
}

fn is_start(event: Event) -> bool {
    matches!(event, Event::Started(_))
}

fn sleeper() -> Guest {
    Guest::new(["sleep", "300"]).stdin(Stdio::Null)
}

#[tokio::test]
async fn g14_a_silent_guest_gets_ninety_seconds_and_three_restarts_with_growing_delays() {
    let mut seconds = Vec::new();
    let (_, events) = supervise(settings(|_| {}), sleeper, timing(is_start, &mut seconds)).await;
    let failed = Event::Failed(Fault::NeverReady);
    let [first, second, third] =
        [250, 500, 1000].map(|ms| Event::Restarting(Duration::from_millis(ms)));
    assert_eq!(events, [failed, first, failed, second, failed, third, failed, Event::GivenUp]);
    assert_eq!(seconds, [90; 4]);
}

#[tokio::test]
async fn a_restart_counts_for_ten_minutes() {
    for (deadline, is_given_up) in [(590, true), (601, false)] {
        let supervision = settings(|it| {
            (it.start_timeout, it.max_restarts) = (Duration::from_secs(deadline), 1);
        });
        let mut guests = [sleeper(), sleeper(), Guest::new(["true"])].into_iter();
        let (mut seconds, mut starts) = (Vec::new(), 0);
        let mut time = timing(is_start, &mut seconds);
        let hear = |event, session: &Session| {
            starts += usize::from(is_start(event));
            if starts < 3 {
                time(event, session);
            }
        };
        let (status, events) = supervise(supervision, || guests.next().unwrap(), hear).await;
        assert_eq!(
            (events.contains(&Event::GivenUp), !status.success()),
            (is_given_up, is_given_up)
        );
    }
}

#[tokio::test]
async fn g14_three_missed_probes_fifteen_seconds_apart_end_a_guest() {
    let mut seconds = Vec::new();
    let hear = timing(|event| event == Event::Ready, &mut seconds);
    let guest = || python("health(); time.sleep(300)");
    let (_, events) = supervise(settings(|it| it.max_restarts = 0), guest, hear).await;
    assert_eq!(events, [Event::Ready, Event::Failed(Fault::Unresponsive), Event::GivenUp]);
    // Its one request may still be open at the first probe.
    assert!(seconds == [45] || seconds == [60], "{seconds:?}");
}

#[tokio::test]
async fn a_guest_that_shows_life_outlasts_many_probes() {
    let code = r#"
import http.client
open_request = http.client.HTTPConnection(os.environ["TENURE_URL"].removeprefix("http://"))
headers = {"x-api-key": os.environ["TENURE_TOKEN"], "content-type": "application/json"}
open_request.request("POST", "/v1/call/host.ping", None, {**headers, "content-length": "2"})
sys.stdin.read()
os._exit(0)"#;
    let (mut input, hear) = input_that_lasts(MANY_PROBES, |event| event == Event::Ready);
    let guest = || python(code).stdin(input.take().unwrap());
    let (status, events) = supervise(frequent_probes(), guest, hear).await;
    assert!(status.success() && events == [Event::Ready], "{events:?}");
}

#[tokio::test]
async fn requests_on_a_guest_s_own_connection_are_signs_of_life() {
    let guest = || python("import tenure; tenure.call('lab.think', {}); os._exit(0)");
    let (status, events) = supervise(frequent_probes(), guest, |_, _| {}).await;
    assert!(status.success() && events == [Event::Ready], "{events:?}");

    let hear = |event, _: &Session| match event {
        Event::Ready => pause(),
        Event::Failed(_) => resume(),
        _ => {}
    };
    let guest = || python("import tenure; tenure.call('host.ping', {}); time.sleep(300)");
    let (_, events) = supervise(settings(|it| it.max_restarts = 0), guest, hear).await;
    assert_eq!(events, [Event::Ready, Event::Failed(Fault::Unresponsive), Event::GivenUp]);
}

#[tokio::test]
async fn by_default_an_idle_guest_is_left_alone() {
    let (mut input, hear) = input_that_lasts(Duration::from_secs(600), is_start);
    let guest = || Guest::new(["cat"]).stdin(input.take().unwrap());
    let (status, events) = supervise(Supervision::default(), guest, hear).await;
    assert!(status.success() && events == [Event::Ready], "{events:?}");
}

#[tokio::test]
async fn g14_by_default_a_guest_that_is_stopped_misses_its_probes() {
    let mut supervision = Supervision::default();
    (supervision.probe_interval, supervision.max_restarts) = (Duration::from_millis(50), 0);
    let (reader, writer) = std::io::pipe().unwrap();
    let mut writer = Some(writer);
    let guest = Guest::new(["sh", "-c", "read line; kill -STOP $$"]);
    let mut guest = Some(guest.stdin(Stdio::Fd(reader.into())));
    let hear = |event, _: &Session| drop(writer.take_if(|_| event == Event::Ready));
    let (_, events) = supervise(supervision, || guest.take().unwrap(), hear).await;
    assert_eq!(events, [Event::Ready, Event::Failed(Fault::Unresponsive), Event::GivenUp]);
}

#[tokio::test]
async fn g07_g13_each_life_has_a_fresh_token_and_the_last_is_dead() {
    let (reader, writer) = std::io::pipe().unwrap();
    let mut lines = BufReader::new(reader).lines().map(Result::unwrap);
    let mut lives = 0;
    let guest = || {
        lives += 1;
        let guest = match lives {
            1 => python("print(os.environ['TENURE_TOKEN']); sys.exit(3)"),
            _ => python("sys.exit((health(os.environ['OLD']), health()) != (401, 200))")
                .env("OLD", lines.next().unwrap()),
        };
        guest.stdout(Stdio::Fd(writer.try_clone().unwrap().into()))
    };
    let (status, events) = supervise(settings(|it| it.max_restarts = 1), guest, |_, _| {}).await;
    assert!(status.success(), "{events:?}");
    assert!(matches!(events[0], Event::Failed(Fault::Exited(it)) if it.code() == Some(3)));
}

#[tokio::test]
async fn g14_the_memory_cap_counts_a_whole_tree_and_its_orphans() {
    let code = r#"
for _ in range(4):
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            held = b"x" * (30 << 20)
            print(os.getpid())
            time.sleep(300)
        os._exit(0)
time.sleep(300)"#;
    let (mut reader, writer) = std::io::pipe().unwrap();
    let mut writer = Some(writer);
    let guest = || python(code).stdout(Stdio::Fd(writer.take().unwrap().into()));
    let supervision = settings(|it| (it.max_memory_bytes, it.max_restarts) = (Some(100 << 20), 0));
    let (_, events) = supervise(supervision, guest, |_, _| {}).await;
    assert!(matches!(events[0], Event::Failed(Fault::OverMemory(bytes)) if bytes > 100 << 20));

    // The pipe ends only if none of them is left to hold it.
    reader.read_to_string(&mut String::new()).unwrap();
}

#[tokio::test]
async fn memory_that_processes_share_is_counted_once() {
    let code = r#"
held = b"x" * (40 << 20)
for _ in range(5):
    if os.fork() == 0:
        time.sleep(300)
own = b"y" * (120 << 20)
time.sleep(300)"#;
    let supervision = settings(|it| (it.max_memory_bytes, it.max_restarts) = (Some(150 << 20), 0));
    let (_, events) = supervise(supervision, || python(code), |_, _| {}).await;
    // Counted in each of the six processes, the shared part alone would be 240 MiB.
    let Event::Failed(Fault::OverMemory(bytes)) = events[0] else { panic!("{events:?}") };
    assert!((150..240).contains(&(bytes >> 20)), "{bytes}");
}

#[tokio::test]
async fn a_guest_with_a_server_is_probed_there() {
    const HOUR: Duration = Duration::from_secs(3600);
    let code = r#"
import http.server, socket
statuses = iter([503, 200, 204, 500, 500, 200, 500, 404, 302])
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response_only(next(statuses, 200))
        self.end_headers()
        self.connection.shutdown(socket.SHUT_WR)
        self.rfile.read()
        print(self.path)
server = http.server.HTTPServer(None, Handler, bind_and_activate=False)
server.socket = socket.socket(fileno=4)
server.serve_forever()"#;
    let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://localhost:{}/up?x=1", socket.local_addr().unwrap().port());
    let (reader, writer) = std::io::pipe().unwrap();
    let guest = python(code).without_sandbox().pass_fd(4, socket).stdout(Stdio::Fd(writer.into()));
    let supervision = settings(|it| {
        (it.health, it.max_restarts) = (Health::url(&url).unwrap(), 0);
        it.probe_interval = HOUR;
    });
    // The guest prints once the prober has hung up. The first two probes come without an interval.
    let probes = tokio::spawn(async move {
        let reader = tokio::net::unix::pipe::Receiver::from_owned_fd(reader.into()).unwrap();
        let (mut lines, mut paths) = (tokio::io::BufReader::new(reader).lines(), Vec::new());
        while let Some(path) = lines.next_line().await.unwrap() {
            paths.push(path);
            if paths.len() > 2 {
                pause();
                tokio::time::advance(HOUR).await;
                resume();
            }
        }
        paths
    });
    let mut guest = Some(guest.stderr(Stdio::Null));
    let (_, events) = supervise(supervision, || guest.take().unwrap(), |_, _| {}).await;
    assert_eq!(events, [Event::Ready, Event::Failed(Fault::Unresponsive), Event::GivenUp]);
    assert_eq!(probes.await.unwrap(), ["/up?x=1"; 9]);

    for url in ["http://page.example:80/", "https://127.0.0.1:1/", "http://u@127.0.0.1:1/", ""] {
        assert!(Health::url(url).is_err(), "{url}");
    }
}

#[tokio::test]
async fn g11_a_guest_that_is_revoked_is_not_restarted_even_between_lives() {
    let revoke_at = |moment: fn(Event) -> bool| {
        move |event, session: &Session| {
            if moment(event) {
                session.scope().unwrap().revoke(Reason::Closed);
            }
        }
    };
    let (status, events) = supervise(settings(|_| {}), sleeper, revoke_at(is_start)).await;
    assert!(!status.success() && events.is_empty(), "{events:?}");

    let hear = revoke_at(|event| matches!(event, Event::Restarting(_)));
    let (status, events) = supervise(settings(|_| {}), || Guest::new(["false"]), hear).await;
    assert_eq!((status.code(), events.len()), (Some(1), 2));
}

#[tokio::test]
async fn a_program_that_cannot_start_is_an_error_at_once() {
    let session = Session::builder().build().unwrap();
    let (door, guest) = (session.door().unwrap(), || Guest::new(["no-such-program"]));
    let report = |event| panic!("{event:?}");
    let outcome = Bridge::default().supervise(&door, &settings(|_| {}), guest, report).await;
    assert!(matches!(outcome, Err(GuestError::Spawn(_))));
}
