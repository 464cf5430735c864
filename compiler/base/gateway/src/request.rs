//! Checks one HTTP request against the rules, and rewrites it to the form that was checked.

use std::fmt;
use std::sync::Arc;

use h2::Reason;
use http_body_util::BodyExt;
use hyper::{Method, header, upgrade};
use hyper_util::rt::TokioIo;

use crate::destination::{Destination, without_login};
use crate::event::{Refusal, Stop};
use crate::exchange::{Admitted, exchange};
use crate::form::Form;
use crate::message::{
    Request, Response, check_form, explain, is_trace, outgoing, read, rewrite, wait_for_continue,
};
use crate::policy::NetworkPolicy;
use crate::pool::Key;
use crate::push::Push;
use crate::response_filter::ResponseFilter;
use crate::rule::{RequestSummary, Rule};
use crate::server::{Session, uninterrupted};
use crate::streams::StreamPermit;
use crate::tunnel::Tunnel;
use crate::upload::{METHOD_IN_FORM, Upload};
use crate::{Shared, git, tape};

/// How a request reached the gateway.
#[derive(Clone)]
pub(crate) enum Ingress {
    Proxy,
    Tunnel { destination: Destination, is_tls: bool, is_http2: bool },
}

/// What was read of a request's body, for the rules that judge it.
#[derive(Default)]
struct Content {
    upload: Option<Upload>,
    push: Option<Push>,
}

/// An error resets the guest's stream, or in HTTP/1 closes its connection.
pub(crate) async fn answer(
    session: Arc<Session>,
    ingress: Ingress,
    mut request: Request,
) -> Result<Response, h2::Error> {
    let upgrade = upgrade::on(&mut request);
    let answered = if request.method() == Method::CONNECT && matches!(ingress, Ingress::Proxy) {
        let authority = request.uri().authority().map(ToString::to_string).unwrap_or_default();
        uninterrupted(Tunnel::admit(session.clone(), authority)).await.map(|tunnel| {
            tokio::spawn(async { tunnel.run(Box::new(TokioIo::new(upgrade.await.ok()?))).await });
            Response::default()
        })
    } else if let Some(desk) =
        ingress.destination(&request).ok().and_then(|(to, _)| session.shared.desk_at(&to))
    {
        desk.answer(&session, request).await
    } else if let Some(tape) = session.shared.tape.get() {
        tape::answer(tape.clone(), session.clone(), ingress, request, upgrade).await
    } else {
        pass_on(&session, ingress, request, upgrade).await
    };
    answered.or_else(|stop| explain(stop, &session.log)).map_err(h2::Error::from)
}

pub(crate) async fn pass_on(
    session: &Arc<Session>,
    ingress: Ingress,
    request: Request,
    upgrade: upgrade::OnUpgrade,
) -> Result<Response, Stop> {
    let permit = match ingress.is_http2() {
        true => StreamPermit::take(&session.shared.streams),
        false => Some(StreamPermit::default()),
    };
    let Some(permit) = permit else {
        session.log.refused(ingress, Refusal::new("the guest has too many HTTP/2 streams open"));
        return Err(Stop::Reset(Reason::REFUSED_STREAM));
    };
    let admitted = uninterrupted(admit(session.clone(), ingress, request, permit.clone())).await?;
    let response = exchange(session, admitted, upgrade).await?;
    Ok(response.map(|body| permit.attach(body)))
}

async fn admit(
    session: Arc<Session>,
    ingress: Ingress,
    mut request: Request,
    permit: StreamPermit,
) -> Result<Admitted, Stop> {
    let (Shared { credentials, masker, .. }, log) = (&*session.shared, &session.log);
    let policy = session.shared.policy();
    let (destination, is_tls) = ingress.destination(&request).map_err(|why| {
        let authority = request.uri().authority().map(|at| without_login(at.as_str()).to_owned());
        log.refused(authority.unwrap_or_else(|| ingress.to_string()), why)
    })?;
    let asked = read(&request, is_tls);
    let path_as_sent = request.uri().path().to_owned();
    let refused = |why: Refusal| {
        let path = asked.path.as_deref().unwrap_or(&path_as_sent);
        let reason = format!("{} {path}: {}", asked.method, why.reason);
        log.refused(&destination, Refusal { reason, ..why })
    };
    check_form(&request, &destination).map_err(refused)?;
    let rules = policy.rules_admitting(&destination, &asked).map_err(refused)?;
    let mut content = Content::default();
    let rules = match content.judge(&mut request, &policy, &destination, &asked, rules).await {
        Ok(rules) => rules,
        Err(why) => {
            let stop = refused(why);
            let (Stop::Refused(why), Some(push)) = (&stop, content.push) else { return Err(stop) };
            // git sends all of its pack before it reads an answer.
            while let Some(Ok(_)) = request.body_mut().frame().await {}
            return Err(Stop::PushRefused(why.clone(), push));
        }
    };

    let (is_http2, grants) = (ingress.is_http2(), rules.iter().map(|r| r.grant.clone()).collect());
    let key = Key { destination: destination.clone(), is_tls, is_http2, grants };
    let target = session.pool.target(&session.shared, key, &rules).await.map_err(refused)?;
    let rule = rules[target.rule];
    let path = asked.path.as_deref().filter(|_| rule.judges_path());
    let path = path.unwrap_or(&path_as_sent);
    let updates = content.push.iter().flat_map(|push| &push.updates);
    let refs: String = updates.map(|update| format!(" {}", update.name)).collect();
    log.allowed(&destination, &format!("{} {path}{refs}", asked.method), &rule.grant)?;

    let link = session.pool.link(&session, &target, None).await?;
    let has_secret = session.shared.has_secret_for(&destination.host);
    let is_plain = !rule.is_limited() && !has_secret;
    rewrite(&mut request, &asked, path, rule, &destination, &target.route, is_plain)?;
    // A TRACE is answered with its own headers.
    let (echoes, fields) = (is_trace(&asked), request.headers_mut());
    if !echoes && let Some(login) = rule.package_source().and_then(|s| s.login.clone()) {
        fields.insert(header::AUTHORIZATION, login);
    }
    let lifetimes = match !echoes && is_tls {
        true => credentials.inject(&destination, fields, log).await?,
        false => Vec::new(),
    };
    // A server can also repeat what an earlier request carried.
    let proxy = target.route.http_proxy();
    let knows_secret = has_secret || proxy.is_some_and(|(proxy, _)| proxy.login.is_some());
    let download = rule.package_source().map(|_| path);
    let filter = knows_secret.then(|| ResponseFilter::new(fields, download, masker));
    let request = match content.upload {
        Some(mut upload) => {
            upload.form = upload.form.filter(|_| rule.judges_method());
            upload.restore(request, &destination, log)
        }
        None if is_plain && !is_http2 => wait_for_continue(request.map(|it| outgoing(it, true))),
        None => request.map(|body| outgoing(body, is_plain)),
    };
    let is_answered_plainly = !is_tls && !is_http2 && session.shared.tape.get().is_none();
    let request = request.map(|body| permit.attach(body));
    Ok(Admitted { request, link, lifetimes, filter, is_answered_plainly })
}

impl Content {
    /// The subset of `rules` that also admits the request's body: at least one.
    async fn judge<'a>(
        &mut self,
        request: &mut Request,
        policy: &NetworkPolicy,
        destination: &Destination,
        asked: &RequestSummary,
        mut rules: Vec<&'a Rule>,
    ) -> Result<Vec<&'a Rule>, Refusal> {
        if git::is_push(asked) && rules.iter().any(|rule| rule.judges_refs()) {
            let upload = self.upload.insert(Upload::new(request)?);
            let push = self.push.insert(upload.read_push(request.body_mut()).await?);
            return policy.rules_admitting_push(destination, asked, &rules, push);
        }
        let may_override = asked.method == "POST" && asked.has_body;
        let form = Form::new(&asked.content_types).filter(|_| may_override);
        if form.is_some() && rules.iter().any(|rule| rule.judges_method()) {
            let upload = self.upload.insert(Upload::new(request)?);
            upload.form = form;
            // A body with no type may be a stream that waits for the server's answer.
            if !asked.content_types.is_empty() && upload.read_form(request.body_mut()).await? {
                rules.retain(|rule| !rule.judges_method());
            }
        }
        if rules.is_empty() { Err(Refusal::new(METHOD_IN_FORM)) } else { Ok(rules) }
    }
}

impl Ingress {
    pub(crate) fn is_http2(&self) -> bool {
        matches!(self, Self::Tunnel { is_http2: true, .. })
    }

    /// Where a request goes, and whether over TLS.
    pub(crate) fn destination(&self, request: &Request) -> Result<(Destination, bool), Refusal> {
        if let Self::Tunnel { destination, is_tls, .. } = self {
            return Ok((destination.clone(), *is_tls));
        }
        let (authority, is_tls) = match (request.uri().authority(), request.uri().scheme_str()) {
            (Some(authority), Some("http" | "ws")) => (authority, false),
            (Some(authority), Some("https" | "wss")) => (authority, true),
            _ => return Err(Refusal::new("this is a proxy: send CONNECT, or a whole http URL")),
        };
        Ok((Destination::parse(authority.as_str(), Some(if is_tls { 443 } else { 80 }))?, is_tls))
    }
}

impl fmt::Display for Ingress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Proxy => f.write_str("gateway"),
            Self::Tunnel { destination, .. } => destination.fmt(f),
        }
    }
}
