//! The chat channels, each against a strict fake of its platform, and Matrix against Synapse too.

/// Makes a test of `$test` for each platform that is named, or for `all`, or for the `chats`.
macro_rules! on {
    (all: $test:ident) => {
        on!(Telegram, Slack, Matrix, Webhook, DedupingWebhook: $test);
    };
    (chats: $test:ident) => {
        on!(Telegram, Slack, Matrix: $test);
    };
    ($($kind:ident),+: $test:ident) => {
        #[expect(non_snake_case, reason = "each test is named after its platform")]
        mod $test {
            $(
                #[tokio::test]
                async fn $kind() -> anyhow::Result<()> {
                    super::$test(resurgo_test_support::platforms::Kind::$kind).await
                }
            )+
        }
    };
}

mod bad_input;
mod chat;
mod conformance;
mod handover;
mod homeserver;
mod message_tool;
mod outbox;
mod receiving;
mod rig;
mod synapse;
