//! What is outside the measured system: an instant model, and the receiver of webhook replies.

mod model;
mod receiver;

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard},
    thread,
};

use anyhow::Result;
use resurgo_test_support::cluster::free_address;
use tokio::{
    net::{TcpSocket, TcpStream},
    runtime,
};

pub(crate) use self::{
    model::{Model, Script},
    receiver::Receiver,
};
use crate::http::Connection;

/// With a short backlog, thousands of calls at once would wait for retransmitted SYNs.
const BACKLOG: u32 = 16 * 1024;

pub(crate) struct StandIn {
    pub(crate) address: SocketAddr,
    pub(crate) model: Model,
    pub(crate) receiver: Receiver,
}

impl StandIn {
    /// Serves on a thread of its own, until the process ends.
    pub(crate) fn start() -> Result<Arc<Self>> {
        let address = free_address();
        let stand_in =
            Arc::new(Self { address, model: Model::new(), receiver: Receiver::default() });
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let (_entered, socket) = (runtime.enter(), TcpSocket::new_v4()?);
            socket.bind(address)?;
            socket.listen(BACKLOG)?
        };
        let serving = stand_in.clone();
        thread::spawn(move || {
            runtime.block_on(async {
                while let Ok((stream, _)) = listener.accept().await {
                    tokio::spawn(serving.clone().serve(stream));
                }
            })
        });
        Ok(stand_in)
    }

    pub(crate) fn model_url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    pub(crate) fn model_config(&self) -> String {
        format!("[model]\nname = 'mock'\nbase_url = '{}'\n", self.model_url())
    }

    /// Ends, with an error that nobody needs, when the other side closes the connection.
    async fn serve(self: Arc<Self>, stream: TcpStream) -> Result<()> {
        let mut connection = Connection::new(stream)?;
        loop {
            connection.read().await?;
            let response = if connection.start_line.contains(Receiver::PATH) {
                self.receiver.take(&connection.body)?
            } else {
                self.model.complete(&connection.body).await?
            };
            connection.write(&response).await?;
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder of the lock panics")
}
