//! Accepts sockets and speaks HTTP on them. `axum::serve` would set neither a header timeout nor socket options.

mod http2;
mod stall;

use std::{io, pin::pin, sync::Arc, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use self::stall::unless_stalled;
use crate::{
    Config,
    node::Node,
    tls::{self, CertificateFiles},
    transport::webtransport::Endpoint,
};

/// The most that a request's head may take, with room for a large token.
const HEAD_BYTES: usize = 64 << 10;
const HTTP2: &[u8] = b"h2";

/// All that a server listens on. A bare `TcpListener` converts to plain HTTP.
pub struct Listeners {
    pub(crate) socket: TcpListener,
    pub(crate) tls: Option<Arc<CertificateFiles>>,
    pub(crate) webtransport: Option<Endpoint>,
}

impl Listeners {
    /// Adds to `socket` the TLS and the WebTransport port that the settings ask for.
    pub fn open(socket: TcpListener, config: &Config) -> io::Result<Self> {
        let tls = CertificateFiles::open("tls", &config.tls)?;
        let webtransport = Endpoint::open(config, tls.as_ref(), socket.local_addr()?.port())?;
        Ok(Self { socket, tls, webtransport })
    }
}

impl From<TcpListener> for Listeners {
    fn from(socket: TcpListener) -> Self {
        Self { socket, tls: None, webtransport: None }
    }
}

/// What it takes to serve a socket.
#[derive(Clone)]
pub(crate) struct Site {
    pub(crate) node: Arc<Node>,
    pub(crate) router: Router,
    pub(crate) stopping: CancellationToken,
}

impl Site {
    /// Serves sockets for as long as it is polled.
    pub(crate) async fn accept(&self, socket: TcpListener, certificate: Option<Arc<CertificateFiles>>) {
        let tls = certificate.map(|files| TlsAcceptor::from(Arc::new(tls::config(files, &[HTTP2, b"http/1.1"]))));
        loop {
            match socket.accept().await {
                Ok((stream, _)) => {
                    tune(&stream, self.patience());
                    match &tls {
                        Some(tls) => self.node.sockets.spawn(self.clone().secure(stream, tls.clone())),
                        None => self.node.sockets.spawn(self.clone().http1(stream)),
                    };
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    // Out of file descriptors, most likely. Trying again at once would only spin.
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(250)).await;
                }
            }
        }
    }

    /// Longer than any pause of a request that is in good health.
    fn patience(&self) -> Duration {
        self.node.config.silence() + self.node.config.limits.header_timeout
    }

    async fn secure(self, stream: TcpStream, tls: TlsAcceptor) {
        let handshake = timeout(self.node.config.limits.header_timeout, tls.accept(stream));
        match self.stopping.run_until_cancelled(handshake).await {
            Some(Ok(Ok(stream))) if stream.get_ref().1.alpn_protocol() == Some(HTTP2) => {
                http2::serve(self, stream).await;
            }
            Some(Ok(Ok(stream))) => self.http1(stream).await,
            Some(Ok(Err(error))) => tracing::debug!("a TLS handshake failed: {error}"),
            Some(Err(_)) | None => {}
        }
    }

    async fn http1(self, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let (patience, header_timeout) = (self.patience(), self.node.config.limits.header_timeout);
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(header_timeout).max_buf_size(HEAD_BYTES);
        let service = TowerToHyperService::new(self.router);
        let mut http = pin!(builder.serve_connection(TokioIo::new(stream), service).with_upgrades());
        if self.stopping.run_until_cancelled(unless_stalled(patience, http.as_mut())).await.is_none() {
            http.as_mut().graceful_shutdown();
            let _ = http.await;
        }
    }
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
