//! Gives libpq's `sslmode` and certificate files their meaning in rustls.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, WebPkiServerVerifier};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::CertifiedKey;
use rustls::version::{TLS12, TLS13};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;

use super::{Login, passfile};

/// Whether and how to encrypt a TCP connection. `None` is not at all. Reads files, so it may block.
pub(super) fn configure(login: &Login) -> Result<Option<(SslMode, ClientConfig)>> {
    let system = login.get("sslrootcert") == Some("system");
    let mode = login.get("sslmode").unwrap_or(if system { "verify-full" } else { "prefer" });
    ensure!(!system || mode == "verify-full", "sslrootcert=system needs sslmode=verify-full");
    let optional = matches!(mode, "disable" | "allow" | "prefer");
    ensure!(
        !optional || login.get("sslnegotiation") != Some("direct"),
        "sslnegotiation=direct needs sslmode=require or stricter"
    );
    let must_identify = login.get("sslcertmode") == Some("require");
    if mode == "disable" {
        ensure!(!must_identify, "sslcertmode=require needs TLS, which sslmode=disable forbids");
        return Ok(None);
    }
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but is small and easy to cross-compile"
    )]
    let provider = Arc::new(crypto::ring::default_provider());
    let chain = chain_verifier(login, &provider)?;
    ensure!(
        chain.is_some() || !mode.starts_with("verify"),
        "sslmode={mode} needs a root certificate: set sslrootcert to a file, or to system"
    );
    let identity = identity(login, &provider)?;
    ensure!(identity.is_some() || !must_identify, "sslcertmode=require needs an sslcert");
    let policy = Arc::new(Policy {
        chain,
        name: mode == "verify-full",
        algorithms: provider.signature_verification_algorithms,
        identity,
        awaits_request: must_identify.into(),
    });
    let is = |keyword, version: &str| login.get(keyword).is_some_and(|it| it.eq_ignore_ascii_case(version));
    let mut versions = Vec::from_iter((!is("ssl_max_protocol_version", "TLSv1.2")).then_some(&TLS13));
    versions.extend((!is("ssl_min_protocol_version", "TLSv1.3")).then_some(&TLS12));
    ensure!(!versions.is_empty(), "ssl_min_protocol_version is above ssl_max_protocol_version");
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions)?
        .dangerous()
        .with_custom_certificate_verifier(policy.clone())
        .with_client_cert_resolver(policy);
    config.enable_sni = login.get("sslsni").is_none_or(|value| value.starts_with('1'));
    Ok(Some((if optional && !must_identify { SslMode::Prefer } else { SslMode::Require }, config)))
}

/// `None` without a root certificate.
fn chain_verifier(
    login: &Login,
    provider: &Arc<CryptoProvider>,
) -> Result<Option<Arc<WebPkiServerVerifier>>> {
    let system = login.get("sslrootcert") == Some("system");
    let authorities = match system {
        true => Some(rustls_native_certs::load_native_certs().certs),
        false => certificates(login, "sslrootcert", ".postgresql/root.crt")?,
    };
    let named_lists = login.get("sslcrl").or(login.get("sslcrldir")).is_some();
    let Some(authorities) = authorities else {
        ensure!(!named_lists, "a revocation list needs a root certificate: set sslrootcert");
        return Ok(None);
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities);
    ensure!(!roots.is_empty(), "sslrootcert holds no certificate that can be used");
    let lists = if system && !named_lists { Vec::new() } else { revocation_lists(login)? };
    let builder = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
    let verifier = builder.with_crls(lists).enforce_revocation_expiration().build();
    Ok(Some(verifier.context("a revocation list cannot be used; it must be of version 2")?))
}

/// Those of `sslcrl` and `sslcrldir`, or else the default.
fn revocation_lists(login: &Login) -> Result<Vec<CertificateRevocationListDer<'static>>> {
    let (mut files, folder) = (Vec::new(), login.get("sslcrldir"));
    if let Some(folder) = folder {
        for entry in std::fs::read_dir(folder).context("cannot use sslcrldir")? {
            let path = entry?.path();
            if matches!(path.extension().map(OsStrExt::as_bytes), Some([b'r', b'0'..=b'9', ..])) {
                files.extend(passfile::read(&path, |_| Ok(())).context("cannot use a file in sslcrldir")?);
            }
        }
        ensure!(!files.is_empty(), "sslcrldir holds no revocation list; run `openssl rehash` on it");
    }
    if folder.is_none() || login.get("sslcrl").is_some() {
        files.extend(login.files("sslcrl", ".postgresql/root.crl").collect::<Result<Vec<_>>>()?);
    }
    let lists = files.iter().map(|file| pem(file).context("a revocation list is not in PEM"));
    Ok(lists.collect::<Result<Vec<_>>>()?.concat())
}

/// Our own certificate and its key.
fn identity(login: &Login, provider: &CryptoProvider) -> Result<Option<Arc<CertifiedKey>>> {
    if login.get("sslcertmode") == Some("disable") {
        return Ok(None);
    }
    let Some(chain) = certificates(login, "sslcert", ".postgresql/postgresql.crt")? else { return Ok(None) };
    let key =
        login.files("sslkey", ".postgresql/postgresql.key").next().context("sslcert needs an sslkey")??;
    let key = PrivateKeyDer::from_pem_slice(&key).ok().context("sslkey is not an unencrypted key in PEM")?;
    Ok(Some(CertifiedKey::from_der(chain, key, provider)?.into()))
}

fn certificates(login: &Login, keyword: &str, default: &str) -> Result<Option<Vec<CertificateDer<'static>>>> {
    let Some(file) = login.files(keyword, default).next().transpose()? else { return Ok(None) };
    pem(&file).with_context(|| format!("{keyword} holds no certificate in PEM")).map(Some)
}

/// `None` if there is no such object, or one is damaged.
fn pem<T: PemObject>(file: &[u8]) -> Option<Vec<T>> {
    let objects = T::pem_slice_iter(file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file));
    objects.collect::<Result<Vec<_>, _>>().ok().filter(|objects| !objects.is_empty())
}

/// Checks what libpq checks, in one handshake: the chain whenever there is a root certificate, the name under
/// `verify-full`, and under `sslcertmode=require` that our certificate is sent.
#[derive(Debug)]
struct Policy {
    chain: Option<Arc<WebPkiServerVerifier>>,
    name: bool,
    algorithms: WebPkiSupportedAlgorithms,
    identity: Option<Arc<CertifiedKey>>,
    /// In TLS 1.2 and 1.3, rustls answers a request for our certificate before it verifies the server's.
    awaits_request: AtomicBool,
}

impl ResolvesClientCert for Policy {
    fn resolve(&self, _issuers: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let usable = self.identity.clone().filter(|identity| identity.key.choose_scheme(schemes).is_some());
        usable.inspect(|_| self.awaits_request.store(false, Ordering::Relaxed))
    }

    fn has_certs(&self) -> bool {
        self.identity.is_some()
    }
}

impl ServerCertVerifier for Policy {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.awaits_request.load(Ordering::Relaxed) {
            return Err(Error::General(
                "sslcertmode=require, but the server did not ask for our certificate".into(),
            ));
        }
        let Some(chain) = &self.chain else { return Ok(ServerCertVerified::assertion()) };
        match chain.verify_server_cert(certificate, intermediates, host, ocsp, now) {
            // The name is checked last, so all else was right.
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.name => Ok(ServerCertVerified::assertion()),
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
