//! All that a reaper must know, prepared by the host so that the reaper need not allocate.

use std::ffi::{CString, c_char};
use std::os::fd::RawFd;
use std::ptr;
use std::time::Duration;

#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) program: CString,
    pub(crate) argv: Vec<CString>,
    pub(crate) env: Vec<CString>,
    /// The folder to remove at the end, or empty.
    pub(crate) temp_dir: CString,
    /// The seccomp program, if there is a sandbox.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub(crate) filter: Vec<u64>,
    pub(crate) grace: Duration,
    /// A bit for each descriptor number that the host has filled.
    pub(crate) fds: u64,
    pub(crate) shares_terminal: bool,
    pub(crate) adopts_orphans: bool,
    /// Whether the reaper may be one that has served before, and may serve again.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub(crate) is_pooled: bool,
}

impl Plan {
    pub(crate) fn has_fd(&self, number: RawFd) -> bool {
        self.fds & (1 << number) != 0
    }
}

/// A plan, with its strings in the arrays that `execve` takes.
pub(crate) struct Prepared<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) argv: Vec<*const c_char>,
    pub(crate) env: Vec<*const c_char>,
}

impl<'a> Prepared<'a> {
    pub(crate) fn new(plan: &'a Plan) -> Self {
        Self { plan, argv: pointers(&plan.argv), env: pointers(&plan.env) }
    }
}

pub(crate) fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}

/// The plan as bytes. Both sides are the same executable, so the format needs no version.
#[cfg(target_os = "linux")]
mod encoding {
    use std::ffi::CStr;

    use super::{CString, Duration, Plan};

    impl Plan {
        pub(crate) fn encode(&self) -> Vec<u8> {
            let head = [
                u64::try_from(self.grace.as_micros()).unwrap_or(u64::MAX),
                self.fds,
                self.shares_terminal.into(),
                self.adopts_orphans.into(),
                self.is_pooled.into(),
                self.filter.len() as u64,
                self.argv.len() as u64,
                self.env.len() as u64,
            ];
            let mut bytes: Vec<u8> =
                head.iter().chain(&self.filter).flat_map(|word| word.to_ne_bytes()).collect();
            let paths = [&self.program, &self.temp_dir];
            for string in paths.into_iter().chain(&self.argv).chain(&self.env) {
                bytes.extend(string.as_bytes_with_nul());
            }
            bytes
        }

        pub(crate) fn decode(mut bytes: &[u8]) -> Option<Self> {
            let input = &mut bytes;
            let grace = Duration::from_micros(word(input)?);
            let fds = word(input)?;
            let mut flag = || Some(word(input)? != 0);
            let (shares_terminal, adopts_orphans, is_pooled) = (flag()?, flag()?, flag()?);
            let (instructions, arguments, variables) = (word(input)?, word(input)?, word(input)?);
            Some(Self {
                filter: (0..instructions).map(|_| word(input)).collect::<Option<_>>()?,
                program: string(input)?,
                temp_dir: string(input)?,
                argv: (0..arguments).map(|_| string(input)).collect::<Option<_>>()?,
                env: (0..variables).map(|_| string(input)).collect::<Option<_>>()?,
                grace,
                fds,
                shares_terminal,
                adopts_orphans,
                is_pooled,
            })
        }
    }

    fn word(input: &mut &[u8]) -> Option<u64> {
        let (word, rest) = input.split_first_chunk()?;
        *input = rest;
        Some(u64::from_ne_bytes(*word))
    }

    fn string(input: &mut &[u8]) -> Option<CString> {
        let string = CStr::from_bytes_until_nul(input).ok()?;
        *input = input.get(string.count_bytes() + 1..)?;
        Some(string.into())
    }
}
