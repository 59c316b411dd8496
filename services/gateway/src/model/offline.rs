//! The model that answers when none is configured.

use resurgo_proto::{ModelResponse, Usage};

use super::{OnEvent, Streamed};

pub(super) const NAME: &str = "offline";

const REPLY: &str = r#"I am Resurgo's built-in offline model, and this is all I can say.
To talk to a real model, name one in `resurgo.toml` in the home folder and restart:

```toml
[model]
provider = "openai"  # or "anthropic", "gemini", "ollama"
name = "MODEL"
```

The key comes from `OPENAI_API_KEY`, `ANTHROPIC_API_KEY` or `GEMINI_API_KEY`.
A local server needs no key: set `base_url = "http://127.0.0.1:8080/v1"` instead."#;

pub(super) fn answer(on_event: &mut OnEvent<'_>) -> ModelResponse {
    REPLY.split_inclusive('\n').for_each(|line| on_event(Streamed::Delta(line)));
    ModelResponse {
        text: REPLY.to_owned(),
        model: NAME.to_owned(),
        usage: Some(Usage::default()),
        ..ModelResponse::default()
    }
}
