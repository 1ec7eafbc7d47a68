//! One round: a lane of visits at each door, a flood of cheap requests, and the host's own faults.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{try_join, try_join_all};
use tokio::task::spawn_local;
use tokio::time::sleep;

use crate::doors::Door;
use crate::fault::{self, Fault};
use crate::host::Host;
use crate::visit::{self, Itinerary, Story};
use crate::{ROUNDS, Result, plan};

/// The flood has this many requests for each mixed one at a door.
const FLOOD_RATIO: usize = 250;

/// A series of visits to one door, which goes on until its clients have heard `replies`.
#[derive(Clone, Copy)]
struct Lane {
    door: Door,
    is_flood: bool,
    replies: usize,
}

pub(crate) async fn run(
    host: &Rc<Host>,
    requests: usize,
    number: usize,
    rng: &mut Rng,
) -> Result<Vec<Story>> {
    let replies = requests.div_ceil(FLOOD_RATIO);
    let mixed = Door::ALL.map(|door| Lane { door, is_flood: false, replies });
    let flood = Lane { door: Door::JsonRpc, is_flood: true, replies: requests };
    let [mixed, flood] = [&mixed[..], &[flood]].map(|lanes| {
        let start = |lane: &Lane| spawn_local(lane.run(host.clone(), number, rng.fork()));
        lanes.iter().map(start).collect::<Vec<_>>()
    });
    let is_over = Cell::new(false);
    let traffic = async {
        let stories = gather(mixed).await;
        is_over.set(true);
        stories
    };
    let both = try_join(traffic, weather(host, replies, number, &is_over, rng.fork()));
    let ((mixed, ()), flood) = try_join(both, gather(flood)).await?;
    Ok(mixed.into_iter().chain(flood).collect())
}

async fn gather(lanes: Vec<tokio::task::JoinHandle<Result<Vec<Story>>>>) -> Result<Vec<Story>> {
    let stories = try_join_all(lanes.into_iter().map(async |lane| lane.await?)).await?;
    Ok(stories.into_iter().flatten().collect())
}

impl Lane {
    async fn run(self, host: Rc<Host>, round: usize, mut rng: Rng) -> Result<Vec<Story>> {
        let Self { door, is_flood, replies } = self;
        let (mut stories, mut heard, faults) = (Vec::new(), 0, door.faults());
        while heard < replies {
            // Each visit has its own generator, so that its plan does not depend on any timing.
            let (mut rng, number) = (rng.fork(), stories.len());
            let plan = match is_flood {
                true => plan::flood(&mut rng, replies.min(5000)),
                false => plan::mixed(&mut rng, door.plan_length(replies)),
            };
            // Every other visit has a fault, and they take turns, so that a short run has them all.
            let fault = (number % 2 == 0).then(|| faults[(round + number / 2) % faults.len()]);
            let name = format!("{door:?}{}-{round}-{number}", if is_flood { "Flood" } else { "" });
            let is_policed = !is_flood && rng.u8(..3) == 0;
            let itinerary = Itinerary { door, name, plan, is_flood, fault, is_policed };
            let story = visit::run(&host, itinerary, &mut rng).await?;
            heard += story.answered();
            let is_stuck = story.trouble.is_some() && !story.is_cut_short();
            stories.push(story);
            if is_stuck {
                break;
            }
        }
        Ok(stories)
    }
}

/// Strikes the host each time that up to `gap` more replies have been heard.
async fn weather(
    host: &Host,
    gap: usize,
    round: usize,
    is_over: &Cell<bool>,
    mut rng: Rng,
) -> Result {
    // A fresh start would free what has leaked into the root scope or into a helper's link. So the
    // second half of the run has no restart, and its last quarter spares the helpers.
    let mut restart = (round <= ROUNDS / 2).then_some(Fault::RestartKernel);
    let mut deck = vec![Fault::KillChild; 2];
    if round <= ROUNDS * 3 / 4 {
        deck.extend(Fault::HELPERS.into_iter().chain([Fault::ReloadExtension]));
    }
    loop {
        let mut deck: Vec<_> = deck.iter().copied().chain(restart.take()).collect();
        rng.shuffle(&mut deck);
        for fault in deck {
            let due = host.faults.clock.get() + rng.usize(1..=gap);
            while host.faults.clock.get() < due {
                if is_over.get() {
                    return Ok(());
                }
                sleep(Duration::from_millis(2)).await;
            }
            fault::strike(host, fault, &mut rng).await?;
        }
    }
}
