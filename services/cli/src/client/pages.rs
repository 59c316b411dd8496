//! Reads the admin API's lists across their pages.

use resurgo_proto::{
    ListApprovalsResponse, ListDeliveriesResponse, ListSchedulesResponse, ListSessionsResponse,
    ListTasksResponse,
};

const LARGEST_PAGE: u32 = 1000;

/// How much of a list to read.
#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct Limit {
    /// Show at most this many, newest first
    #[arg(long, short = 'n', default_value_t = 100)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
}

impl Default for Limit {
    fn default() -> Self {
        Self { limit: 100 }
    }
}

pub(crate) trait Page: Default {
    fn rows(&self) -> usize;
    fn next_token(&self) -> &str;
    fn append(&mut self, next: Self);
}

macro_rules! pages {
    ($($response:ident.$rows:ident),*) => {$(
        impl Page for $response {
            fn rows(&self) -> usize {
                self.$rows.len()
            }

            fn next_token(&self) -> &str {
                &self.next_page_token
            }

            fn append(&mut self, next: Self) {
                self.$rows.extend(next.$rows);
                self.next_page_token = next.next_page_token;
            }
        }
    )*};
}

pages!(
    ListApprovalsResponse.approvals,
    ListDeliveriesResponse.deliveries,
    ListSchedulesResponse.schedules,
    ListSessionsResponse.sessions,
    ListTasksResponse.tasks
);

impl Limit {
    /// Calls `fetch` with a page size and a token, and joins the pages into one.
    pub(crate) async fn read<P: Page>(
        self,
        mut fetch: impl AsyncFnMut(u32, String) -> anyhow::Result<P>,
    ) -> anyhow::Result<P> {
        let mut list = P::default();
        loop {
            let wanted = self.limit.saturating_sub(list.rows().try_into()?);
            if wanted == 0 {
                crate::output::remark!("There may be more than these; raise --limit to see them.");
                return Ok(list);
            }
            list.append(fetch(wanted.min(LARGEST_PAGE), list.next_token().to_owned()).await?);
            if list.next_token().is_empty() {
                return Ok(list);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_long_list_is_read_in_pages_up_to_the_limit() {
        let mut asked = Vec::new();
        let fetch = async |size, token| {
            asked.push((size, token));
            let tasks = vec![Default::default(); size as usize];
            Ok(ListTasksResponse { tasks, next_page_token: format!("after {}", asked.len()) })
        };
        let list = Limit { limit: 1200 }.read(fetch).await.unwrap();
        assert_eq!(list.tasks.len(), 1200);
        assert_eq!(asked, [(1000, String::new()), (200, "after 1".to_owned())]);
    }
}
