//! A filter as the program that the kernel runs.

use libc::sock_filter;
use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W};

use super::{Abi, Action, Filter, Rule, Test};

/// Offsets into `seccomp_data`.
const NUMBER: u32 = 0;
const ABI: u32 = 4;
const ARGUMENTS: u32 = 16;

impl Filter {
    pub(super) fn program(&self, abis: &[Abi]) -> Vec<sock_filter> {
        let mut code = vec![load(ABI)];
        for abi in abis {
            let part = self.part(*abi);
            code.extend([jump(BPF_JEQ, abi.id(), 1, 0), jump(BPF_JA, part.len() as u32, 0, 0)]);
            code.extend(part);
        }
        code.push(answer(self.otherwise));
        code
    }

    /// One test for each run of numbers that have the same rule.
    fn part(&self, abi: Abi) -> Vec<sock_filter> {
        let unlisted = Rule::Always(self.otherwise);
        // Each with the number that follows it.
        let mut runs: Vec<(Rule, u32)> = Vec::new();
        for (number, name) in abi.calls() {
            let Some(rule) = self.rules.get(name) else { continue };
            match runs.last_mut() {
                Some((last, end)) if *end == number && last == rule => *end += 1,
                Some((_, end)) if *end == number => runs.push((*rule, number + 1)),
                _ => runs.extend([(unlisted, number), (*rule, number + 1)]),
            }
        }
        let mut code = vec![load(NUMBER)];
        for (rule, end) in runs {
            let body = decide(rule);
            code.push(jump(BPF_JGE, end, body.len() as u8, 0));
            code.extend(body);
        }
        code.push(answer(self.otherwise));
        code
    }
}

fn decide(rule: Rule) -> Vec<sock_filter> {
    let (argument, test, then, otherwise) = match rule {
        Rule::Always(action) => return vec![answer(action)],
        Rule::If { argument, test, then, otherwise } => (argument, test, then, otherwise),
    };
    let mut code = vec![load(ARGUMENTS + 8 * argument)];
    match test {
        Test::AnyBit(bits) => code.push(jump(BPF_JSET, bits, 1, 0)),
        Test::AtLeast(least) => code.push(jump(BPF_JGE, least, 1, 0)),
        Test::OneOf(values) => {
            let distances = (1..=values.len() as u8).rev();
            code.extend(
                values.iter().zip(distances).map(|(value, to)| jump(BPF_JEQ, *value, to, 0)),
            );
        }
    }
    code.extend([answer(otherwise), answer(then)]);
    code
}

fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

fn jump(test: u32, value: u32, skip_if: u8, skip_else: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test | BPF_K) as u16, jt: skip_if, jf: skip_else, k: value }
}

fn answer(action: Action) -> sock_filter {
    let k = match action {
        Action::Allow => libc::SECCOMP_RET_ALLOW,
        Action::Notify => libc::SECCOMP_RET_USER_NOTIF,
        Action::Trace => libc::SECCOMP_RET_TRACE | super::TRACE_MARK,
        Action::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
    };
    sock_filter { code: (BPF_RET | BPF_K) as u16, jt: 0, jf: 0, k }
}
