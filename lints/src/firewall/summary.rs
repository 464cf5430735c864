//! What a container's own firewall allows, for `init` to write as `allow` lines.

use envc_facts::Checkout;
use envc_schema::Span;
use envc_schema::model::{Environment, Host, Port};

use super::Startup;
use crate::binds::Binds;

pub struct StartupFirewall {
    /// The hook, entry point or command that sets it up.
    pub span: Span,
    /// It refuses what it does not list, under no condition.
    pub always_closes: bool,
    pub allowed: Vec<(Host, Port)>,
    /// Ports that are open to every destination.
    pub open_ports: Vec<String>,
}

pub fn startup_firewall<'a>(
    environment: &Environment,
    checkout: &'a Checkout<'a>,
) -> Option<StartupFirewall> {
    let binds = Binds::new(&environment.grants(), &environment.workspace, checkout);
    let firewall = Startup::read(environment, &binds, checkout).firewall?;
    Some(StartupFirewall {
        span: firewall.span,
        always_closes: firewall.closes() && !firewall.is_conditional,
        allowed: firewall.filter.allowed,
        open_ports: firewall.filter.open_ports,
    })
}
