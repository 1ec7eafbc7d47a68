//! From a table of refused system calls to a seccomp program.
//!
//! The kernel compiles the program and tries it on every call's number, at each start of a command.
//! A list of comparisons, as libraries make, takes longer to load than a small command takes to
//! run, so this is a binary search with shared answers.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_long};
use std::io;

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use libc::{SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_KILL_PROCESS};

// Offsets in what a filter is shown. The lower half of an argument comes first.
const CALL: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

/// The x32 calls of x86-64 pass as that architecture, under numbers from here on.
const FIRST_X32_CALL: u32 = 0x4000_0000;

/// The kernel's `AUDIT_ARCH` for this processor, if it is one that we know.
pub(super) fn architecture() -> Option<u32> {
    const LITTLE_ENDIAN_64: u32 = 0xc000_0000;
    let machine = match std::env::consts::ARCH {
        "x86_64" => 62,
        "aarch64" => 183,
        "riscv64" => 243,
        _ => return None,
    };
    cfg!(all(target_endian = "little", target_pointer_width = "64"))
        .then_some(LITTLE_ENDIAN_64 | machine)
}

/// About the lower half of the argument with this index, because the kernel ignores the upper one.
#[derive(Clone, Copy)]
pub(super) enum Test {
    Is(u32, c_int),
    IsNot(u32, c_int),
    /// The bits under the mask, which comes first, have the value.
    Masked(u32, c_int, c_int),
}

struct Refusal {
    tests: Vec<Test>,
    errno: c_int,
}

/// For each call, the cases in which it fails. The first that holds gives the error.
#[derive(Default)]
pub(super) struct Filter(BTreeMap<u32, Vec<Refusal>>);

impl Filter {
    pub(super) fn deny(&mut self, calls: &[c_long]) {
        calls.iter().for_each(|call| self.deny_if(*call, []));
    }

    pub(super) fn deny_if(&mut self, call: c_long, all_of: impl IntoIterator<Item = Test>) {
        self.fail_if(call, all_of, libc::EPERM);
    }

    pub(super) fn fail_if(
        &mut self,
        call: c_long,
        all_of: impl IntoIterator<Item = Test>,
        errno: c_int,
    ) {
        let refusal = Refusal { tests: all_of.into_iter().collect(), errno };
        self.0.entry(call as u32).or_default().push(refusal);
    }

    /// The program, with each instruction laid out as the kernel reads it. It kills a process that
    /// calls as another architecture.
    pub(super) fn compile(&self, architecture: u32) -> io::Result<Vec<u64>> {
        let mut program = Program::default();
        let allow = program.answer(SECCOMP_RET_ALLOW);
        let mut ranges = BTreeMap::from([(0, allow), (FIRST_X32_CALL, program.fail(libc::EPERM))]);
        for (call, refusals) in &self.0 {
            ranges.extend([(*call, program.judge(refusals)?), (call + 1, allow)]);
        }
        let mut ranges = Vec::from_iter(ranges);
        ranges.dedup_by_key(|(_, label)| *label);

        let kill = program.answer(SECCOMP_RET_KILL_PROCESS);
        program.search(&ranges)?;
        let native = program.load(CALL);
        program.branch(BPF_JEQ, architecture, native, kill)?;
        program.load(ARCHITECTURE);
        program.backwards.reverse();
        Ok(program.backwards)
    }
}

/// An instruction's distance from the end.
type Label = usize;

/// Written from its end, since jumps only go forwards. An instruction that does not jump goes on to
/// the one that was written before it.
#[derive(Default)]
struct Program {
    backwards: Vec<u64>,
    answers: BTreeMap<u32, Label>,
}

impl Program {
    /// Goes from a call's number to the label of the last range that starts at or below it.
    fn search(&mut self, ranges: &[(u32, Label)]) -> io::Result<Label> {
        if let [(_, only)] = ranges {
            return Ok(*only);
        }
        let (lower, upper) = ranges.split_at(ranges.len() / 2);
        let (above, below) = (self.search(upper)?, self.search(lower)?);
        self.branch(BPF_JGE, upper[0].0, above, below)
    }

    fn judge(&mut self, refusals: &[Refusal]) -> io::Result<Label> {
        let allow = self.answer(SECCOMP_RET_ALLOW);
        refusals.iter().rev().try_fold(allow, |next_case, Refusal { tests, errno }| {
            let refuse = self.fail(*errno);
            tests.iter().rev().try_fold(refuse, |rest, test| self.test(*test, rest, next_case))
        })
    }

    fn test(&mut self, test: Test, holds: Label, fails: Label) -> io::Result<Label> {
        let (Test::Is(index, value) | Test::IsNot(index, value) | Test::Masked(index, _, value)) =
            test;
        let (equal, other) =
            if let Test::IsNot(..) = test { (fails, holds) } else { (holds, fails) };
        self.branch(BPF_JEQ, value as u32, equal, other)?;
        if let Test::Masked(_, mask, _) = test {
            self.push(BPF_ALU | BPF_AND, mask as u32, [0, 0]);
        }
        Ok(self.load(ARGUMENTS + 8 * index))
    }

    fn branch(&mut self, comparison: u32, value: u32, yes: Label, no: Label) -> io::Result<Label> {
        let skip_to = |label: Label| {
            u8::try_from(self.backwards.len() - 1 - label)
                .map_err(|_| io::Error::other("the filter of system calls is too long"))
        };
        Ok(self.push(BPF_JMP | comparison, value, [skip_to(yes)?, skip_to(no)?]))
    }

    fn load(&mut self, offset: u32) -> Label {
        self.push(BPF_LD | BPF_W | BPF_ABS, offset, [0, 0])
    }

    fn fail(&mut self, errno: c_int) -> Label {
        self.answer(SECCOMP_RET_ERRNO | errno as u32)
    }

    fn answer(&mut self, action: u32) -> Label {
        let known = self.answers.get(&action).copied();
        let label = known.unwrap_or_else(|| self.push(BPF_RET, action, [0, 0]));
        *self.answers.entry(action).or_insert(label)
    }

    fn push(&mut self, code: u32, value: u32, [yes, no]: [u8; 2]) -> Label {
        let ([a, b], [c, d, e, f]) = ((code as u16).to_ne_bytes(), value.to_ne_bytes());
        self.backwards.push(u64::from_ne_bytes([a, b, yes, no, c, d, e, f]));
        self.backwards.len() - 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Network;
    use crate::sandbox::syscalls::filter;

    const NATIVE: u32 = 7;

    /// What the kernel would make of `program`.
    fn run(program: &[u64], architecture: u32, call: u32, arguments: [c_int; 4]) -> u32 {
        let (mut next, mut register) = (0, 0);
        loop {
            let [a, b, yes, no, value @ ..] = program[next].to_ne_bytes();
            let (code, value) = (u32::from(u16::from_ne_bytes([a, b])), u32::from_ne_bytes(value));
            let skip = |holds| usize::from(if holds { yes } else { no });
            next += 1;
            match (code, value) {
                (0x06, action) => return action,
                (0x15, _) => next += skip(register == value),
                (0x35, _) => next += skip(register >= value),
                (0x54, mask) => register &= mask,
                (0x20, 0) => register = call,
                (0x20, 4) => register = architecture,
                (0x20, 16 | 24 | 32 | 40) => register = arguments[value as usize / 8 - 2] as u32,
                unknown => unreachable!("{unknown:?}"),
            }
        }
    }

    fn expected(refusals: &[Refusal], arguments: [c_int; 4]) -> u32 {
        let holds = |test: &Test| match *test {
            Test::Is(index, value) => arguments[index as usize] == value,
            Test::IsNot(index, value) => arguments[index as usize] != value,
            Test::Masked(index, mask, value) => arguments[index as usize] & mask == value,
        };
        let refusal = refusals.iter().find(|refusal| refusal.tests.iter().all(holds));
        refusal.map_or(SECCOMP_RET_ALLOW, |refusal| SECCOMP_RET_ERRNO | refusal.errno as u32)
    }

    /// Every mix of the values that the tests name, and of ones that they do not.
    fn telling_arguments(refusals: &[Refusal]) -> Vec<[c_int; 4]> {
        let mut all = std::collections::BTreeSet::from([[0; 4], [-1; 4]]);
        for test in refusals.iter().flat_map(|refusal| &refusal.tests) {
            let (Test::Is(at, value) | Test::IsNot(at, value) | Test::Masked(at, _, value)) = *test;
            for mut arguments in all.clone() {
                for value in [value, value | 1 << 20] {
                    arguments[at as usize] = value;
                    all.insert(arguments);
                }
            }
        }
        all.into_iter().collect()
    }

    #[test]
    fn every_program_answers_every_call_as_its_table_does() {
        for network in [Network::None, Network::UnixListen, Network::TcpPort(1), Network::Open] {
            for landlock_abi in [3, 6, 9] {
                let filter = filter(network, landlock_abi);
                let program = filter.compile(NATIVE).unwrap();
                for call in 0..1024 {
                    let refusals = filter.0.get(&call).map_or(&[][..], Vec::as_slice);
                    for arguments in telling_arguments(refusals) {
                        let answer = run(&program, NATIVE, call, arguments);
                        assert_eq!(answer, expected(refusals, arguments), "{call} {arguments:?}");
                    }
                    let as_x32 = run(&program, NATIVE, FIRST_X32_CALL | call, [0; 4]);
                    assert_eq!(as_x32, SECCOMP_RET_ERRNO | libc::EPERM as u32);
                    assert_eq!(run(&program, NATIVE + 1, call, [0; 4]), SECCOMP_RET_KILL_PROCESS);
                }
            }
        }
    }

    #[test]
    fn a_table_too_long_for_a_jump_is_refused() {
        let mut filter = Filter::default();
        filter.deny(&Vec::from_iter((0..600).step_by(2)));
        assert!(filter.compile(NATIVE).is_err());
    }
}
