//! TLS and mutual TLS on each hop: client, gateway, standby, leader and database.

use std::{fs, path::Path};

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use reqwest::{Certificate, Identity, StatusCode};
use resurgo_test_support::{
    cluster::{Cluster, Node},
    postgres::Postgres,
    wait::eventually,
};

/// Writes `ca.pem`, and a `cert.pem` and `key.pem` from that authority for `hosts`.
fn issue(folder: &Path, hosts: &[String]) -> Result<()> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, folder.display().to_string());
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
    let key = KeyPair::generate()?;
    let cert = CertificateParams::new(hosts)?.signed_by(&key, &authority)?;
    fs::create_dir_all(folder)?;
    fs::write(folder.join("ca.pem"), authority.pem())?;
    fs::write(folder.join("cert.pem"), cert.pem())?;
    Ok(fs::write(folder.join("key.pem"), key.serialize_pem())?)
}

/// Gives `nodes` certificates from `ours/`. Those in `theirs/` are from another authority.
fn secure(cluster: &Cluster, nodes: &[&Node], client_auth: bool) -> Result<()> {
    let hosts = Vec::from_iter(nodes.iter().map(|node| node.grpc.ip().to_string()));
    issue(&cluster.home().join("ours"), &hosts)?;
    issue(&cluster.home().join("theirs"), &hosts)?;
    let url = format!("https://{}", cluster.coordinator.grpc);
    cluster.set_env("RESURGO_GATEWAY__COORDINATOR_URL", url);
    cluster.configure(format!(
        "[tls]\ncert = 'ours/cert.pem'\nkey = 'ours/key.pem'\nca = 'ours/ca.pem'\n\
         client_auth = {client_auth}"
    ))
}

/// An HTTPS request, with the client certificate in the folder `identity` if there is one.
async fn get(
    cluster: &Cluster,
    node: &Node,
    path: &str,
    identity: Option<&str>,
) -> Result<(StatusCode, String)> {
    drop(resurgo_service::tls::provider().install_default());
    let read = |folder: &str, file| fs::read(cluster.home().join(folder).join(file));
    let authority = Certificate::from_pem(&read("ours", "ca.pem")?)?;
    let mut client = reqwest::Client::builder().no_proxy().tls_certs_only([authority]);
    if let Some(folder) = identity {
        let pem = [read(folder, "cert.pem")?, read(folder, "key.pem")?].concat();
        client = client.identity(Identity::from_pem(&pem)?);
    }
    let response = client.build()?.get(format!("https://{}{path}", node.http)).send().await?;
    Ok((response.status(), response.text().await?))
}

/// Waits until `/readyz` has this status, and `words` in its body.
async fn reports(cluster: &Cluster, node: &Node, status: StatusCode, words: &str) -> Result<()> {
    let probe = async || {
        let answer = get(cluster, node, "/readyz", None).await?;
        anyhow::ensure!(answer.0 == status && answer.1.contains(words), "{answer:?}");
        Ok(())
    };
    eventually(&format!("{} to report {words:?}", node.name), probe).await
}

async fn start(cluster: &Cluster, node: &Node) -> Result<()> {
    node.spawn(&[])?;
    reports(cluster, node, StatusCode::OK, "").await
}

#[tokio::test]
async fn with_tls_every_listener_needs_it_and_the_commands_check_the_certificate() -> Result<()> {
    let cluster = Cluster::new("")?;
    let nodes = [&cluster.coordinator, &cluster.gateway];
    secure(&cluster, &nodes, false)?;
    for node in nodes {
        start(&cluster, node).await?;
        assert!(node.readiness().await.is_err() && node.client().explain("s").await.is_err());
    }
    assert!(cluster.cli(&["send", "hello"]).await?.contains("offline model"));

    cluster.set_env("RESURGO_TLS__CA", "theirs/ca.pem");
    for command in [&["send", "hello"][..], &["sessions"]] {
        let refused = cluster.try_cli(command).await?;
        let names_it = refused.stderr.contains("certificate") && refused.stderr.contains("[tls]");
        assert!(refused.code == Some(1) && names_it, "{refused:?}");
    }
    Ok(())
}

#[tokio::test]
async fn with_mutual_tls_a_token_alone_opens_nothing() -> Result<()> {
    let cluster = Cluster::new("")?;
    let Cluster { gateway, coordinator, .. } = &cluster;
    secure(&cluster, &[coordinator, gateway], true)?;
    start(&cluster, coordinator).await?;
    start(&cluster, gateway).await?;
    let through_gateway = ["sessions", "--url", &format!("https://{}", gateway.grpc)];
    cluster.cli(&["send", "hello"]).await?;
    assert!(cluster.cli(&through_gateway).await?.contains("main"));

    assert_eq!(get(&cluster, gateway, "/", None).await?.0, StatusCode::FORBIDDEN);
    assert_ne!(get(&cluster, gateway, "/", Some("ours")).await?.0, StatusCode::FORBIDDEN);
    assert!(get(&cluster, gateway, "/", Some("theirs")).await.is_err());
    cluster.set_env("RESURGO_TLS__CLIENT_AUTH", false);
    for command in [&["sessions"][..], &through_gateway] {
        let refused = cluster.try_cli(command).await?;
        assert!(refused.code == Some(1) && refused.stderr.contains("[tls]"), "{refused:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_gateway_says_which_side_has_the_wrong_certificate_until_it_is_replaced() -> Result<()> {
    let cluster = Cluster::new("")?;
    let Cluster { gateway, coordinator, .. } = &cluster;
    secure(&cluster, &[coordinator, gateway], true)?;
    gateway.spawn(&[])?;
    let their_certificate =
        [("RESURGO_TLS__CERT", "theirs/cert.pem"), ("RESURGO_TLS__KEY", "theirs/key.pem")];
    for (mistake, reason) in [
        (&their_certificate[..], "invalid peer certificate"),
        (&[("RESURGO_TLS__CA", "theirs/ca.pem")], "this gateway's certificate"),
    ] {
        coordinator.spawn(mistake)?;
        reports(&cluster, gateway, StatusCode::SERVICE_UNAVAILABLE, reason).await?;
        coordinator.kill().await?;
    }
    start(&cluster, coordinator).await?;
    reports(&cluster, gateway, StatusCode::OK, "").await
}

#[tokio::test]
async fn a_certificate_that_cannot_be_used_stops_the_start_and_is_named() -> Result<()> {
    let cluster = Cluster::new("")?;
    secure(&cluster, &[&cluster.coordinator, &cluster.gateway], true)?;
    for (key, cause) in [("theirs/key.pem", "KeyMismatch"), ("missing.pem", "missing.pem")] {
        cluster.set_env("RESURGO_TLS__KEY", key);
        for service in ["coordinator", "gateway"] {
            let refused = cluster.try_cli(&[service]).await?;
            assert!(refused.code == Some(1) && refused.stderr.contains(cause), "{refused:?}");
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn mutual_tls_reaches_through_a_standby_to_the_leader_and_its_database() -> Result<()> {
    let (postgres, cluster) = (Postgres::start()?, Cluster::new("")?);
    let url = postgres.database()?;
    let (leader, files) = (cluster.another_coordinator("leader"), cluster.scratch().join("pg"));
    secure(&cluster, &[&leader, &cluster.coordinator, &cluster.gateway], true)?;
    issue(&files, &[postgres.address.ip().to_string()])?;
    require_client_certificates(&postgres, &url, &files)?;

    let [ca, cert, key] = ["ca", "cert", "key"].map(|it| format!("{}/{it}.pem", files.display()));
    let anonymous = format!("{url}?sslmode=verify-full&sslrootcert={ca}");
    leader.spawn(&[("RESURGO_COORDINATOR__DATABASE_URL", &anonymous)])?;
    reports(&cluster, &leader, StatusCode::SERVICE_UNAVAILABLE, "client certificate").await?;
    leader.kill().await?;

    let identified = format!("{anonymous}&sslcert={cert}&sslkey={key}");
    cluster.set_env("RESURGO_COORDINATOR__DATABASE_URL", identified);
    for node in [&leader, &cluster.coordinator, &cluster.gateway] {
        start(&cluster, node).await?;
    }
    cluster.coordinator.wait_for_log("standing by").await?;
    cluster.cli(&["send", "hello"]).await?;
    assert!(cluster.cli(&["explain", "main"]).await?.contains("completed"));
    Ok(())
}

/// The server writes the files itself, so that they are its user's.
fn require_client_certificates(postgres: &Postgres, url: &str, files: &Path) -> Result<()> {
    let install = |name: &str, text: &str| {
        let lines = format!("SELECT unnest(string_to_array('{text}', E'\\n'))");
        postgres.sql(url, &format!("COPY ({lines}) TO PROGRAM 'umask 077; cat > {name}'"))
    };
    for (setting, file) in [("ca", "ca.pem"), ("cert", "cert.pem"), ("key", "key.pem")] {
        install(file, &fs::read_to_string(files.join(file))?)?;
        postgres.sql(url, &format!("ALTER SYSTEM SET ssl_{setting}_file = '{file}'"))?;
    }
    postgres.sql(url, "ALTER SYSTEM SET ssl = on")?;
    install("pg_hba.conf", "hostssl all all 127.0.0.0/8 trust clientcert=verify-ca")?;
    postgres.crash()?;
    postgres.resume()
}
