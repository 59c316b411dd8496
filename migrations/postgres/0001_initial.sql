-- Times are milliseconds since the Unix epoch, and flags are 0 or 1. Text from outside is BYTEA,
-- because TEXT cannot hold NUL; read it with convert_from(key, 'UTF8'). Any other BYTEA is a
-- protobuf message of the package resurgo.v1 unless a comment says otherwise.

CREATE TABLE schema_version (
    version BIGINT NOT NULL
);
INSERT INTO schema_version VALUES (0);

-- One row. Every write transaction begins by updating it under the leader's epoch.
CREATE TABLE leadership (
    epoch      BIGINT NOT NULL,
    address    TEXT NOT NULL,
    expires_at TIMESTAMPTZ NOT NULL
);
INSERT INTO leadership VALUES (0, '', '-infinity');

CREATE TABLE sessions (
    id           BIGINT PRIMARY KEY,
    key          BYTEA NOT NULL UNIQUE, -- text
    parent       BYTEA, -- text
    open_to_chat BIGINT NOT NULL,
    created_at   BIGINT NOT NULL,
    active_at    BIGINT NOT NULL,
    archived     BIGINT NOT NULL,
    floor        BIGINT NOT NULL,
    reset_id     BIGINT NOT NULL,
    tombstoned   BIGINT NOT NULL,
    reminded     BIGINT NOT NULL
);
CREATE INDEX sessions_by_activity ON sessions (active_at, id);
CREATE INDEX sessions_by_parent ON sessions (parent) WHERE parent IS NOT NULL;
CREATE INDEX sessions_tombstoned ON sessions (active_at, id) WHERE tombstoned = 1;

CREATE TABLE turns (
    id             BIGINT PRIMARY KEY,
    session_id     BIGINT NOT NULL,
    key            BYTEA, -- text
    fingerprint    BYTEA, -- a hash
    nonce          BIGINT,
    admitted_at    BIGINT NOT NULL,
    first_entry    BIGINT NOT NULL,
    state          TEXT NOT NULL,
    status         BIGINT NOT NULL, -- a TurnStatus
    boot           BIGINT,
    trial          TEXT,
    settled_at     BIGINT,
    reply_entry    BIGINT,
    epoch          BIGINT NOT NULL,
    dispatch       BIGINT NOT NULL,
    cycle_attempts BIGINT NOT NULL,
    total_attempts BIGINT NOT NULL,
    interrupted_at BIGINT,
    tail           TEXT,
    restart_safe   BIGINT NOT NULL,
    owes_note      BIGINT NOT NULL,
    hooked         BIGINT NOT NULL,
    input_tokens   BIGINT NOT NULL,
    output_tokens  BIGINT NOT NULL,
    cached_tokens  BIGINT NOT NULL,
    claim          BYTEA NOT NULL
);
CREATE INDEX turns_by_key ON turns (session_id, key);
CREATE INDEX turns_unsettled ON turns (session_id) WHERE settled_at IS NULL;

CREATE TABLE entries (
    session_id BIGINT NOT NULL,
    number     BIGINT NOT NULL,
    turn_id    BIGINT NOT NULL,
    is_reply   BIGINT NOT NULL,
    payload    BYTEA NOT NULL
);
CREATE UNIQUE INDEX entries_by_number ON entries (session_id, number);

CREATE TABLE setups (
    hash    BYTEA PRIMARY KEY, -- a hash
    payload BYTEA NOT NULL
);

CREATE TABLE recoveries (
    id         BIGINT PRIMARY KEY,
    session_id BIGINT NOT NULL,
    payload    BYTEA NOT NULL
);
CREATE INDEX recoveries_by_session ON recoveries (session_id, id);

CREATE TABLE daily_usage (
    day           BIGINT NOT NULL,
    model         BYTEA NOT NULL, -- text
    calls         BIGINT NOT NULL,
    input_tokens  BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    cached_tokens BIGINT NOT NULL,
    PRIMARY KEY (day, model)
);

CREATE TABLE gateways (
    name       BYTEA PRIMARY KEY, -- text
    boot       BIGINT NOT NULL,
    process    BIGINT NOT NULL,
    life       TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    last_seen  BIGINT NOT NULL,
    deaths     BYTEA NOT NULL -- times, eight big-endian bytes each
);

CREATE TABLE accounts (
    name   BYTEA PRIMARY KEY, -- text
    epoch  BIGINT NOT NULL,
    holder BIGINT,
    cursor BYTEA
);

CREATE TABLE deliveries (
    id            BIGINT PRIMARY KEY,
    session       BYTEA NOT NULL, -- text
    turn_id       BIGINT NOT NULL,
    purpose       TEXT NOT NULL,
    created_at    BIGINT NOT NULL,
    state         TEXT NOT NULL,
    boot          BIGINT,
    sending_since BIGINT,
    epoch         BIGINT NOT NULL,
    next_try      BIGINT NOT NULL,
    expires_at    BIGINT NOT NULL,
    doubt_since   BIGINT,
    doubt_count   BIGINT,
    detail        BYTEA NOT NULL, -- text
    route         BYTEA NOT NULL,
    chunk         BYTEA
);
CREATE INDEX deliveries_dead ON deliveries (id) WHERE state IN ('dead', 'unknown');

CREATE TABLE delivered (
    turn_id BIGINT NOT NULL,
    id      BIGINT NOT NULL,
    payload BYTEA NOT NULL,
    PRIMARY KEY (turn_id, id)
);

CREATE TABLE tasks (
    id              BIGINT PRIMARY KEY,
    session         BYTEA NOT NULL, -- text
    kind            BIGINT NOT NULL, -- a TaskKind
    created_at      BIGINT NOT NULL,
    schedule_id     BIGINT,
    call_id         BYTEA, -- text
    timeout_seconds BIGINT,
    state           BIGINT NOT NULL, -- a TaskState
    cancel          TEXT,
    ended_at        BIGINT,
    records         BYTEA, -- text
    waiter          BIGINT,
    label           BYTEA NOT NULL, -- text
    detail          BYTEA NOT NULL, -- text
    command         BYTEA, -- text
    claim           BYTEA NOT NULL
);
CREATE INDEX tasks_by_end ON tasks (ended_at);
CREATE INDEX tasks_by_schedule ON tasks (schedule_id, id) WHERE schedule_id IS NOT NULL;

CREATE TABLE schedules (
    id               BIGINT PRIMARY KEY,
    session          BYTEA NOT NULL, -- text
    once_at          BIGINT,
    every_ms         BIGINT,
    cron             BYTEA, -- text
    zone             BYTEA, -- text
    next_slot        BIGINT,
    interrupted_runs BIGINT NOT NULL,
    message          BYTEA NOT NULL, -- text
    claim            BYTEA NOT NULL
);

CREATE TABLE sentinels (
    id           BIGINT PRIMARY KEY,
    target       BYTEA NOT NULL, -- text
    session      BYTEA, -- text
    reason       BYTEA NOT NULL, -- text
    continuation BYTEA NOT NULL, -- text
    config_patch BYTEA NOT NULL, -- text
    run_update   BIGINT NOT NULL,
    force        BIGINT NOT NULL,
    requested_at BIGINT NOT NULL,
    phase        TEXT NOT NULL,
    process      BIGINT NOT NULL,
    outcome      BYTEA NOT NULL, -- text
    claim        BYTEA NOT NULL,
    payload_json TEXT NOT NULL -- a copy for debugging, never read
);

-- One row. No id above it has been handed out.
CREATE TABLE ids (
    id       BIGINT PRIMARY KEY,
    reserved BIGINT NOT NULL
);

-- Filled and emptied after a storage fault, to prove that there is room to commit again.
CREATE TABLE probe (
    filler BYTEA NOT NULL -- zeros
);
ALTER TABLE probe ALTER filler SET STORAGE EXTERNAL;
