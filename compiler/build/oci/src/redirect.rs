//! reqwest drops `Authorization` on a redirect to another host, but sends it again if that host
//! redirects to itself. So redirects are followed here.

use reqwest::blocking::{RequestBuilder, Response};

use crate::failure::Failure;
use crate::reference::is_private;

const MOST_HOPS: usize = 10;

pub(crate) fn follow(request: RequestBuilder) -> Result<Response, Failure> {
    let (http, request) = request.build_split();
    let mut request = request?;
    for _ in 0..MOST_HOPS {
        let again = request.try_clone();
        let response = http.execute(request)?;
        let location = response.headers().get("location").and_then(|value| value.to_str().ok());
        let location = location.filter(|_| response.status().is_redirection());
        let next = location.and_then(|location| response.url().join(location).ok());
        let Some((mut again, next)) = again.zip(next) else { return Ok(response) };
        if !is_private(&next) {
            return Err(Failure::Rejected("it redirects to an address without TLS".into()));
        }
        if next.origin() != again.url().origin() {
            again.headers_mut().remove("authorization");
        }
        *again.url_mut() = next;
        request = again;
    }
    Err(Failure::Rejected("it redirects without end".into()))
}
