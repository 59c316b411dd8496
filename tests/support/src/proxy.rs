//! A TCP proxy that can stall either direction and cut its connections.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    task::{JoinHandle, JoinSet},
};

#[derive(Clone, Copy, Debug)]
pub enum Direction {
    ToServer,
    ToClient,
}

#[derive(Clone, Copy, Default)]
struct Faults {
    stalled: [bool; 2],
    cuts: u64,
}

pub struct Proxy {
    pub address: SocketAddr,
    faults: watch::Sender<Faults>,
    server: JoinHandle<()>,
}

impl Proxy {
    pub async fn to(target: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let (faults, seen) = watch::channel(Faults::default());
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, target, seen.clone()));
            }
        });
        Ok(Self { address, faults, server })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Holds back the bytes that go one way, and keeps the connections open.
    pub fn stall(&self, direction: Direction) {
        self.faults.send_modify(|faults| faults.stalled[direction as usize] = true);
    }

    /// Lets what was held back go on.
    pub fn resume(&self) {
        self.faults.send_modify(|faults| faults.stalled = [false; 2]);
    }

    /// Closes every connection, which loses what was held back. New ones work.
    pub fn cut(&self) {
        self.faults
            .send_modify(|faults| *faults = Faults { stalled: [false; 2], cuts: faults.cuts + 1 });
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn relay(
    mut client: TcpStream,
    target: SocketAddr,
    mut faults: watch::Receiver<Faults>,
) -> io::Result<()> {
    let cuts = faults.borrow().cuts;
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let up = pump(from_client, to_server, Direction::ToServer, faults.clone());
    let down = pump(from_server, to_client, Direction::ToClient, faults.clone());
    tokio::select! {
        // A cut also ends a stall, and must win over the bytes that this frees.
        biased;
        _ = faults.wait_for(|faults| faults.cuts != cuts) => Ok(()),
        ended = up => ended,
        ended = down => ended,
    }
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    direction: Direction,
    mut faults: watch::Receiver<Faults>,
) -> io::Result<()> {
    let mut buffer = vec![0; 16 * 1024];
    loop {
        let length = from.read(&mut buffer).await?;
        let open = faults.wait_for(|faults| !faults.stalled[direction as usize]).await.is_ok();
        if length == 0 || !open {
            return Ok(());
        }
        to.write_all(&buffer[..length]).await?;
    }
}
