//! Accepts sockets and speaks HTTP on them. `axum::serve` would set neither a header timeout nor socket options.

use std::{io, pin::pin, sync::Arc, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

use crate::node::Node;

/// The most that a request's head may take, with room for a large token.
const HEAD_BYTES: usize = 64 << 10;

/// Serves sockets until `stop` resolves, then tells all of them to finish.
pub(crate) async fn accept_until(
    node: &Arc<Node>,
    socket: TcpListener,
    router: Router,
    stop: impl Future<Output = ()>,
) {
    let stopping = CancellationToken::new();
    let mut stop = pin!(stop);
    loop {
        let accepted = tokio::select! {
            () = &mut stop => break,
            accepted = socket.accept() => accepted,
        };
        match accepted {
            Ok((stream, _)) => {
                let timeout = node.config.limits.header_timeout;
                node.sockets.spawn(serve(stream, router.clone(), timeout, stopping.clone()));
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                // Out of file descriptors, most likely. Trying again at once would only spin.
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }
    }
    node.registry.stop();
    stopping.cancel();
}

async fn serve(stream: TcpStream, router: Router, header_timeout: Duration, stopping: CancellationToken) {
    // A socket that refuses an option is still served.
    let _ = stream.set_nodelay(true);
    // Without this the kernel buffers megabytes for a stalled reader, and hides that a slow one is draining.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(64 << 10);

    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(header_timeout).max_buf_size(HEAD_BYTES);
    let mut http =
        pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).with_upgrades());
    if stopping.run_until_cancelled(http.as_mut()).await.is_none() {
        http.as_mut().graceful_shutdown();
        let _ = http.await;
    }
}
