-- Finds payments of the same money to the same payee, by any agent.
ALTER TABLE calls ADD COLUMN payment_fingerprint TEXT COLLATE "C";
CREATE INDEX calls_by_payment ON calls (payment_fingerprint, id) WHERE payment_fingerprint IS NOT NULL;

-- Mandates are found without regard to letter case.
UPDATE mandates SET agent = lower(agent);

-- What SQL cannot work out is left to `Ledger::upgrade`, which runs at the next start if it finds this.
INSERT INTO documents SELECT 'upgrade', '', NULL, '1' WHERE EXISTS (SELECT 1 FROM audit);
