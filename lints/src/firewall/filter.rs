//! What iptables, nft and ufw commands do to outgoing traffic.

use envc_schema::model::{Host, Port};
use envc_schema::shell::Command;

use crate::hosts::is_loopback;
use crate::words::has_word;

pub(super) const ANYWHERE: &[&str] = &["any", "0.0.0.0/0", "0/0"];

/// Every command that it is given is taken to run, in order.
#[derive(Default)]
pub(crate) struct Filter {
    pub denies_by_default: bool,
    pub covers_ipv6: bool,
    /// It logs packets.
    pub logs: bool,
    /// Ports that are open to every destination.
    pub open_ports: Vec<String>,
    /// Some resolver can be asked.
    pub allows_dns: bool,
    /// The destinations that it spells out.
    pub allowed: Vec<(Host, Port)>,
    /// A rule lets everything through ahead of the default.
    accepts_all: bool,
    /// The chains that `OUTPUT` jumps to, whose rules are as good as its own.
    chains: Vec<String>,
    /// The default denies that stand so far.
    denials: Vec<(Family, Denial)>,
    ufw_denies: bool,
    ufw_is_on: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Family {
    V4,
    V6,
}

/// What holds a default deny, which decides what undoes it.
#[derive(PartialEq)]
enum Denial {
    Policy,
    Rule,
    Table(String),
}

impl Filter {
    /// `None` if no command is a rule about outgoing traffic.
    pub(crate) fn parse<'a>(commands: impl Iterator<Item = &'a Command> + Clone) -> Option<Self> {
        let (mut filter, mut is_found, mut nft) = (Self::default(), false, Nft::default());
        let words = |command: &'a Command| Vec::from_iter(command.words.iter().map(String::as_str));
        let ipv4 = commands.clone().filter(|it| it.program().starts_with("iptables"));
        for words in ipv4.flat_map(calls) {
            let is_outgoing =
                after(&words, &["-A", "-I"]).is_some_and(|chain| filter.is_outgoing(chain));
            let target = after(&words, &["-j", "-g"])
                .filter(|target| is_outgoing && !filter.is_outgoing(target));
            filter.chains.extend(target.map(String::from));
        }
        for command in commands.clone() {
            let (words, input) = (words(command), command.input.as_deref().unwrap_or_default());
            if command.uses(&["sysctl", "tee"]) || !command.writes.is_empty() {
                let settings = (words.concat() + input).replace(' ', "");
                filter.covers_ipv6 |= settings.contains("all.disable_ipv6=1");
            }
            match command.program() {
                "nft" if !words.contains(&"-c") && !words.contains(&"--check") => {
                    for line in words.join(" ").lines().chain(input.lines()) {
                        is_found |= nft.read(line.split('#').next().unwrap_or(line), &mut filter);
                    }
                }
                "ufw" => is_found |= filter.read_ufw(&words),
                name if name.starts_with("ip6tables") => {
                    for call in calls(command) {
                        filter.read_default(Family::V6, &call);
                    }
                }
                name if name.starts_with("iptables") => {
                    for call in calls(command) {
                        filter.read_default(Family::V4, &call);
                        is_found |= filter.read_iptables(&call);
                    }
                }
                _ => {}
            }
        }
        if !is_found {
            return None;
        }
        filter.denies_by_default = filter.denies(Family::V4) && !filter.accepts_all;
        filter.covers_ipv6 |= filter.denies(Family::V6);
        filter.allowed.extend(commands.clone().flat_map(listed_names));
        // GitHub has too many addresses to resolve, so scripts fetch its own list of them.
        if commands.flat_map(texts).any(|text| text.contains("api.github.com/meta")) {
            filter.allowed.push((Host::Name("github.com".into()), Port::Number(443)));
        }
        Some(filter)
    }

    fn is_outgoing(&self, chain: &str) -> bool {
        chain == "OUTPUT" || self.chains.iter().any(|known| known == chain)
    }

    fn denies(&self, family: Family) -> bool {
        self.denials.iter().any(|(of, _)| *of == family)
    }

    fn set(&mut self, family: Family, denial: Denial, stands: bool) {
        let entry = (family, denial);
        self.denials.retain(|known| *known != entry);
        self.denials.extend(stands.then_some(entry));
    }

    fn read_default(&mut self, family: Family, words: &[&str]) {
        if is_other_table(words) {
            return;
        }
        if after(words, &["-P", "--policy"]) == Some("OUTPUT") {
            self.set(family, Denial::Policy, is_default_deny(words));
        } else if is_default_deny(words) || removes_denial(words) {
            self.set(family, Denial::Rule, is_default_deny(words));
        }
    }

    fn read_iptables(&mut self, words: &[&str]) -> bool {
        let chain = after(words, &["-A", "--append", "-I", "--insert", "-P", "--policy"]);
        if !chain.is_some_and(|chain| self.is_outgoing(chain)) || is_other_table(words) {
            return false;
        }
        let target = after(words, &["-j", "--jump"]);
        if matches!(target, Some("LOG" | "NFLOG")) {
            self.logs = true;
        } else if target == Some("ACCEPT") {
            let is_narrowed = after(words, &["-o", "--out-interface"]) == Some("lo")
                || after(words, &["--match-set", "--uid-owner", "--gid-owner", "--sport"])
                    .is_some()
                || after(words, &["-p"]).is_some_and(|protocol| protocol.contains("icmp"))
                || after(words, &["--state", "--ctstate"]).is_some_and(|of| !of.contains("NEW"));
            if !is_narrowed {
                let ports = after(words, &["--dport", "--dports", "--destination-port"]);
                self.accept(after(words, &["-d", "--destination"]), ports);
            }
        }
        true
    }

    fn read_ufw(&mut self, words: &[&str]) -> bool {
        let words =
            Vec::from_iter(words.iter().copied().filter(|it| !["--force", "-f"].contains(it)));
        let was_on = self.ufw_is_on;
        match words.as_slice() {
            [_, "default", verdict, "outgoing", ..] => self.ufw_denies = *verdict != "allow",
            [_, "enable"] => self.ufw_is_on = true,
            [_, "disable"] => self.ufw_is_on = false,
            [_, "reset"] => (self.ufw_is_on, self.ufw_denies) = (false, false),
            [_, "allow", "out", rest @ ..] => match after(rest, &["to"]) {
                Some(to) => self.accept(Some(to), after(rest, &["port"])),
                None if rest.contains(&"lo") => {}
                None => self.accept(None, rest.first().copied()),
            },
            _ => return false,
        }
        if words[1] != "allow" && (was_on || self.ufw_is_on) {
            let stands = self.ufw_is_on && self.ufw_denies;
            self.set(Family::V4, Denial::Policy, stands);
            self.set(Family::V6, Denial::Policy, stands);
        }
        true
    }

    fn accept(&mut self, destination: Option<&str>, ports: Option<&str>) {
        let numbers = ports.unwrap_or_default().split([',', ':', '/', ' ']);
        let numbers: Vec<u16> = numbers.filter_map(|port| port.parse().ok()).collect();
        let (dns, others): (Vec<u16>, Vec<u16>) =
            numbers.iter().partition(|port| [53, 853].contains(*port));
        self.allows_dns |= !dns.is_empty() || destination == Some("127.0.0.11");
        let Some(destination) = destination.filter(|to| !ANYWHERE.contains(to)) else {
            // With the web's ports open to all, little is left of a default deny.
            self.accepts_all |= ports.is_none() || others.contains(&443);
            // A port may also be a variable or a service's name.
            let unknown = ports.filter(|_| numbers.is_empty()).map(String::from);
            return self.open_ports.extend(others.iter().map(u16::to_string).chain(unknown));
        };
        let is_gateway =
            destination.starts_with('$') && has_word(destination, &["host", "gateway"]);
        let host = Host::parse(if is_gateway { "host-gateway" } else { destination });
        if let Some(host) = host.ok().filter(|host| !is_loopback(host)) {
            let ports =
                others.into_iter().map(Port::Number).chain(ports.is_none().then_some(Port::Any));
            self.allowed.extend(ports.map(|port| (host.clone(), port)));
        }
    }
}

/// Where the reading of an nftables ruleset has got to.
#[derive(Default)]
struct Nft {
    is_inet: bool,
    is_ipv6: bool,
    in_output: bool,
    /// With its family.
    table: String,
}

impl Nft {
    fn read(&mut self, line: &str, filter: &mut Filter) -> bool {
        let words = line.split(|c: char| c.is_whitespace() || "{};\\\"'".contains(c));
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let has = |word| words.contains(&word);
        if let Some(family @ ("inet" | "ip" | "ip6")) = after(&words, &["table", "chain", "rule"]) {
            (self.is_inet, self.is_ipv6) = (family == "inet", family == "ip6");
            self.table = format!("{family} {}", after(&words, &[family]).unwrap_or_default());
        }
        if after(&words, &["flush"]) == Some("ruleset") {
            // iptables usually keeps its rules there too.
            filter.denials.clear();
        } else if matches!(after(&words, &["delete", "destroy"]), Some("table" | "chain")) {
            filter.denials.retain(|(_, by)| *by != Denial::Table(self.table.clone()));
        }
        if has("hook") || has("rule") {
            self.in_output = has("output");
        }
        if !self.in_output {
            return false;
        }
        if after(&words, &["policy"]) == Some("drop") {
            if !self.is_ipv6 {
                filter.set(Family::V4, Denial::Table(self.table.clone()), true);
            }
            if self.is_inet || self.is_ipv6 {
                filter.set(Family::V6, Denial::Table(self.table.clone()), true);
            }
        } else if words.last() == Some(&"accept")
            && !["policy", "lo", "established", "established,related", "skuid", "icmp"]
                .into_iter()
                .any(has)
        {
            let ports = words.iter().position(|word| *word == "dport");
            let ports = ports.map(|at| words[at + 1..].join(" "));
            filter.accept(after(&words, &["daddr"]), ports.as_deref());
        }
        true
    }
}

pub(super) fn after<'a>(words: &[&'a str], keys: &[&str]) -> Option<&'a str> {
    words.windows(2).find(|pair| keys.contains(&pair[0])).map(|pair| pair[1])
}

fn is_other_table(words: &[&str]) -> bool {
    after(words, &["-t", "--table"]).is_some_and(|name| name != "filter")
}

/// Whether an iptables call may take away a last rule that refuses everything.
pub(super) fn removes_denial(words: &[&str]) -> bool {
    let action = words.iter().position(|word| ["-F", "--flush", "-D", "--delete"].contains(word));
    match action.map(|at| &words[at..]) {
        Some(["-F" | "--flush", rest @ ..]) => {
            rest.first().is_none_or(|chain| *chain == "OUTPUT" || chain.starts_with('-'))
        }
        Some([_, "OUTPUT", "-j", "DROP" | "REJECT", ..]) => true,
        Some([_, "OUTPUT", number]) => number.parse::<u32>().is_ok(),
        _ => false,
    }
}

/// The iptables calls that a command amounts to.
fn calls(command: &Command) -> Vec<Vec<&str>> {
    if command.program().ends_with("-restore") {
        return restored(command).unwrap_or_default();
    }
    vec![command.words.iter().map(String::as_str).collect()]
}

/// The calls that `iptables-restore` makes. `None` if the script does not spell them out.
pub(super) fn restored(command: &Command) -> Option<Vec<Vec<&str>>> {
    let keeps = |word: &String| word == "-n" || word == "--noflush";
    let waits = |word: &String| word == "-w" || word == "--wait";
    if !command.words.iter().skip(1).all(|word| keeps(word) || waits(word)) {
        return None;
    }
    let (mut calls, mut is_filter) = (Vec::new(), false);
    for line in command.input.as_deref()?.lines() {
        let words = Vec::from_iter(line.split_whitespace());
        let Some(first) = words.first().copied() else { continue };
        if first.starts_with('*') {
            is_filter = first == "*filter";
            if is_filter && !command.words.iter().any(keeps) {
                calls.extend([vec!["iptables", "-F"], vec!["iptables", "-P", "OUTPUT", "ACCEPT"]]);
            }
        } else if first.starts_with('#') || first == "COMMIT" {
            continue;
        } else if !first.starts_with([':', '-']) || line.contains('$') {
            return None;
        } else if is_filter && first == ":OUTPUT" {
            calls.push(vec!["iptables", "-P", "OUTPUT", *words.get(1)?]);
        } else if is_filter {
            calls.push([vec!["iptables"], words].concat());
        }
    }
    Some(calls)
}

fn is_default_deny(words: &[&str]) -> bool {
    let from_chain = words.iter().position(|word| *word == "OUTPUT").map(|at| &words[at - 1..]);
    matches!(
        from_chain,
        Some(
            ["-P" | "--policy", _, "DROP", ..]
                | ["-A" | "--append", _, "-j", "DROP" | "REJECT", ..]
        )
    )
}

fn texts(command: &Command) -> impl Iterator<Item = &String> {
    command.words.iter().chain(&command.values).chain(&command.input)
}

/// Scripts keep the names that they allow in a list, and resolve them in a loop.
fn listed_names(command: &Command) -> impl Iterator<Item = (Host, Port)> {
    let is_list = !has_word(command.program(), &["echo", "printf", "curl", "wget", "iptables"]);
    let lines = texts(command).filter(move |_| is_list).flat_map(|text| text.lines());
    let lines = lines.filter(|line| !line.starts_with('#') && !has_word(line, &["drop", "reject"]));
    let words =
        lines.flat_map(|line| line.split(|c: char| c.is_whitespace() || "(),;=".contains(c)));
    let is_name = |word: &&str| {
        let has_suffix = psl::domain(word.as_bytes()).is_some_and(|name| name.suffix().is_known());
        has_suffix && !word.ends_with(".sh") && !word.ends_with(".py")
    };
    words.filter(is_name).filter_map(|name| Some((Host::parse(name).ok()?, Port::Number(443))))
}
