-- Times are milliseconds since the Unix epoch, and flags are 0 or 1. A BLOB is a protobuf message
-- of the package resurgo.v1 unless a comment says otherwise. Ids rise with time, so the busy
-- tables and their indexes grow at one end.

CREATE TABLE sessions (
    id           INTEGER PRIMARY KEY,
    key          TEXT NOT NULL UNIQUE,
    parent       TEXT,
    open_to_chat INTEGER NOT NULL,
    created_at   INTEGER NOT NULL,
    active_at    INTEGER NOT NULL,
    archived     INTEGER NOT NULL,
    floor        INTEGER NOT NULL,
    reset_id     INTEGER NOT NULL,
    tombstoned   INTEGER NOT NULL,
    reminded     INTEGER NOT NULL
) STRICT;
CREATE INDEX sessions_by_activity ON sessions (active_at, id);
CREATE INDEX sessions_by_parent ON sessions (parent) WHERE parent IS NOT NULL;
CREATE INDEX sessions_tombstoned ON sessions (active_at, id) WHERE tombstoned = 1;

CREATE TABLE turns (
    id             INTEGER PRIMARY KEY,
    session_id     INTEGER NOT NULL,
    key            TEXT,
    fingerprint    BLOB, -- a hash
    nonce          INTEGER,
    admitted_at    INTEGER NOT NULL,
    first_entry    INTEGER NOT NULL,
    state          TEXT NOT NULL,
    status         INTEGER NOT NULL, -- a TurnStatus
    boot           INTEGER,
    trial          TEXT,
    settled_at     INTEGER,
    reply_entry    INTEGER,
    epoch          INTEGER NOT NULL,
    dispatch       INTEGER NOT NULL,
    cycle_attempts INTEGER NOT NULL,
    total_attempts INTEGER NOT NULL,
    interrupted_at INTEGER,
    tail           TEXT,
    restart_safe   INTEGER NOT NULL,
    owes_note      INTEGER NOT NULL,
    hooked         INTEGER NOT NULL,
    input_tokens   INTEGER NOT NULL,
    output_tokens  INTEGER NOT NULL,
    cached_tokens  INTEGER NOT NULL,
    claim          BLOB NOT NULL
) STRICT;
CREATE INDEX turns_by_key ON turns (session_id, key);
CREATE INDEX turns_unsettled ON turns (session_id) WHERE settled_at IS NULL;

CREATE TABLE entries (
    session_id INTEGER NOT NULL,
    number     INTEGER NOT NULL,
    turn_id    INTEGER NOT NULL,
    is_reply   INTEGER NOT NULL,
    payload    BLOB NOT NULL
) STRICT;
CREATE UNIQUE INDEX entries_by_number ON entries (session_id, number);

CREATE TABLE setups (
    hash    BLOB PRIMARY KEY, -- a hash
    payload BLOB NOT NULL
) STRICT;

CREATE TABLE recoveries (
    id         INTEGER PRIMARY KEY,
    session_id INTEGER NOT NULL,
    payload    BLOB NOT NULL
) STRICT;
CREATE INDEX recoveries_by_session ON recoveries (session_id, id);

CREATE TABLE daily_usage (
    day           INTEGER NOT NULL,
    model         TEXT NOT NULL,
    calls         INTEGER NOT NULL,
    input_tokens  INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    PRIMARY KEY (day, model)
) STRICT;

CREATE TABLE gateways (
    name       TEXT PRIMARY KEY,
    boot       INTEGER NOT NULL,
    process    INTEGER NOT NULL,
    life       TEXT NOT NULL,
    started_at INTEGER NOT NULL,
    last_seen  INTEGER NOT NULL,
    deaths     BLOB NOT NULL -- times, eight big-endian bytes each
) STRICT;

CREATE TABLE accounts (
    name   TEXT PRIMARY KEY,
    epoch  INTEGER NOT NULL,
    holder INTEGER,
    cursor BLOB
) STRICT;

CREATE TABLE deliveries (
    id            INTEGER PRIMARY KEY,
    session       TEXT NOT NULL,
    turn_id       INTEGER NOT NULL,
    purpose       TEXT NOT NULL,
    created_at    INTEGER NOT NULL,
    state         TEXT NOT NULL,
    boot          INTEGER,
    sending_since INTEGER,
    epoch         INTEGER NOT NULL,
    next_try      INTEGER NOT NULL,
    expires_at    INTEGER NOT NULL,
    doubt_since   INTEGER,
    doubt_count   INTEGER,
    detail        TEXT NOT NULL,
    route         BLOB NOT NULL,
    chunk         BLOB
) STRICT;
CREATE INDEX deliveries_dead ON deliveries (id) WHERE state IN ('dead', 'unknown');

CREATE TABLE delivered (
    turn_id INTEGER NOT NULL,
    id      INTEGER NOT NULL,
    payload BLOB NOT NULL,
    PRIMARY KEY (turn_id, id)
) STRICT, WITHOUT ROWID;

CREATE TABLE tasks (
    id              INTEGER PRIMARY KEY,
    session         TEXT NOT NULL,
    kind            INTEGER NOT NULL, -- a TaskKind
    created_at      INTEGER NOT NULL,
    schedule_id     INTEGER,
    call_id         TEXT,
    timeout_seconds INTEGER,
    state           INTEGER NOT NULL, -- a TaskState
    cancel          TEXT,
    ended_at        INTEGER,
    records         TEXT,
    waiter          INTEGER,
    label           TEXT NOT NULL,
    detail          TEXT NOT NULL,
    command         TEXT,
    claim           BLOB NOT NULL
) STRICT;
CREATE INDEX tasks_by_end ON tasks (ended_at);
CREATE INDEX tasks_by_schedule ON tasks (schedule_id, id) WHERE schedule_id IS NOT NULL;

CREATE TABLE schedules (
    id               INTEGER PRIMARY KEY,
    session          TEXT NOT NULL,
    once_at          INTEGER,
    every_ms         INTEGER,
    cron             TEXT,
    zone             TEXT,
    next_slot        INTEGER,
    interrupted_runs INTEGER NOT NULL,
    message          TEXT NOT NULL,
    claim            BLOB NOT NULL
) STRICT;

CREATE TABLE sentinels (
    id           INTEGER PRIMARY KEY,
    target       TEXT NOT NULL,
    session      TEXT,
    reason       TEXT NOT NULL,
    continuation TEXT NOT NULL,
    config_patch TEXT NOT NULL,
    run_update   INTEGER NOT NULL,
    force        INTEGER NOT NULL,
    requested_at INTEGER NOT NULL,
    phase        TEXT NOT NULL,
    process      INTEGER NOT NULL,
    outcome      TEXT NOT NULL,
    claim        BLOB NOT NULL,
    payload_json TEXT NOT NULL -- a copy for debugging, never read
) STRICT;

-- One row. No id above it has been handed out.
CREATE TABLE ids (
    id       INTEGER PRIMARY KEY,
    reserved INTEGER NOT NULL
) STRICT;

-- Filled and emptied after a storage fault, to prove that there is room to commit again.
CREATE TABLE probe (
    filler BLOB NOT NULL -- zeros
) STRICT;
