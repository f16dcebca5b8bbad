-- The four large tables become compact. `body` is JSON, compressed with the dictionary that the row names, and other
-- columns exist to be searched. `format_1.rs` fills them from the old tables, and drops those.

DROP INDEX calls_by_likeness;
DROP INDEX calls_by_state;
DROP INDEX calls_by_agent;
DROP INDEX calls_by_payee;
DROP INDEX calls_by_due_at;
DROP INDEX calls_by_check_at;
DROP INDEX callbacks_by_match_at;
DROP INDEX callbacks_by_relay_at;
DROP INDEX audit_by_run;
DROP INDEX audit_by_call;
ALTER TABLE calls RENAME TO old_calls;
ALTER TABLE entries RENAME TO old_entries;
ALTER TABLE callbacks RENAME TO old_callbacks;
ALTER TABLE audit RENAME TO old_audit;

CREATE TABLE dictionaries (digest INTEGER PRIMARY KEY, words BLOB NOT NULL) STRICT;

-- `remembered_until` is NULL for a call that counts as a duplicate until it changes, and 0 for one that is wholly erased.
CREATE TABLE calls (
    id                  BLOB NOT NULL UNIQUE,
    agent               TEXT NOT NULL,
    key                 TEXT,
    payee               TEXT,
    state               TEXT NOT NULL,
    fingerprint         INTEGER,
    payment_fingerprint INTEGER,
    remembered_until    INTEGER,
    due_at              INTEGER,
    check_at            INTEGER,
    result_bytes        INTEGER,
    dictionary          INTEGER NOT NULL,
    body                BLOB NOT NULL,
    result              BLOB,
    UNIQUE (key, agent)
) STRICT;
CREATE INDEX open_calls_by_fingerprint ON calls (fingerprint) WHERE remembered_until IS NULL;
CREATE INDEX calls_by_fingerprint ON calls (fingerprint, remembered_until) WHERE remembered_until IS NOT NULL;
CREATE INDEX calls_by_payment ON calls (payment_fingerprint, id) WHERE payment_fingerprint IS NOT NULL;
CREATE INDEX calls_by_state ON calls (state, id, agent) WHERE state <> 'succeeded';
CREATE INDEX calls_by_agent ON calls (agent, id);
CREATE INDEX calls_by_payee ON calls (payee, id) WHERE payee IS NOT NULL;
CREATE INDEX calls_by_due_at ON calls (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX calls_by_check_at ON calls (check_at) WHERE check_at IS NOT NULL;

CREATE TABLE entries (
    seq         INTEGER PRIMARY KEY,
    names_payee INTEGER NOT NULL,
    dictionary  INTEGER NOT NULL,
    body        BLOB NOT NULL
) STRICT;

CREATE TABLE callbacks (
    seq         INTEGER PRIMARY KEY,
    fingerprint TEXT NOT NULL UNIQUE,
    match_at    INTEGER,
    relay_at    INTEGER,
    is_erased   INTEGER NOT NULL,
    dictionary  INTEGER NOT NULL,
    body        BLOB NOT NULL
) STRICT;
CREATE INDEX callbacks_by_match_at ON callbacks (match_at) WHERE match_at IS NOT NULL;
CREATE INDEX callbacks_by_relay_at ON callbacks (relay_at) WHERE relay_at IS NOT NULL;

-- `personal` may be set to NULL without breaking the chain, which covers only its digest.
CREATE TABLE audit (
    seq             INTEGER PRIMARY KEY,
    hash            BLOB NOT NULL,
    personal_digest BLOB NOT NULL,
    run             TEXT,
    call            BLOB,
    dictionary      INTEGER NOT NULL,
    body            BLOB NOT NULL,
    personal        BLOB
) STRICT;
CREATE INDEX audit_by_run ON audit (run) WHERE run IS NOT NULL;
CREATE INDEX audit_by_call ON audit (call) WHERE call IS NOT NULL;

-- The kinds of the records that ordinary traffic does not make, so that a search for one need not read the whole log.
CREATE TABLE rare_records (seq INTEGER PRIMARY KEY, event TEXT NOT NULL) STRICT;

-- A long name is now stored as its digest, and `format_1.rs` adds those back.
DELETE FROM names WHERE octet_length(name) > 512;

-- Mandates are found without regard to letter case.
UPDATE mandates SET agent = lower(agent);

-- These are named for run ids as written. They only say which stopped runs get a folder of evidence.
DELETE FROM documents WHERE kind IN ('run-evidence', 'run-evidence-due');

-- The totals of agents and payees now go back a month. `Ledger::upgrade` counts them again from the calls.
DELETE FROM counters WHERE name LIKE 'out %' OR name LIKE 'in %';
-- A counter's name now starts with whose it is.
UPDATE counters SET name = 'payee ' || substr(name, 6) || ' paid' WHERE name LIKE 'paid %';
UPDATE counters SET name = 'agent ' || substr(name, 10) || ' admitted' WHERE name LIKE 'admitted %';

-- What takes the configuration is left to `Ledger::upgrade`, which runs at the next start if it finds this number of calls.
INSERT INTO documents SELECT 'upgrade', '', NULL, CAST((SELECT count(*) FROM old_calls) AS TEXT) WHERE EXISTS (SELECT 1 FROM old_audit);
