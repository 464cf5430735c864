//! Connections that a guest makes with no proxy. They are judged as a CONNECT is.

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use envc_sandbox::locked;
use envc_sandbox::network::{PREAMBLE_LENGTH, read_preamble};
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use crate::Shared;
use crate::event::Observer;
use crate::server::Session;
use crate::socket::SocketStream;
use crate::tunnel::Tunnel;
use crate::upstream::HANDSHAKE_LIMIT;

/// Says at once whether a guest's `connect` should fail. It grants nothing: the gateway judges each
/// connection again when it arrives.
pub struct ConnectCheck(pub(crate) Arc<Shared>);

impl ConnectCheck {
    /// `observer` gets the refusal.
    pub fn admits(&self, address: SocketAddr, observer: Observer) -> bool {
        let (shared, policy) = (&self.0, self.0.policy());
        let destination = locked(&shared.names).destination(address);
        let refuse = |why| shared.log(observer).refused(&destination, why);
        shared.desk_at(&destination).is_some()
            || policy.rules_for(&destination).map_err(refuse).is_ok()
    }
}

/// The connection starts with the address that the guest asked for.
pub(crate) async fn serve(session: Arc<Session>, mut guest: SocketStream) -> Option<()> {
    let mut preamble = [0; PREAMBLE_LENGTH];
    timeout(HANDSHAKE_LIMIT, guest.read_exact(&mut preamble)).await.ok()?.ok()?;
    let destination = locked(&session.shared.names).destination(read_preamble(preamble));
    let Ok(tunnel) = Tunnel::admit(session, destination.to_string()).await else {
        reset_on_close(guest);
        return None;
    };
    tunnel.run_direct(guest).await
}

/// The guest's `connect` has succeeded already, so a clean end would pass for the server's answer.
pub(crate) fn reset_on_close(guest: impl AsFd) {
    _ = rustix::net::sockopt::set_socket_linger(guest, Some(Duration::ZERO));
}
