//! The gRPC services. A standby passes every call on to the leader.

mod admin;
mod link;
mod paging;
mod peer;
mod restart;
mod sessions;
mod storage;

use std::{sync::Arc, time::Duration};

use resurgo_core::{
    coordinator::{Answer, Coordinator, Operation},
    limits::{FRAME_BYTES, REQUEST_BYTES},
    refusal::Refused,
};
use resurgo_proto::{
    ErrorReason, admin_service_server::AdminServiceServer,
    coordinator_service_server::CoordinatorServiceServer,
};
use resurgo_service::{
    auth::{TokenRole, Tokens},
    forward::{Forward, Target},
    serve::GrpcRoutes,
    status::to_status,
};
use tonic::{Status, service::Routes};

use crate::{
    engine::Handle,
    store::{Connection, Store, StoreError},
};

/// How long a call waits for a restore to end. A gateway would only come straight back, while an
/// operator who asks for the status wants an answer within a second.
const GATEWAY_PATIENCE: Duration = Duration::from_secs(5);
const OPERATOR_PATIENCE: Duration = Duration::from_millis(600);

#[derive(Clone)]
struct Api {
    engine: Handle,
    store: Arc<Store>,
}

pub(crate) fn routes(tokens: Tokens, engine: Handle, store: Arc<Store>) -> GrpcRoutes {
    let api = Api { engine, store };
    let peer = CoordinatorServiceServer::new(api.clone()).max_decoding_message_size(FRAME_BYTES);
    let admin = AdminServiceServer::new(api.clone()).max_decoding_message_size(REQUEST_BYTES);
    let peer: Forward<CoordinatorServiceServer<Api>> =
        api.at_the_leader(Routes::new(peer), GATEWAY_PATIENCE);
    let admin: Forward<AdminServiceServer<Api>> =
        api.at_the_leader(Routes::new(admin), OPERATOR_PATIENCE);
    GrpcRoutes::new(tokens).add(&[TokenRole::Peer], peer).add(&[TokenRole::Admin], admin)
}

impl Api {
    /// Serves `own` unless another coordinator leads.
    fn at_the_leader<S>(&self, own: Routes, patience: Duration) -> Forward<S> {
        let (engine, own) = (self.engine.clone(), own.prepare());
        Forward::new(move || {
            let (leader, own) = (engine.clone().other_leader(patience), own.clone());
            async move { Some(leader.await.map_or(Target::Local(own), Target::Remote)) }
        })
    }

    async fn operate(&self, operation: Operation) -> Result<Answer, Failure> {
        Ok(self.engine.inbox()?.operate(operation).await?)
    }

    async fn view<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Coordinator) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        Ok(self.engine.inbox()?.view(look).await?)
    }

    /// Refuses while the database is not known to be sound and in this version's format.
    async fn reader(&self) -> Result<Connection, Failure> {
        self.engine.inbox()?;
        Ok(self.store.reader().await?)
    }
}

/// Whatever makes a call fail, on its way to becoming a status.
struct Failure(Refused);

impl From<Refused> for Failure {
    fn from(refused: Refused) -> Self {
        Self(refused)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        let reason = match error {
            StoreError::Damaged(_) | StoreError::Unreadable(_) | StoreError::File { .. } => {
                ErrorReason::StorageFailed
            }
            _ => ErrorReason::CoordinatorUnavailable,
        };
        Self(Refused::new(reason, error.to_string()))
    }
}

impl From<Failure> for Status {
    fn from(failure: Failure) -> Self {
        to_status(failure.0)
    }
}

type Reply<T> = Result<tonic::Response<T>, Status>;

/// Runs the body of a call, in which `?` takes both refusals and errors of the store.
async fn respond<T>(body: impl Future<Output = Result<T, Failure>>) -> Reply<T> {
    Ok(body.await?.into())
}
