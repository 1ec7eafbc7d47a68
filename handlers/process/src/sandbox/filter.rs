//! From a table of system calls to a seccomp program.
//!
//! The kernel compiles the program and tries it on every call's number, at each start of a command.
//! A list of comparisons, as libraries make, takes longer to load than a small command takes to
//! run, so this is a binary search with shared answers.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_long};

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W,
};
use libc::{
    SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_USER_NOTIF,
};

// Offsets in what a filter is shown. The lower half of an argument comes first.
const CALL: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

/// The x32 calls of x86-64 pass as that architecture, under numbers from here on.
const FIRST_X32_CALL: u32 = 0x4000_0000;

/// A program of one instruction, on a little-endian processor.
pub(super) const ALLOW_ALL: [u64; 1] = [(SECCOMP_RET_ALLOW as u64) << 32 | BPF_RET as u64];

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
    /// At least one of these bits is set.
    HasAny(u32, c_int),
    /// The bits under the mask, which comes first, have the value.
    Masked(u32, c_int, c_int),
}

struct Case {
    tests: Vec<Test>,
    action: u32,
}

/// For each call, the cases in which it is not simply allowed. The first that holds decides.
#[derive(Default)]
pub(super) struct Filter(BTreeMap<u32, Vec<Case>>);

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
        self.add(call, all_of, SECCOMP_RET_ERRNO | errno as u32);
    }

    /// Sends these calls to the broker.
    pub(super) fn notify(&mut self, calls: &[c_long]) {
        calls.iter().for_each(|call| self.notify_if(*call, []));
    }

    pub(super) fn notify_if(&mut self, call: c_long, all_of: impl IntoIterator<Item = Test>) {
        self.add(call, all_of, SECCOMP_RET_USER_NOTIF);
    }

    pub(super) fn notifies_any(&self) -> bool {
        self.0.values().flatten().any(|case| case.action == SECCOMP_RET_USER_NOTIF)
    }

    fn add(&mut self, call: c_long, all_of: impl IntoIterator<Item = Test>, action: u32) {
        let case = Case { tests: all_of.into_iter().collect(), action };
        self.0.entry(call as u32).or_default().push(case);
    }

    /// The program, with each instruction laid out as the kernel reads it. It kills a process that
    /// calls as another architecture.
    pub(super) fn compile(&self, architecture: u32) -> Vec<u64> {
        let mut program = Program::default();
        let allow = program.answer(SECCOMP_RET_ALLOW);
        let x32 = program.answer(SECCOMP_RET_ERRNO | libc::EPERM as u32);
        let mut ranges = BTreeMap::from([(0, allow), (FIRST_X32_CALL, x32)]);
        for (call, cases) in &self.0 {
            ranges.extend([(*call, program.judge(cases)), (call + 1, allow)]);
        }
        let mut ranges = Vec::from_iter(ranges);
        ranges.dedup_by_key(|(_, label)| *label);

        let kill = program.answer(SECCOMP_RET_KILL_PROCESS);
        program.search(&ranges);
        let native = program.load(CALL);
        program.branch(BPF_JEQ, architecture, native, kill);
        program.load(ARCHITECTURE);
        program.backwards.reverse();
        program.backwards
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
    fn search(&mut self, ranges: &[(u32, Label)]) -> Label {
        if let [(_, only)] = ranges {
            return *only;
        }
        let (lower, upper) = ranges.split_at(ranges.len() / 2);
        let (above, below) = (self.search(upper), self.search(lower));
        self.branch(BPF_JGE, upper[0].0, above, below)
    }

    fn judge(&mut self, cases: &[Case]) -> Label {
        let allow = self.answer(SECCOMP_RET_ALLOW);
        cases.iter().rev().fold(allow, |next_case, Case { tests, action }| {
            let answer = self.answer(*action);
            tests.iter().rev().fold(answer, |rest, test| self.test(*test, rest, next_case))
        })
    }

    fn test(&mut self, test: Test, holds: Label, fails: Label) -> Label {
        let (index, comparison, value, yes, no) = match test {
            Test::Is(index, value) | Test::Masked(index, _, value) => {
                (index, BPF_JEQ, value, holds, fails)
            }
            Test::IsNot(index, value) => (index, BPF_JEQ, value, fails, holds),
            Test::HasAny(index, bits) => (index, BPF_JSET, bits, holds, fails),
        };
        self.branch(comparison, value as u32, yes, no);
        if let Test::Masked(_, mask, _) = test {
            self.push(BPF_ALU | BPF_AND, mask as u32, [0, 0]);
        }
        self.load(ARGUMENTS + 8 * index)
    }

    fn branch(&mut self, comparison: u32, value: u32, yes: Label, no: Label) -> Label {
        let labels = [self.within_reach(yes), self.within_reach(no)];
        self.push(BPF_JMP | comparison, value, labels.map(|label| self.distance(label) as u8))
    }

    /// A branch skips at most 255 instructions, so a far label gets a jump that stands in for it.
    fn within_reach(&mut self, label: Label) -> Label {
        match self.distance(label) {
            // The branch's other label may yet add a jump.
            ..255 => label,
            distance => self.push(BPF_JMP | BPF_JA, distance as u32, [0, 0]),
        }
    }

    fn distance(&self, label: Label) -> usize {
        self.backwards.len() - 1 - label
    }

    fn load(&mut self, offset: u32) -> Label {
        self.push(BPF_LD | BPF_W | BPF_ABS, offset, [0, 0])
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
    use crate::sandbox::syscalls::Profile;
    use crate::{Backend, Network, Watch};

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
                (0x05, distance) => next += distance as usize,
                (0x45, bits) => next += skip(register & bits != 0),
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

    fn expected(cases: &[Case], arguments: [c_int; 4]) -> u32 {
        let holds = |test: &Test| match *test {
            Test::Is(index, value) => arguments[index as usize] == value,
            Test::IsNot(index, value) => arguments[index as usize] != value,
            Test::HasAny(index, bits) => arguments[index as usize] & bits != 0,
            Test::Masked(index, mask, value) => arguments[index as usize] & mask == value,
        };
        let case = cases.iter().find(|case| case.tests.iter().all(holds));
        case.map_or(SECCOMP_RET_ALLOW, |case| case.action)
    }

    /// Every mix of the values that the tests name, and of ones that they do not.
    fn telling_arguments(cases: &[Case]) -> Vec<[c_int; 4]> {
        let mut all = std::collections::BTreeSet::from([[0; 4], [-1; 4]]);
        for test in cases.iter().flat_map(|case| &case.tests) {
            let (Test::Is(at, value)
            | Test::IsNot(at, value)
            | Test::HasAny(at, value)
            | Test::Masked(at, _, value)) = *test;
            for mut arguments in all.clone() {
                for value in [value, value | 1 << 20] {
                    arguments[at as usize] = value;
                    all.insert(arguments);
                }
            }
        }
        all.into_iter().collect()
    }

    fn assert_answers_as_its_table(filter: &Filter) {
        let program = filter.compile(NATIVE);
        for call in 0..1024 {
            let cases = filter.0.get(&call).map_or(&[][..], Vec::as_slice);
            for arguments in telling_arguments(cases) {
                let answer = run(&program, NATIVE, call, arguments);
                assert_eq!(answer, expected(cases, arguments), "{call} {arguments:?}");
            }
            let as_x32 = run(&program, NATIVE, FIRST_X32_CALL | call, [0; 4]);
            assert_eq!(as_x32, SECCOMP_RET_ERRNO | libc::EPERM as u32);
            assert_eq!(run(&program, NATIVE + 1, call, [0; 4]), SECCOMP_RET_KILL_PROCESS);
        }
    }

    #[test]
    fn every_program_answers_every_call_as_its_table_does() {
        let networks = [Network::None, Network::UnixListen, Network::TcpPort(1), Network::Open];
        let watches = [Watch::Nothing, Watch::Writes, Watch::Everything];
        for backend in [Backend::Namespaces, Backend::Landlock] {
            for (network, watch) in networks.into_iter().flat_map(|n| watches.map(|w| (n, w))) {
                for (landlock_abi, has_broker) in [(2, true), (6, false), (9, true)] {
                    let is_old = landlock_abi < 9;
                    let profile = Profile {
                        backend,
                        landlock_abi,
                        network,
                        has_gateway: landlock_abi == 9,
                        shares_terminal: true,
                        has_broker,
                        watch,
                        is_split: is_old,
                        has_file: is_old,
                        splits_reading: is_old,
                        exposes_metadata: is_old,
                        exposes_sockets: is_old,
                    };
                    assert_answers_as_its_table(&profile.filter());
                }
            }
        }
    }

    #[test]
    fn a_table_too_long_for_one_branch_is_still_answered() {
        let mut filter = Filter::default();
        (0..1000).step_by(2).for_each(|call| filter.deny_if(call, [Test::Masked(1, 0xf, 3)]));
        assert_answers_as_its_table(&filter);
    }
}
