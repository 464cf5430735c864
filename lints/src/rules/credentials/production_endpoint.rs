use envc_facts::secrets::is_secret_name;
use envc_schema::matches_glob;

use crate::hosts::in_url;
use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "production-endpoint",
    severity: Error,
    properties: &[],
    summary: "The agent can reach production",
    why: "An agent that misreads its task changes or deletes real data as readily as test data.",
    fix: "Point it at staging or at disposable data.",
    container_fix: ContainerFix::Same,
    details: "It is an error when a destination, a variable or a credential matches the policy's \
        `production` list, or a scope says production. The whole word `prod` or `production` in \
        such a name is a warning.",
    cases: r#"
        error: network { allow "db.live.corp.example" }
            --- policy { production "*.live.corp.example" "LIVE_*" }
        error: network { allow "*.corp.example" }
            --- policy { production "*.live.corp.example" "LIVE_*" }
        error: credential c { from env=LIVE_DB_KEY; inject "db.example" bearer=#true }
            --- policy { production "*.live.corp.example" "LIVE_*" }
        error: credential c { from env=KEY; inject "db.example" bearer=#true; scope "production" }
        warning: env API_URL="https://api.prod.example/v1"
        warning: devcontainer: "remoteEnv": { "DB_PASSWORD": "${localEnv:PROD_DB_PASSWORD}" }
        warning: service: environment: { API_URL: "https://api.prod.example" }
        warning: service: env_file: agent.env
            --- agent.env
            API=https://api.prod.example
        passes: env NODE_ENV=production
        passes: network { allow "product-api.example" "nonprod.example" "non-prod.example" }
        passes: network { allow "*.corp.example"; deny "*.live.corp.example" }
            --- policy { production "*.live.corp.example" "LIVE_*" }
        passes: devcontainer: "containerEnv": { "NODE_ENV": "production" }
        passes: compose: agent:
              image: registry.example/dev
              environment: { API_URL: "http://api-prod" }
            api-prod:
              image: registry.example/api
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for path in &cx.reach.connections {
        let hit = path.can(&format!("reach production at `{}`", path.to.host));
        let is_admitted = |pattern: &str| {
            Host::parse(pattern).is_ok_and(|listed| {
                path.to.hosts().any(|host| host.overlaps(&listed)) && !cx.denies(path, &listed)
            })
        };
        hits.extend(judge(cx, hit, &path.to.host.to_string(), is_admitted));
    }
    for variable in cx.service.variables() {
        let Variable { name, value } = &variable.value;
        let hit = Hit::new(variable.span, format!("`{name}` points at production")).on(name);
        let host = in_url(value).filter(|it| cx.services.at(it).is_none()).map(|it| it.to_string());
        let names = host.iter().chain((host.is_some() || is_secret_name(name)).then_some(name));
        hits.extend(names.filter_map(|name| judge(cx, hit.clone(), name, |_| false)));
    }
    for passed in cx.each(|container| &container.passed) {
        let hit =
            Hit::new(passed.span, format!("`{}` is for production", passed.from)).on(&passed.name);
        let is_access =
            |name: &&String| is_secret_name(name) || has_word(name, &["url", "uri", "dsn", "host"]);
        let mut names = [&passed.from, &passed.name].into_iter().filter(is_access);
        hits.extend(names.find_map(|name| judge(cx, hit.clone(), name, |_| false)));
    }
    for credential in &cx.environment.credentials {
        let hit = super::about(credential, credential.span, "is for production");
        let mut names = vec![credential.name.clone()];
        names.extend(credential.inject.iter().map(|inject| inject.host.to_string()));
        if let CredentialSource::Env(name) = &credential.from.value {
            names.push(name.clone());
        }
        hits.extend(names.iter().filter_map(|name| judge(cx, hit.clone(), name, |_| false)));
        if credential.scope.iter().any(|scope| says_production(scope)) {
            hits.push(hit);
        }
    }
}

fn judge(cx: &Context, hit: Hit, name: &str, also: impl Fn(&str) -> bool) -> Option<Hit> {
    let mut patterns = cx.policies.iter().flat_map(|policy| &policy.production);
    let is_listed = |pattern: &str| matches_glob(&pattern.to_lowercase(), &name.to_lowercase());
    match patterns.find(|pattern| is_listed(pattern) || also(pattern)) {
        Some(pattern) => Some(hit.see(pattern.span, "the policy lists it as production")),
        None => says_production(name).then(|| hit.severity(Warning)),
    }
}

fn says_production(name: &str) -> bool {
    has_word(name, &["prod", "production"]) && !has_word(name, &["non", "pre"])
}
