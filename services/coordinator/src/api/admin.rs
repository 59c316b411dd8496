//! `AdminService`. Changes go through the writer; history is read beside it.

use std::time::Duration;

use resurgo_core::{
    coordinator::{Answer, Operation},
    refusal::Refused,
};
use resurgo_proto::{admin_service_server::AdminService, *};
use resurgo_service::clock;
use tonic::Request;

use super::{Api, Reply, paging, respond, storage::BackupStream};
use crate::store::tables::{deliveries, tasks, usage};

const USAGE_DAYS: u32 = 30;

impl Api {
    /// Carries out an operation whose answer holds nothing.
    async fn perform<T: Default>(&self, operation: Result<Operation, Refused>) -> Reply<T> {
        respond(async { self.operate(operation?).await.map(|_| T::default()) }).await
    }
}

#[tonic::async_trait]
impl AdminService for Api {
    type BackupStream = BackupStream;

    async fn get_status(&self, _: Request<GetStatusRequest>) -> Reply<GetStatusResponse> {
        Ok(self.status().await.into())
    }

    async fn list_sessions(
        &self,
        request: Request<ListSessionsRequest>,
    ) -> Reply<ListSessionsResponse> {
        respond(self.sessions(request.into_inner())).await
    }

    async fn get_session(&self, request: Request<GetSessionRequest>) -> Reply<GetSessionResponse> {
        respond(self.explain(&request.into_inner().session)).await
    }

    async fn reset_sessions(
        &self,
        request: Request<ResetSessionsRequest>,
    ) -> Reply<ResetSessionsResponse> {
        respond(self.reset(request.into_inner())).await
    }

    async fn delete_session(
        &self,
        request: Request<DeleteSessionRequest>,
    ) -> Reply<DeleteSessionResponse> {
        self.perform(Ok(Operation::DeleteSession(request.into_inner().session.into()))).await
    }

    async fn get_usage(&self, request: Request<GetUsageRequest>) -> Reply<GetUsageResponse> {
        let days = Some(request.into_inner().days).filter(|days| *days > 0).unwrap_or(USAGE_DAYS);
        let start = clock::now() - Duration::from_hours(24) * days;
        respond(async {
            Ok(GetUsageResponse { rows: usage::after(&mut self.reader().await?, start).await? })
        })
        .await
    }

    async fn list_approvals(
        &self,
        request: Request<ListApprovalsRequest>,
    ) -> Reply<ListApprovalsResponse> {
        let ListApprovalsRequest { page_size, page_token } = request.into_inner();
        respond(async {
            let page = paging::requested(page_size, &page_token)?;
            let mut approvals =
                self.view(move |core| core.approvals(page.before, page.size as usize)).await?;
            let next_page_token = paging::next_token(page, &mut approvals, |last| {
                last.request.as_ref().map(|it| it.approval_id.clone()).unwrap_or_default()
            });
            Ok(ListApprovalsResponse { approvals, next_page_token })
        })
        .await
    }

    async fn decide_approval(
        &self,
        request: Request<DecideApprovalRequest>,
    ) -> Reply<DecideApprovalResponse> {
        let DecideApprovalRequest { approval_id, approve } = request.into_inner();
        let decide = |approval| Operation::DecideApproval { approval, approve };
        self.perform(approval_id.parse().map(decide)).await
    }

    async fn list_tasks(&self, request: Request<ListTasksRequest>) -> Reply<ListTasksResponse> {
        let ListTasksRequest { page_size, page_token, schedule_id } = request.into_inner();
        respond(async {
            let page = paging::requested(page_size, &page_token)?;
            let schedule = (!schedule_id.is_empty()).then(|| schedule_id.parse()).transpose()?;
            let mut tasks = tasks::list(&mut self.reader().await?, schedule, page).await?;
            let next_page_token = paging::next_token(page, &mut tasks, |it| it.task_id.clone());
            Ok(ListTasksResponse { tasks, next_page_token })
        })
        .await
    }

    async fn cancel_task(&self, request: Request<CancelTaskRequest>) -> Reply<CancelTaskResponse> {
        self.perform(request.into_inner().task_id.parse().map(Operation::CancelTask)).await
    }

    async fn list_deliveries(
        &self,
        request: Request<ListDeliveriesRequest>,
    ) -> Reply<ListDeliveriesResponse> {
        let ListDeliveriesRequest { page_size, page_token, dead_letters } = request.into_inner();
        respond(async {
            let page = paging::requested(page_size, &page_token)?;
            let mut rows = deliveries::list(&mut self.reader().await?, dead_letters, page).await?;
            let next_page_token = paging::next_token(page, &mut rows, |it| it.delivery_id.clone());
            Ok(ListDeliveriesResponse { deliveries: rows, next_page_token })
        })
        .await
    }

    async fn retry_delivery(
        &self,
        request: Request<RetryDeliveryRequest>,
    ) -> Reply<RetryDeliveryResponse> {
        self.perform(request.into_inner().delivery_id.parse().map(Operation::RetryDelivery)).await
    }

    async fn drop_delivery(
        &self,
        request: Request<DropDeliveryRequest>,
    ) -> Reply<DropDeliveryResponse> {
        self.perform(request.into_inner().delivery_id.parse().map(Operation::DropDelivery)).await
    }

    async fn list_schedules(
        &self,
        request: Request<ListSchedulesRequest>,
    ) -> Reply<ListSchedulesResponse> {
        let ListSchedulesRequest { page_size, page_token } = request.into_inner();
        respond(async {
            let page = paging::requested(page_size, &page_token)?;
            let mut rows =
                self.view(move |core| core.schedules(page.before, page.size as usize)).await?;
            let next_page_token = paging::next_token(page, &mut rows, |it| it.schedule_id.clone());
            Ok(ListSchedulesResponse { schedules: rows, next_page_token })
        })
        .await
    }

    async fn add_schedule(
        &self,
        request: Request<AddScheduleRequest>,
    ) -> Reply<AddScheduleResponse> {
        let added = self.operate(Operation::AddSchedule(request.into_inner())).await?;
        let Answer::Schedule(schedule) = added else {
            unreachable!("a new schedule is answered with its description")
        };
        Ok(AddScheduleResponse { schedule: Some(schedule) }.into())
    }

    async fn change_schedule(
        &self,
        request: Request<ChangeScheduleRequest>,
    ) -> Reply<ChangeScheduleResponse> {
        let request = request.into_inner();
        let change = |schedule| Operation::ChangeSchedule(schedule, request.change());
        self.perform(request.schedule_id.parse().map(change)).await
    }

    async fn restart_gateway(
        &self,
        request: Request<RestartGatewayRequest>,
    ) -> Reply<RestartGatewayResponse> {
        respond(self.restart(request.into_inner())).await
    }

    async fn import_sentinel(
        &self,
        request: Request<ImportSentinelRequest>,
    ) -> Reply<ImportSentinelResponse> {
        respond(self.import(&request.into_inner().content)).await
    }

    async fn clear_breaker(
        &self,
        request: Request<ClearBreakerRequest>,
    ) -> Reply<ClearBreakerResponse> {
        self.perform(Ok(Operation::ClearBreaker(request.into_inner().gateway))).await
    }

    async fn check_storage(
        &self,
        request: Request<CheckStorageRequest>,
    ) -> Reply<CheckStorageResponse> {
        respond(self.check(request.into_inner().fix)).await
    }

    async fn backup(&self, _: Request<BackupRequest>) -> Reply<BackupStream> {
        respond(self.copy_database()).await
    }
}
