//! Interleaving: each round runs every contestant once, so that noise falls on all alike.

use std::time::{Duration, Instant};

use crate::Result;
use crate::report::Figure;

/// How long one contestant runs in one round.
pub(crate) const TURN: Duration = Duration::from_millis(40);

pub(crate) const ROUNDS: usize = 15;

/// A contestant's name, and one turn of it, which gives `N` figures.
pub(crate) type Entry<'a, const N: usize = 1> = (String, Box<dyn FnMut() -> Result<[f64; N]> + 'a>);

pub(crate) fn entry<'a, const N: usize>(
    name: impl Into<String>,
    turn: impl FnMut() -> Result<[f64; N]> + 'a,
) -> Entry<'a, N> {
    (name.into(), Box::new(turn))
}

/// Runs one round to warm up and `rounds` that count. Gives a list for each of the `N` figures.
pub(crate) fn interleave<const N: usize>(
    rounds: usize,
    mut entries: Vec<Entry<'_, N>>,
) -> Result<[Vec<Figure>; N]> {
    let mut samples = vec![Vec::new(); entries.len()];
    for round in 0..=rounds {
        for turn in 0..entries.len() {
            let index = (turn + round) % entries.len();
            let sample = entries[index].1()?;
            samples[index].extend((round > 0).then_some(sample));
        }
    }
    Ok(std::array::from_fn(|which| {
        let figures = entries.iter().zip(&samples);
        figures
            .map(|((name, _), all)| figure(name, all.iter().map(|it| it[which]).collect()))
            .collect()
    }))
}

pub(crate) fn figure(contestant: &str, mut samples: Vec<f64>) -> Figure {
    let [min, median, max] = percentiles(&mut samples, [0, 50, 100]);
    Figure { contestant: contestant.to_owned(), median, min, max }
}

pub(crate) fn percentiles<const N: usize>(samples: &mut [f64], ranks: [usize; N]) -> [f64; N] {
    samples.sort_by(f64::total_cmp);
    ranks.map(|rank| samples[(samples.len() - 1) * rank / 100])
}

/// Runs `step` for one turn, and gives the nanoseconds that it took on average.
pub(crate) async fn nanos_each(mut step: impl AsyncFnMut() -> Result) -> Result<[f64; 1]> {
    const BETWEEN_CLOCKS: u32 = 128;
    let (start, mut steps) = (Instant::now(), 0);
    while start.elapsed() < TURN {
        for _ in 0..BETWEEN_CLOCKS {
            step().await?;
        }
        steps += BETWEEN_CLOCKS;
    }
    Ok([start.elapsed().as_nanos() as f64 / f64::from(steps)])
}

pub(crate) fn millis(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}

pub(crate) fn one_thread() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}
