//! Passing a gRPC call on, undecoded, to whoever can answer it.

use std::{
    convert::Infallible,
    marker::PhantomData,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture};
use http::{HeaderMap, HeaderName, Request, Response};
use http_body_util::{BodyStream, StreamBody};
use hyper::body::{Body as _, Frame};
use resurgo_core::refusal::Refused;
use resurgo_proto::ErrorReason;
use tokio::{sync::watch, time::timeout};
use tonic::{Status, body::Body, server::NamedService, service::Routes, transport::Channel};
use tower::{Service, ServiceExt};

use crate::status::to_status;

/// Counts forwards, so that standbys who each take the other for the leader cannot loop.
const HOPS: HeaderName = HeaderName::from_static("resurgo-hops");
/// From a gateway to a standby, to a leader that has just lost its place, to the new one.
const MOST_HOPS: u32 = 3;

/// Where a call goes.
#[derive(Clone, Debug)]
pub enum Target {
    Remote(Channel),
    /// Services in this process: a coordinator's own, while it leads.
    Local(Routes),
}

impl From<Channel> for Target {
    fn from(channel: Channel) -> Self {
        Self::Remote(channel)
    }
}

/// Stands in for the service `S`, as in `Forward<AdminServiceServer<()>>`. Headers, the caller's
/// token among them, and both streams pass as they are. No call is ever retried.
pub struct Forward<S> {
    choose: Arc<dyn Fn() -> BoxFuture<'static, Option<Target>> + Send + Sync>,
    service: PhantomData<fn() -> S>,
}

impl<S> Forward<S> {
    /// Asks `choose` on each call. `None` is answered with `COORDINATOR_UNAVAILABLE`.
    pub fn new<F, T>(choose: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<T>> + Send + 'static,
        T: Into<Target>,
    {
        let choose = move || choose().map(|target| target.map(Into::into)).boxed();
        Self { choose: Arc::new(choose), service: PhantomData }
    }

    /// Follows `targets`, and holds a call for up to `wait` while there is none.
    pub fn watching<T>(targets: watch::Receiver<Option<T>>, wait: Duration) -> Self
    where
        T: Into<Target> + Clone + Send + Sync + 'static,
    {
        Self::new(move || {
            let mut targets = targets.clone();
            async move {
                let found = timeout(wait, targets.wait_for(Option::is_some)).await.ok()?;
                found.ok()?.clone()
            }
        })
    }
}

impl<S> Clone for Forward<S> {
    fn clone(&self) -> Self {
        Self { choose: self.choose.clone(), service: PhantomData }
    }
}

impl<S: NamedService> NamedService for Forward<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<Request<Body>> for Forward<S> {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let target = (self.choose)();
        Box::pin(async move {
            match target.await {
                Some(Target::Local(routes)) => routes.oneshot(request).await,
                Some(Target::Remote(channel)) => {
                    Ok(relay(channel, request).await.unwrap_or_else(Status::into_http))
                }
                None => Ok(unavailable("no coordinator is available").into_http()),
            }
        })
    }
}

async fn relay(channel: Channel, mut request: Request<Body>) -> Result<Response<Body>, Status> {
    let hops = request.headers().get(HOPS).and_then(|hops| hops.to_str().ok()?.parse().ok());
    let hops: u32 = hops.unwrap_or(0);
    if hops >= MOST_HOPS {
        return Err(unavailable("the coordinators do not agree on a leader yet"));
    }
    request.headers_mut().insert(HOPS, (hops + 1).into());
    let response = channel.oneshot(request).await.map_err(|error| {
        tracing::debug!(?error, "a forwarded call failed");
        unavailable("the coordinator cannot be reached")
    })?;
    Ok(response.map(with_clean_ending))
}

/// Ends a stream that breaks upstream with a status, where the caller would see only a reset.
fn with_clean_ending(body: Body) -> Body {
    // An answer of only headers must stay one, or clients miss the status in it.
    if body.is_end_stream() {
        return body;
    }
    Body::new(StreamBody::new(BodyStream::new(body).map(|frame| {
        frame.or_else(|_| {
            let mut trailers = HeaderMap::new();
            unavailable("the connection to the coordinator broke").add_header(&mut trailers)?;
            Ok::<_, Status>(Frame::trailers(trailers))
        })
    })))
}

fn unavailable(cause: &str) -> Status {
    let message = format!("{cause}; retry in a moment");
    to_status(Refused::new(ErrorReason::CoordinatorUnavailable, message))
}
