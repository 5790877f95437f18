use std::sync::Arc;

use seqline_client::{Backend, Client, Outcome, State, Window};
use seqline_testkit::API_KEY;
use tokio::net::TcpStream;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto::aws_lc_rs, pki_types::PrivateKeyDer},
};

use crate::{data, listen, room, serve};

fn certificate() -> rcgen::CertifiedKey<rcgen::KeyPair> {
    rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap()
}

/// Puts TLS in front of a server, and returns its URL and its certificate.
async fn serve_tls() -> (String, String) {
    let ((inner, _store), (socket, url), issued) = (serve().await, listen().await, certificate());
    let key = PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap();
    let config = config.with_no_client_auth().with_single_cert(vec![issued.cert.der().clone()], key);
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
    tokio::spawn(async move {
        loop {
            if let Ok(mut outside) = acceptor.accept(socket.accept().await.unwrap().0).await {
                let mut inside = TcpStream::connect(inner.trim_start_matches("http://")).await.unwrap();
                tokio::spawn(async move { tokio::io::copy_bidirectional(&mut outside, &mut inside).await });
            }
        }
    });
    (url.replace("http", "https"), issued.cert.pem())
}

#[tokio::test]
async fn both_clients_speak_tls() {
    let (url, pem) = serve_tls().await;
    let client = Client::builder(&url).token(API_KEY).root_certificates(pem.clone()).connect().unwrap();
    assert!(matches!(client.send(&room(), data(1)).await.unwrap().await, Outcome::Sent(_)));
    let backend = Backend::new(&url, API_KEY).unwrap().root_certificates(pem.as_bytes()).unwrap();
    assert_eq!(backend.history(&room(), Window::Newest, 9).await.unwrap().messages.len(), 1);
}

#[tokio::test]
async fn a_certificate_that_is_not_trusted_is_named_in_the_state() {
    let client = Client::builder(&serve_tls().await.0).root_certificates(certificate().cert.pem()).connect().unwrap();
    let state = client.state().wait_for(|state| *state != State::Connecting).await.unwrap().clone();
    assert!(
        matches!(&state, State::Reconnecting { error, .. } if error.to_string().contains("certificate")),
        "{state:?}"
    );
}
