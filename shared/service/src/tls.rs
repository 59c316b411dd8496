//! TLS for both ends of a connection, from the files that `[tls]` names.

use std::{
    error::Error,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio_rustls::TlsAcceptor;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::config::TlsConfig;

type Cause = Box<dyn Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error("cannot use {} for TLS: {cause}", path.display())]
pub struct TlsError {
    path: PathBuf,
    cause: Cause,
}

/// What becomes of a caller without a certificate, under mutual TLS.
#[derive(Clone, Copy)]
pub(crate) enum Anonymous {
    Refused,
    Connected,
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but needs only a C compiler")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Whether a server could start with these files.
pub fn check(config: &TlsConfig) -> Result<(), TlsError> {
    acceptor(config, Anonymous::Refused).map(drop)
}

/// `None` if the config has no certificate.
pub(crate) fn acceptor(
    config: &TlsConfig,
    anonymous: Anonymous,
) -> Result<Option<TlsAcceptor>, TlsError> {
    let (Some(cert), Some(key)) = (&config.cert, &config.key) else { return Ok(None) };
    let verifier = match config.ca.as_deref().filter(|_| config.client_auth) {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(ca) => read(ca, |pem| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(&pem)?);
            let verifier =
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider().into());
            Ok(match anonymous {
                Anonymous::Refused => verifier.build()?,
                Anonymous::Connected => verifier.allow_unauthenticated().build()?,
            })
        })?,
    };
    let chain = read(cert, |pem| certificates(&pem))?;
    let mut server = read(key, |pem| {
        let builder = ServerConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier);
        Ok(builder.with_single_cert(chain, PrivateKeyDer::from_pem_slice(&pem)?)?)
    })?;
    server.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Some(Arc::new(server).into()))
}

pub(crate) fn connector(config: &TlsConfig) -> Result<ClientTlsConfig, TlsError> {
    let client = match &config.ca {
        Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(ca, Ok)?)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    Ok(match (&config.cert, &config.key) {
        (Some(cert), Some(key)) if config.client_auth => {
            client.identity(Identity::from_pem(read(cert, Ok)?, read(key, Ok)?))
        }
        _ => client,
    })
}

fn read<T>(path: &Path, parse: impl FnOnce(Vec<u8>) -> Result<T, Cause>) -> Result<T, TlsError> {
    let pem = fs::read_to_string(path).map(|pem| pem.trim_start_matches('\u{feff}').into());
    let parsed = pem.map_err(Cause::from).and_then(parse);
    parsed.map_err(|cause| TlsError { path: path.to_owned(), cause })
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Cause> {
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?;
    if certificates.is_empty() {
        Err("it holds no PEM certificate".into())
    } else {
        Ok(certificates)
    }
}
