-- Finds payments of the same money to the same payee, by any agent.
ALTER TABLE calls ADD COLUMN payment_fingerprint TEXT;
CREATE INDEX calls_by_payment ON calls (payment_fingerprint, id) WHERE payment_fingerprint IS NOT NULL;

-- Mandates are found without regard to letter case.
UPDATE mandates SET agent = lower(agent);

-- Calls that were erased kept their keys and run ids, so the next erasure must look at them again.
UPDATE calls SET remembered_until = 1 WHERE remembered_until = 0;

-- These are named for run ids as written. They only say which stopped runs get a folder of evidence.
DELETE FROM documents WHERE kind IN ('run-evidence', 'run-evidence-due');

-- What SQL cannot work out is left to `Ledger::upgrade`, which runs at the next start if it finds this.
INSERT INTO documents SELECT 'upgrade', '', NULL, '1' WHERE EXISTS (SELECT 1 FROM audit);
