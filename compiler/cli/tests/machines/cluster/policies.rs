//! Enforces the cluster's NetworkPolicies with nftables, in place of a network plugin.
//!
//! It knows only what envc writes, and panics at the rest. It sees all that passes the first node.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use super::*;

impl Cluster {
    /// The policies hold while `work` runs.
    pub(super) fn enforcing(&self, work: impl FnOnce()) {
        std::thread::scope(|threads| {
            let (_is_working, end) = channel::<()>();
            threads.spawn(move || {
                while end.recv_timeout(Duration::from_millis(700)) == Err(RecvTimeoutError::Timeout)
                {
                    let all =
                        self.shell("kubectl get pods,networkpolicies -o json").succeeds().json();
                    self.write("../policies.nft", table(&Vec::from_iter(list(&all["items"]))));
                    self.output("nft -f ../policies.nft");
                }
                self.output("nft flush ruleset");
            });
            work();
        });
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn table(objects: &[&Value]) -> String {
    let egress = chain(objects, ["Egress", "egress", "to"], ["saddr", "daddr"]);
    let ingress = chain(objects, ["Ingress", "ingress", "from"], ["daddr", "saddr"]);
    format!(
        "flush ruleset
        table ip policies {{
            chain egress {{\n{egress}}}
            chain ingress {{\n{ingress}}}
            chain passing {{ type filter hook forward priority 0; ct state new jump egress; ct state new jump ingress; }}
            chain to_node {{ type filter hook input priority 0; ct state new jump egress; }}
        }}\n"
    )
}

/// Every policy's rules come first, since what one of them allows is allowed.
fn chain(objects: &[&Value], [kind, key, peers]: [&str; 3], [own, other]: [&str; 2]) -> String {
    let (mut allowed, mut refused) = (String::new(), String::new());
    let policies = objects.iter().map(|it| &it["spec"]);
    for policy in policies.filter(|it| list(&it["policyTypes"]).any(|it| it == kind)) {
        for pod in addresses(objects, &policy["podSelector"]) {
            refused += &format!("ip {own} {pod} drop\n");
            for rule in list(&policy[key]) {
                let chosen =
                    list(&rule[peers]).flat_map(|it| addresses(objects, &it["podSelector"]));
                let chosen = or_any(&rule[peers], chosen.map(|it| format!("ip {other} {it}")));
                let ports = list(&rule["ports"]).inspect(|it| assert_eq!(it["protocol"], "TCP"));
                for port in
                    or_any(&rule["ports"], ports.map(|it| format!("tcp dport {}", it["port"])))
                {
                    allowed.extend(
                        chosen.iter().map(|peer| format!("ip {own} {pod} {peer} {port} return\n")),
                    );
                }
            }
        }
    }
    allowed + &refused
}

/// A rule that leaves a list out matches everything.
fn or_any(given: &Value, conditions: impl Iterator<Item = String>) -> Vec<String> {
    if given.is_null() { vec![String::new()] } else { conditions.collect() }
}

fn addresses<'a>(objects: &[&'a Value], selector: &Value) -> Vec<&'a str> {
    let wanted = selector["matchLabels"].as_object().unwrap();
    let is_chosen =
        |pod: &&&Value| wanted.iter().all(|(name, it)| pod["metadata"]["labels"][name] == *it);
    objects.iter().filter(is_chosen).filter_map(|pod| pod["status"]["podIP"].as_str()).collect()
}
