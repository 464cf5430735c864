//! A recipe's requests. They pass as any others do, and each whole download is also kept.

use std::io;
use std::sync::Arc;

use envc_sandbox::locked;
use envc_store::{Blob, Digest};
use futures_util::stream::try_unfold;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use hyper::header::{CONTENT_LENGTH, ETAG, HeaderValue, IF_NONE_MATCH, RANGE};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, StatusCode};
use url::Url;

use super::transfer::{self, Download};
use super::{Call, Tape};
use crate::event::Stop;
use crate::message::{Body, Request, Response, failed};

/// What a package source last gave for a request: its `ETag`, its media type and its blob.
const RECORD_KIND: &str = "etag";
type Earlier = (String, String, Blob);

/// What to remember of a download once it is whole.
struct Receipt {
    tape: Arc<Tape>,
    origin: Url,
    /// The key of its record, its `ETag` and its media type.
    version: Option<(Digest, String, String)>,
}

pub(super) async fn answer(
    call: Call,
    mut request: Request,
    upgrade: OnUpgrade,
) -> Result<Response, Stop> {
    let is_whole = request.method() == Method::GET && !request.headers().contains_key(RANGE);
    if !is_whole || !transfer::only_reads(&request) {
        return call.send(request, upgrade).await;
    }
    let (tape, origin) = (call.tape.clone(), call.tape.origin_of(&call.url));
    transfer::ask_for_whole(&call, request.headers_mut());
    // The source itself says whether the store's copy will do, so its login is still checked.
    let key = tape.sources.within(&call.url).map(|_| format!("{} {}", call.url, call.accept));
    let key = key.map(Digest::of);
    let earlier = key.and_then(|key| tape.store.record::<Earlier>(RECORD_KIND, key));
    let earlier = earlier.filter(|(_, _, blob)| tape.store.has(*blob));
    if let Some(tag) = earlier.as_ref().and_then(|(tag, ..)| HeaderValue::from_str(tag).ok()) {
        request.headers_mut().insert(IF_NONE_MATCH, tag);
    }

    let mut response = call.send(request, upgrade).await?;
    let status = response.status();
    if let Some((_, media_type, blob)) = earlier.filter(|_| status == StatusCode::NOT_MODIFIED) {
        let file = transfer::open(&tape, blob).await;
        let file = file.ok_or_else(|| failed("the store's copy was damaged"))?;
        Receipt { tape, origin, version: None }.keep(blob);
        return transfer::of_file(file, blob.size, &media_type);
    }
    if let Some(target) = call.redirect_in(&response) {
        tape.expect_redirect(origin, target);
    } else if status == StatusCode::OK {
        let tag = response.headers().get(ETAG).and_then(|tag| tag.to_str().ok()).map(String::from);
        let media_type = transfer::media_type(response.headers());
        let version = key.zip(tag).map(|(key, tag)| (key, tag, media_type));
        let receipt = Receipt { tape, origin, version };
        let download = Download::take(&call, &mut response)?;
        // hyper never reads a body that is said to be empty.
        let is_empty = response.headers().get(CONTENT_LENGTH).is_some_and(|length| length == "0");
        match is_empty {
            true => receipt.keep(download.finish().await.map_err(failed)?),
            false => *response.body_mut() = passed_on(download, receipt),
        }
    }
    Ok(response)
}

/// The last piece waits until the file is kept, since the recipe may end as soon as it has that.
fn passed_on(download: Download, receipt: Receipt) -> Body {
    let pieces = try_unfold(Some((download, receipt, Bytes::new())), |state| async move {
        let Some((mut download, receipt, held)) = state else { return io::Result::Ok(None) };
        let next = download.next().await?;
        let state = match next {
            Some(piece) => Some((download, receipt, piece)),
            None => {
                receipt.keep(download.commit().await?);
                None
            }
        };
        Ok(Some((Frame::data(held), state)))
    });
    StreamBody::new(pieces).boxed_unsync()
}

impl Receipt {
    fn keep(self, blob: Blob) {
        let Self { tape, origin, version } = self;
        if let Some((key, tag, media_type)) = version {
            // Without the record, the file is only downloaded again.
            _ = tape.store.put_record(RECORD_KIND, key, &(tag, media_type, blob));
        }
        locked(&tape.state).downloads.insert(origin, blob);
    }
}
