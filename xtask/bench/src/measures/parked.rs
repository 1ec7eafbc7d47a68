//! Requests that wait, each sent over the socket, so that all which a server keeps for one counts.

use std::time::Instant;

use crate::Result;
use crate::contestants::PEERS;
use crate::report::{Measure, Target};
use crate::rounds::{figure, millis};
use crate::server::{Flavor, Server};
use crate::wire::Client;
use crate::work::echo;

fn contestants() -> impl Iterator<Item = &'static str> {
    ["tenure"].into_iter().chain(PEERS.iter().copied())
}

/// A server with `count` requests parked, and by how much its heap grew for them.
fn park(contestant: &'static str, flavor: Flavor, count: usize) -> Result<(Server, Client, usize)> {
    let (mut server, mut client) = Server::start(contestant, flavor)?;
    client.send(&mut client.script(false, &echo(), 1), 1)?;
    client.receive()?;
    let before = server.heap_bytes()?;
    client.send(&mut client.script(true, &echo(), count), count)?;
    if !server.await_parked(count)? {
        return Err(format!("{contestant} did not park {count} requests").into());
    }
    // The last tasks may not have had their first poll, in which they arm their timers.
    std::thread::sleep(std::time::Duration::from_millis(if flavor == Flavor::Counted {
        100
    } else {
        20
    }));
    let growth = server.heap_bytes()? - before;
    Ok((server, client, growth))
}

pub(super) fn heap() -> Result<Vec<Measure>> {
    const COUNT: usize = 100_000;
    let bytes_each =
        |name| Ok(figure(name, vec![park(name, Flavor::Counted, COUNT)?.2 as f64 / COUNT as f64]));
    let figures = contestants().map(bytes_each).collect::<Result<_>>()?;
    Ok(vec![
        Measure::new("heap for each of 100,000 parked requests", "bytes", figures)
            .target(Target::AtMost(1000.0)),
    ])
}

pub(super) fn close() -> Result<Vec<Measure>> {
    let mut samples: Vec<_> = contestants().map(|name| (name, Vec::new(), true)).collect();
    for _ in 0..7 {
        for (name, times, all_dropped) in &mut samples {
            // One that takes seconds is waiting for a timer, and will again.
            if times.iter().any(|millis| *millis > 1e3) {
                continue;
            }
            let (mut server, client, _) = park(name, Flavor::OneThread, 10_000)?;
            let start = Instant::now();
            drop(client);
            *all_dropped &= server.await_parked(0)?;
            times.push(millis(start));
        }
    }
    let figures = samples.into_iter().map(|(name, times, all_dropped)| {
        figure(
            &if all_dropped { name.to_owned() } else { format!("{name}, not dropped after") },
            times,
        )
    });
    let name = "hang up on 10,000 parked requests, until all are dropped";
    Ok(vec![Measure::new(name, "ms", figures.collect()).target(Target::FasterThan(PEERS, 1.0))])
}
