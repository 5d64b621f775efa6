-- The change log and its upkeep. Its tables are unlogged: a publication for all tables then leaves them out,
-- and after a crash the gateways start afresh anyway.

CREATE OR REPLACE FUNCTION bloomgate.feed_format() RETURNS integer LANGUAGE sql STABLE AS 'SELECT 1';

CREATE UNLOGGED TABLE IF NOT EXISTS bloomgate.change_log (
  xid    xid8     NOT NULL,  -- the writer's transaction
  source bigint   NOT NULL,  -- bloomgate.source_id() of a table and its key; 0 for a message between gateways
  delta  smallint NOT NULL,  -- +1: a row gained the key; -1: a row lost it; 0: a row that has it was updated
  key    text                -- several columns are written as in COPY's text format
) WITH (vacuum_truncate = off);  -- truncating would lock writers out

-- At most one row.
CREATE UNLOGGED TABLE IF NOT EXISTS bloomgate.feed_state (
  epoch        bigint      NOT NULL,  -- random; transaction IDs compare only within one epoch
  server_start timestamptz NOT NULL,
  database     name        NOT NULL,
  log_file     oid         NOT NULL,
  prepared     xid8[]      NOT NULL,  -- open when the epoch began, so their log rows may be lost
  horizon      bigint      NOT NULL,  -- a reader whose clock is below this may have missed pruned rows
  expired      pg_snapshot,           -- rows that it sees are still to be deleted
  saved        pg_snapshot NOT NULL,  -- expires next
  saved_at     timestamptz NOT NULL
) WITH (vacuum_truncate = off);

DO $$
BEGIN
  -- CREATE INDEX IF NOT EXISTS would lock writers out even when the index is there.
  IF to_regclass('bloomgate.change_log_by_source') IS NULL THEN
    CREATE INDEX change_log_by_source ON bloomgate.change_log (source, xid);
  END IF;
  IF to_regtype('bloomgate.watched_source') IS NULL THEN
    CREATE TYPE bloomgate.watched_source AS (id bigint, table_as_typed text, table_folded text, columns name[]);
  END IF;
END
$$;

-- Empty after a crash, a restart, a failover, a restore or a TRUNCATE of the log.
CREATE OR REPLACE VIEW bloomgate.valid_state AS
SELECT * FROM bloomgate.feed_state
WHERE server_start = pg_postmaster_start_time()
  AND database = current_database()
  AND log_file = pg_relation_filenode('bloomgate.change_log');

-- Counts the transactions that have ended, so it orders snapshots.
CREATE OR REPLACE FUNCTION bloomgate.clock(snapshot pg_snapshot) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
  SELECT pg_snapshot_xmax(snapshot)::text::bigint - count(*) FROM pg_snapshot_xip(snapshot)
$$;

-- Deletes changes that are older than `retention`, and returns how many. Call it at least that often.
CREATE OR REPLACE FUNCTION bloomgate.prune(retention interval DEFAULT '10 minutes', max_rows bigint DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  state   bloomgate.valid_state;
  deleted bigint := 0;
BEGIN
  PERFORM bloomgate.reseed();
  SELECT * INTO state FROM bloomgate.valid_state FOR UPDATE SKIP LOCKED;
  IF state.expired IS NULL AND state.saved_at <= clock_timestamp() - retention THEN
    UPDATE bloomgate.feed_state
    SET horizon = bloomgate.clock(saved), expired = saved, saved = pg_current_snapshot(), saved_at = clock_timestamp()
    RETURNING * INTO state;
  END IF;
  IF state.expired IS NOT NULL THEN
    DELETE FROM bloomgate.change_log WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM bloomgate.change_log WHERE pg_visible_in_snapshot(xid, state.expired) LIMIT max_rows));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    UPDATE bloomgate.feed_state SET expired = NULL WHERE deleted IS DISTINCT FROM max_rows;
  END IF;
  RETURN deleted;
END
$$;

-- Starts a new epoch unless there is a valid one.
CREATE OR REPLACE FUNCTION bloomgate.reseed() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  own_xid     bigint;
  next_source bigint := 0;
BEGIN
  IF EXISTS (SELECT FROM bloomgate.valid_state) THEN RETURN; END IF;
  LOCK TABLE bloomgate.feed_state IN EXCLUSIVE MODE;
  IF EXISTS (SELECT FROM bloomgate.valid_state) THEN RETURN; END IF;

  own_xid := pg_current_xact_id()::text;
  -- Restored rows can carry transaction IDs that are yet to come. The others do no harm, and are left to pruning.
  -- Going from source to source on the index keeps this quick however large the log is.
  DELETE FROM bloomgate.change_log WHERE source = 0;
  LOOP
    SELECT min(source) INTO next_source FROM bloomgate.change_log WHERE source > next_source;
    EXIT WHEN next_source IS NULL;
    DELETE FROM bloomgate.change_log WHERE source = next_source AND xid >= pg_snapshot_xmin(pg_current_snapshot())
      AND NOT pg_visible_in_snapshot(xid, pg_current_snapshot());
  END LOOP;
  DELETE FROM bloomgate.feed_state;
  INSERT INTO bloomgate.feed_state VALUES (
    (hashtextextended(gen_random_uuid()::text, 0) & 9223372036854775807) | 1,
    pg_postmaster_start_time(), current_database(), pg_relation_filenode('bloomgate.change_log'),
    ARRAY(SELECT (own_xid - age(transaction))::text::xid8 FROM pg_prepared_xacts WHERE database = current_database()),
    0, pg_current_snapshot(), pg_current_snapshot(), clock_timestamp());
  PERFORM bloomgate.prune('1 day', 10000);
END
$$;

-- Sends a message to every gateway. The lock makes transaction IDs follow the order of commits.
CREATE OR REPLACE FUNCTION bloomgate.publish(message text) RETURNS void LANGUAGE sql AS $$
  SELECT pg_advisory_xact_lock(hashtextextended('bloomgate.publish', 0));
  INSERT INTO bloomgate.change_log VALUES (pg_current_xact_id(), 0, 0, message);
$$;
