-- Records are JSON in `body`. Other columns exist to be searched; times are Unix milliseconds.

CREATE TABLE calls (
    id               BLOB    NOT NULL UNIQUE,
    agent            TEXT    NOT NULL,
    key              TEXT,
    payee            TEXT,
    state            TEXT    NOT NULL,
    likeness         TEXT    NOT NULL,
    remembered_until INTEGER NOT NULL,
    due_at           INTEGER,
    check_at         INTEGER,
    body             TEXT    NOT NULL,
    UNIQUE (key, agent)
) STRICT;
CREATE INDEX calls_by_likeness ON calls (likeness, remembered_until);
CREATE INDEX calls_by_state ON calls (state, id, agent);
CREATE INDEX calls_by_agent ON calls (agent, id);
CREATE INDEX calls_by_payee ON calls (payee, id) WHERE payee IS NOT NULL;
CREATE INDEX calls_by_due_at ON calls (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX calls_by_check_at ON calls (check_at) WHERE check_at IS NOT NULL;

-- What others call a call: providers' references, escrows, disputes and x402 nonces.
CREATE TABLE names (name TEXT, call BLOB, PRIMARY KEY (name, call)) STRICT, WITHOUT ROWID;

CREATE TABLE counters (
    name   TEXT    NOT NULL,
    second INTEGER NOT NULL,
    amount INTEGER NOT NULL,
    PRIMARY KEY (name, second)
) STRICT, WITHOUT ROWID;

CREATE TABLE callbacks (
    seq      INTEGER PRIMARY KEY,
    likeness TEXT NOT NULL UNIQUE,
    match_at INTEGER,
    relay_at INTEGER,
    body     TEXT NOT NULL
) STRICT;
CREATE INDEX callbacks_by_match_at ON callbacks (match_at) WHERE match_at IS NOT NULL;
CREATE INDEX callbacks_by_relay_at ON callbacks (relay_at) WHERE relay_at IS NOT NULL;

CREATE TABLE outbox (
    id      TEXT PRIMARY KEY,
    channel TEXT NOT NULL,
    due_at  INTEGER,
    body    TEXT NOT NULL
) STRICT;
CREATE INDEX outbox_by_due_at ON outbox (channel, due_at) WHERE due_at IS NOT NULL;

CREATE TABLE entries (
    seq  INTEGER PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;

-- Sums of the entries, kept for the meters listed and rebuilt for any new one.
CREATE TABLE meters (meter TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;
CREATE TABLE balances (
    meter     TEXT    NOT NULL,
    starts_at INTEGER NOT NULL,
    holder    TEXT    NOT NULL,
    spent     INTEGER NOT NULL,
    PRIMARY KEY (meter, starts_at, holder)
) STRICT, WITHOUT ROWID;

CREATE TABLE cut_offs (run TEXT PRIMARY KEY, body TEXT NOT NULL) STRICT, WITHOUT ROWID;

CREATE TABLE mandates (
    id         BLOB    PRIMARY KEY,
    agent      TEXT    NOT NULL,
    expires_at INTEGER NOT NULL,
    body       TEXT    NOT NULL
) STRICT;
CREATE INDEX mandates_by_agent ON mandates (agent, expires_at);

CREATE TABLE freezes (target TEXT PRIMARY KEY, body TEXT NOT NULL) STRICT, WITHOUT ROWID;

CREATE TABLE pins (upstream TEXT PRIMARY KEY, body TEXT NOT NULL) STRICT;

-- What is kept beside the ledger: people, clients, sign-ins and the like.
CREATE TABLE documents (
    kind       TEXT NOT NULL,
    id         TEXT NOT NULL,
    expires_at INTEGER,
    body       TEXT NOT NULL,
    PRIMARY KEY (kind, id)
) STRICT, WITHOUT ROWID;
CREATE INDEX documents_by_expiry ON documents (expires_at) WHERE expires_at IS NOT NULL;

-- `personal` may be set to NULL without breaking the chain, which covers only its digest.
CREATE TABLE audit (
    seq             INTEGER PRIMARY KEY,
    hash            TEXT NOT NULL,
    personal_digest TEXT NOT NULL,
    body            TEXT NOT NULL,
    personal        TEXT,
    run             TEXT,
    call            BLOB
) STRICT;
CREATE INDEX audit_by_run ON audit (run) WHERE run IS NOT NULL;
CREATE INDEX audit_by_call ON audit (call) WHERE call IS NOT NULL;
