//! Restarts: ordering one and seeing it begin, and importing one that OpenClaw left.

use std::time::Duration;

use resurgo_core::{
    coordinator::{Answer, Operation},
    ids::SentinelId,
    openclaw::parse_sentinel,
    refusal::Refused,
    state::Phase,
};
use resurgo_proto::{
    ErrorReason, ImportSentinelResponse, RestartGatewayRequest, RestartGatewayResponse,
};
use tokio::time::{sleep, timeout};

use super::{Api, Failure};
use crate::store::tables::sentinels;

/// For a gateway to check its config, and to run the operator's update command as well.
const PATIENCE: Duration = Duration::from_secs(30);
const UPDATE_PATIENCE: Duration = Duration::from_mins(10);
const POLL: Duration = Duration::from_millis(20);

impl Api {
    pub(super) async fn restart(
        &self,
        request: RestartGatewayRequest,
    ) -> Result<RestartGatewayResponse, Failure> {
        let RestartGatewayRequest { gateway, force, update } = request;
        let order = Operation::RestartGateway { gateway, force, update };
        let Answer::Restart(id) = self.operate(order).await? else {
            unreachable!("a restart is answered with its sentinel")
        };
        // From here on no error is retryable, since a retry would order a second restart.
        let outcome = timeout(if update { UPDATE_PATIENCE } else { PATIENCE }, self.outcome(id));
        let late = "the restart is ordered, but the gateway has not begun it yet; \
                    check `resurgo status` and the gateway's log";
        match outcome.await.unwrap_or_else(|_| Err(late.to_owned())) {
            Ok(gateway) => Ok(RestartGatewayResponse { gateway }),
            Err(reason) => Err(Refused::new(ErrorReason::RestartRefused, reason).into()),
        }
    }

    /// The gateway that is restarting, or why it is not. A storage fault meanwhile only delays it.
    async fn outcome(&self, id: SentinelId) -> Result<String, String> {
        loop {
            if let Ok(Some(sentinel)) = self.view(move |core| core.sentinel(id).cloned()).await {
                match sentinel.phase {
                    Phase::Requested | Phase::Applying => {}
                    Phase::Applied | Phase::Done => return Ok(sentinel.target),
                    Phase::Failed => return Err(sentinel.outcome),
                }
            }
            sleep(POLL).await;
        }
    }

    pub(super) async fn import(&self, content: &[u8]) -> Result<ImportSentinelResponse, Failure> {
        let sentinel = parse_sentinel(content)?;
        let id = sentinel.id;
        let answer = self.operate(Operation::ImportSentinel(Box::new(sentinel))).await?;
        // The caller removes the file next, so the row had better be there.
        if !sentinels::exists(&mut self.reader().await?, id).await? {
            let message = "the imported restart cannot be read back; keep the file, and try again";
            return Err(Refused::new(ErrorReason::StorageFailed, message).into());
        }
        Ok(ImportSentinelResponse { imported: answer == Answer::Done })
    }
}
