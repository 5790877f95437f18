//! Accepts sockets and speaks HTTP on them. `axum::serve` would set neither a header timeout nor socket options.

use std::{future::poll_fn, io, pin::pin, sync::Arc, task::Poll, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{Instant, sleep},
};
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
                let (config, timeout) = (&node.config, node.config.limits.header_timeout);
                let patience = config.silence() + timeout;
                tune(&stream, patience);
                node.sockets.spawn(unless_stalled(patience, serve(stream, router.clone(), timeout, stopping.clone())));
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                // Out of file descriptors, most likely. Trying again at once would only spin.
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(250)).await;
            }
        }
    }
    node.registry.stop();
    stopping.cancel();
}

/// A socket that refuses an option is still served.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn tune(stream: &TcpStream, patience: Duration) {
    let _ = stream.set_nodelay(true);
    #[cfg(target_os = "linux")]
    {
        let socket = socket2::SockRef::from(stream);
        // Without this the kernel buffers megabytes for a stalled reader, and hides that a slow one is draining.
        let _ = socket.set_tcp_notsent_lowat(64 << 10);
        // A stream's client never answers, so only unacknowledged pings show that it has vanished.
        let _ = socket.set_tcp_user_timeout(Some(patience));
    }
}

/// Gives up on work that nothing has woken for `patience`. Hyper would wait for ever to write to a reader that stalls.
async fn unless_stalled(patience: Duration, work: impl Future<Output = ()>) {
    let (mut work, mut timer, mut woken) = (pin!(work), pin!(sleep(patience)), Instant::now());
    poll_fn(|cx| {
        if !timer.is_elapsed() {
            woken = Instant::now();
        }
        while timer.as_mut().poll(cx).is_ready() {
            if woken + patience <= timer.deadline() {
                return Poll::Ready(());
            }
            timer.as_mut().reset(woken + patience);
        }
        work.as_mut().poll(cx)
    })
    .await;
}

async fn serve(stream: TcpStream, router: Router, header_timeout: Duration, stopping: CancellationToken) {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(header_timeout).max_buf_size(HEAD_BYTES);
    let mut http =
        pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).with_upgrades());
    if stopping.run_until_cancelled(http.as_mut()).await.is_none() {
        http.as_mut().graceful_shutdown();
        let _ = http.await;
    }
}
