//! Just enough keep-alive HTTP/1.1 for the load and the stand-ins. They share the cores with what
//! is measured, so whatever they spend is missing from its figures.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

const READ_BUFFER_BYTES: usize = 16 * 1024;

pub(crate) struct Connection {
    stream: BufReader<TcpStream>,
    line: String,
    /// Of the request or response that was read last.
    pub(crate) start_line: String,
    pub(crate) body: Vec<u8>,
}

impl Connection {
    pub(crate) fn new(stream: TcpStream) -> Result<Self> {
        stream.set_nodelay(true)?;
        let stream = BufReader::with_capacity(READ_BUFFER_BYTES, stream);
        Ok(Self { stream, line: String::new(), start_line: String::new(), body: Vec::new() })
    }

    pub(crate) async fn to(address: SocketAddr) -> Result<Self> {
        Self::new(TcpStream::connect(address).await?)
    }

    /// Posts JSON, and returns the body of a successful answer. Each of `headers` ends in CRLF.
    pub(crate) async fn post(&mut self, path: &str, headers: &str, json: &str) -> Result<&[u8]> {
        let length = json.len();
        let request = format!(
            "POST {path} HTTP/1.1\r\nhost: localhost\r\n{headers}\
             content-type: application/json\r\ncontent-length: {length}\r\n\r\n{json}"
        );
        self.write(&request).await?;
        self.read().await?;
        let Self { start_line, body, .. } = self;
        let succeeded = start_line.starts_with("HTTP/1.1 2");
        ensure!(succeeded, "{start_line}: {:.200}", String::from_utf8_lossy(body));
        Ok(body)
    }

    pub(crate) async fn write(&mut self, message: &str) -> Result<()> {
        Ok(self.stream.write_all(message.as_bytes()).await?)
    }

    pub(crate) async fn read(&mut self) -> Result<()> {
        self.start_line = self.read_line().await?.to_owned();
        let (mut length, mut chunked) = (0, false);
        while let Some((name, value)) = self.read_line().await?.split_once(':') {
            if name.eq_ignore_ascii_case("content-length") {
                length = value.trim().parse()?;
            }
            chunked |= name.eq_ignore_ascii_case("transfer-encoding");
        }
        self.body.clear();
        if chunked { self.read_chunks().await } else { self.read_bytes(length).await }
    }

    async fn read_line(&mut self) -> Result<&str> {
        self.line.clear();
        ensure!(self.stream.read_line(&mut self.line).await? > 0, "the connection was closed");
        Ok(self.line.trim_end())
    }

    async fn read_bytes(&mut self, length: usize) -> Result<()> {
        let start = self.body.len();
        self.body.resize(start + length, 0);
        self.stream.read_exact(&mut self.body[start..]).await?;
        Ok(())
    }

    async fn read_chunks(&mut self) -> Result<()> {
        loop {
            let length = usize::from_str_radix(self.read_line().await?, 16)?;
            self.read_bytes(length).await?;
            self.read_line().await?;
            if length == 0 {
                return Ok(());
            }
        }
    }
}
