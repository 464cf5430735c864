use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "login-exposed",
    severity: Error,
    properties: &[Property::Unwaivable],
    summary: "The agent holds a subscription's login",
    why: "The token is in the guest, where every program can read it. It opens your account until \
        you sign out at the provider.",
    fix: "Allow only the login's own hosts, or use an API key with `inject` in place of `login`.",
    container_fix: ContainerFix::Same,
    details: "Each `login` is a note. Each `allow` of a host that the login does not list, and \
        each `forward`, is an error, and `envc run` refuses it whatever a policy says. Limits on \
        methods do not help, since a token fits in a URL. `allow registry=` is accepted, and the \
        note mentions it. A policy can ban logins with `forbid login-exposed`.",
    cases: r#"
        note: login agent { keep "~/.agent/auth.json"; host "api.example" }
            network { allow "api.example"; allow registry=npm; publish 1455 }
        note: login agent { keep "~/.agent/auth.json"; host "api.example" }
            network { allow "api.example" "docs.example"; deny "docs.example" }
        error: login agent { keep "~/.agent/auth.json"; host "api.example" }
            network { allow "docs.example" methods=GET }
        error: login agent { keep "~/.agent/auth.json"; host "api.example" }
            network { allow "*.example" }
        error: login agent { keep "~/.agent/auth.json"; host "api.example" }
            network { forward db host="db.example:5432" port=5432 }
        passes: network { allow "api.example" }
            credential model { from env=KEY; inject "api.example" bearer=#true }
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let environment = &cx.environment;
    let mut allowed = environment.network.allow.iter();
    let has_registry = allowed.any(|allow| matches!(allow.value, Allow::Registry(_)));
    let also = if has_registry { ", and in a URL to a package registry" } else { "" };
    for (path, _) in cx.reach.secrets_in(Origin::Login) {
        let Some(login) = environment.logins.iter().find(|it| it.name == path.to.what) else {
            continue;
        };
        let (name, routes) = (&login.name, environment.routes_beyond(login));
        if routes.is_empty() {
            let hosts = login.host_list();
            hits.push(path.can(&format!("read the login `{name}`, and send it to {hosts}{also}")));
        }
        for Spanned { value: host, span } in routes {
            let message = format!("the agent can send the login `{name}` to `{host}`");
            let hit = Hit::new(span, message).on(name).see(path.cause, "not one of its hosts");
            let hit = Hit { steps: path.steps.clone(), ..hit };
            hits.push(hit.then(Edge::SentTo, host.to_string()));
        }
    }
}
