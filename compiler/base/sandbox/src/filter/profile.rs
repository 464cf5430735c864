//! A filter as the `seccomp` of an OCI runtime's configuration.

use serde_json::{Value, json};

use super::{Abi, Action, Filter, Rule, Test};

impl Filter {
    pub(super) fn profile(&self) -> Value {
        let mut plain: Vec<(Action, Vec<&str>)> = Vec::new();
        let mut conditional = Vec::new();
        for (name, rule) in &self.rules {
            match *rule {
                Rule::Always(action) => match plain.iter_mut().find(|(it, _)| *it == action) {
                    Some((_, names)) => names.push(name),
                    None => plain.push((action, vec![name])),
                },
                Rule::If { argument, test, then, otherwise } => {
                    for (action, cases) in [then, otherwise].into_iter().zip(cases(test)) {
                        conditional.extend(cases.into_iter().map(|mut case| {
                            case["index"] = argument.into();
                            (action, vec![*name], vec![case])
                        }));
                    }
                }
            }
        }
        // libseccomp derives rules for `socketcall` from those for `socket`, and they would
        // conflict unless its own rule came first.
        let plain = plain.into_iter().map(|(action, names)| (action, names, Vec::new()));
        let rules = plain.chain(conditional).filter(|(action, ..)| *action != self.otherwise);
        let rules = rules.map(|(action, names, arguments)| {
            let rule = json!({ "names": names, "args": arguments });
            with_action(rule, ["action", "errnoRet"], action)
        });
        let abis = [Abi::Native, Abi::Compat32].map(Abi::oci_name);
        let profile = json!({ "architectures": abis, "syscalls": Vec::from_iter(rules) });
        with_action(profile, ["defaultAction", "defaultErrnoRet"], self.otherwise)
    }
}

fn with_action(mut object: Value, [name, errno_name]: [&str; 2], action: Action) -> Value {
    object[name] = match action {
        Action::Allow => "SCMP_ACT_ALLOW".into(),
        Action::Notify => "SCMP_ACT_NOTIFY".into(),
        Action::Trace => "SCMP_ACT_TRACE".into(),
        Action::Fail(errno) => {
            object[errno_name] = errno.into();
            "SCMP_ACT_ERRNO".into()
        }
    };
    object
}

/// The comparisons of which one holds if the test does, and those of which one holds if it does
/// not. A profile has no "else".
fn cases(test: Test) -> [Vec<Value>; 2] {
    let masked = |(mask, value): (u32, u32)| json!({ "op": "SCMP_CMP_MASKED_EQ", "value": mask, "valueTwo": value });
    match test {
        Test::AnyBit(bits) => {
            let each = (0..32).map(|place| 1 << place).filter(|bit| bits & bit != 0);
            [each.map(|bit| masked((bit, bit))).collect(), vec![masked((bits, 0))]]
        }
        Test::AtLeast(least) => {
            ["SCMP_CMP_GE", "SCMP_CMP_LT"].map(|op| vec![json!({ "op": op, "value": least })])
        }
        Test::OneOf(values) => [
            values.iter().map(|value| masked((u32::MAX, *value))).collect(),
            all_but(values, 0, 0).into_iter().map(masked).collect(),
        ],
    }
}

/// Masks and values that match each number that starts with `prefix`, except these `values`.
fn all_but(values: &[u32], mask: u32, prefix: u32) -> Vec<(u32, u32)> {
    if !values.iter().any(|value| value & mask == prefix) {
        return vec![(mask, prefix)];
    }
    let longer = mask >> 1 | 1 << 31;
    let halves = [prefix, prefix | (longer ^ mask)].into_iter().filter(|_| longer != mask);
    halves.flat_map(|half| all_but(values, longer, half)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_other_number_matches_exactly_one_mask() {
        let values = [1, 2, 10, 16, 0x5412, u32::MAX];
        let masks = all_but(&values, 0, 0);
        for number in (0..0x6000).chain([0x1_5412, 1 << 31, u32::MAX - 1, u32::MAX]) {
            let matches = masks.iter().filter(|(mask, value)| number & mask == *value).count();
            assert_eq!(matches, usize::from(!values.contains(&number)), "{number}");
        }
    }
}
