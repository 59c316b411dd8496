//! TLS and mutual TLS.

use std::fs;

use axum::{Router, routing::get};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use super::*;
use crate::serve::serve_http;

/// A new authority and a certificate for loopback, saved as Notepad would.
fn issue(client_auth: bool) -> (TlsConfig, TempDir) {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "authority");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
    let cert = params.signed_by(&key, &authority).unwrap();

    let dir = tempfile::tempdir().unwrap();
    let [cert, key, ca] =
        [("cert", cert.pem()), ("key", key.serialize_pem()), ("ca", authority.pem())].map(
            |(name, pem)| {
                let path = dir.path().join(name);
                fs::write(&path, format!("\u{feff}{}", pem.replace('\n', "\r\n"))).unwrap();
                Some(path)
            },
        );
    (TlsConfig { cert, key, ca, client_auth }, dir)
}

async fn is_answered(server: &Running, tls: &TlsConfig) -> bool {
    let channel = endpoint(&server.url, tls).unwrap().connect_lazy();
    refusal(channel, "peer").await.message == "nothing for peer"
}

#[tokio::test]
async fn a_client_talks_only_to_a_server_that_its_authority_vouches_for() {
    let ((ours, _dir), (theirs, _other_dir)) = (issue(false), issue(false));
    let server = Running::echo(ours.clone());
    assert!(is_answered(&server, &TlsConfig { ca: ours.ca, ..TlsConfig::default() }).await);
    assert!(!is_answered(&server, &theirs).await);
}

#[tokio::test]
async fn mutual_tls_refuses_a_client_without_a_certificate_of_the_authority() {
    let ((ours, _dir), (theirs, _other_dir)) = (issue(true), issue(true));
    let server = Running::echo(ours.clone());
    assert!(is_answered(&server, &ours).await);
    assert!(
        !is_answered(&server, &TlsConfig { ca: ours.ca.clone(), ..TlsConfig::default() }).await
    );
    assert!(!is_answered(&server, &TlsConfig { ca: ours.ca, ..theirs }).await);
}

#[tokio::test]
async fn under_mutual_tls_only_probes_are_open_to_a_client_without_a_certificate() {
    let _ = crate::tls::provider().install_default();
    let ((tls, _dir), (listener, address)) = (issue(true), listen());
    let [cert, key, ca] = [&tls.cert, &tls.key, &tls.ca].map(|path| {
        fs::read_to_string(path.as_ref().unwrap()).unwrap().replace('\u{feff}', "").into_bytes()
    });
    let routes = Router::new().route("/chat", get(async || "hello"));
    tokio::spawn(serve_http(listener, routes, tls, Readiness::new(""), CancellationToken::new()));

    let anonymous = || {
        let authority = reqwest::Certificate::from_pem(&ca).unwrap();
        reqwest::Client::builder().no_proxy().tls_certs_only([authority])
    };
    let known = anonymous().identity(reqwest::Identity::from_pem(&[cert, key].concat()).unwrap());
    let cases =
        [(known, "/chat", 200), (anonymous(), "/chat", 403), (anonymous(), "/healthz", 200)];
    for (client, path, expected) in cases {
        let request = client.build().unwrap().get(format!("https://{address}{path}"));
        assert_eq!(request.send().await.unwrap().status(), expected, "{path}");
    }
}

#[tokio::test]
async fn a_key_of_another_certificate_stops_the_start_and_is_named() {
    let ((ours, _dir), (theirs, _other_dir)) = (issue(false), issue(false));
    let server = Running::echo(TlsConfig { key: theirs.key.clone(), ..ours });
    let error = server.task.await.unwrap().unwrap_err().to_string();
    assert!(error.contains(theirs.key.unwrap().to_str().unwrap()), "{error}");
}
