-- The change log and its upkeep. Its tables are unlogged: a publication for all tables then leaves them out,
-- and after a crash the gateways start afresh anyway.

CREATE OR REPLACE FUNCTION bloomgate.feed_format() RETURNS integer LANGUAGE sql STABLE AS 'SELECT 2';

CREATE UNLOGGED TABLE IF NOT EXISTS bloomgate.change_log (
  xid    xid8     NOT NULL,  -- the writer's transaction
  source bigint   NOT NULL,  -- bloomgate.table_id(); 0: a message between gateways; -1: feed_state was written
  delta  smallint NOT NULL,  -- +1: a row was inserted; -1: deleted; 0: updated
  key    text                -- the row's logged columns as a record; for an update that changed them, old and then new
) WITH (vacuum_truncate = off);  -- truncating would lock writers out

-- One row, while there is an epoch.
CREATE UNLOGGED TABLE IF NOT EXISTS bloomgate.feed_state (
  epoch        bigint      NOT NULL,  -- random; transaction IDs compare only within one epoch
  server_start timestamptz NOT NULL,
  database     name        NOT NULL,
  log_file     oid         NOT NULL,
  prepared     xid8[]      NOT NULL,  -- open when the epoch began, so their log rows may be lost
  horizon      bigint      NOT NULL,  -- a reader whose clock is below this may have missed pruned rows
  expired      pg_snapshot,           -- rows that it sees are still to be deleted
  saved        pg_snapshot NOT NULL,  -- expires next
  saved_at     timestamptz NOT NULL,
  database_oid oid                    -- differs in a copy that was made with TEMPLATE
) WITH (vacuum_truncate = off);

-- Polls read only the log, so this tells them when to read the state.
CREATE OR REPLACE FUNCTION bloomgate.announce_state() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO bloomgate.change_log VALUES (pg_current_xact_id(), -1, 0, '');
  RETURN NULL;
END
$$;

-- Gateways cannot tell which changes were removed by hand.
CREATE OR REPLACE FUNCTION bloomgate.end_epoch() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF current_setting('bloomgate.pruning', true) IS DISTINCT FROM 'on' THEN DELETE FROM bloomgate.feed_state; END IF;
  RETURN NULL;
END
$$;

-- Each of these statements would lock writers out even if it had nothing to do.
DO $$
DECLARE
  own record;
BEGIN
  IF to_regclass('bloomgate.change_log_by_xid') IS NULL THEN
    CREATE INDEX change_log_by_xid ON bloomgate.change_log (xid, source);
  END IF;
  IF to_regtype('bloomgate.watched_source') IS NULL THEN
    CREATE TYPE bloomgate.watched_source AS (id bigint, table_as_typed text, table_folded text, columns name[]);
  END IF;
  FOR own IN
    SELECT pg_class.oid::regclass AS name, relrowsecurity, relreplident, handler, events, tgenabled
    FROM (VALUES ('bloomgate.change_log'::regclass, 'end_epoch'::name, 'UPDATE OR DELETE'),
                 ('bloomgate.feed_state', 'announce_state', 'INSERT OR UPDATE OR DELETE')) wanted (id, handler, events)
    JOIN pg_class ON pg_class.oid = id LEFT JOIN pg_trigger ON tgrelid = id AND tgname = handler
  LOOP
    IF own.tgenabled IS NULL THEN
      EXECUTE format('CREATE TRIGGER %1$I AFTER %2$s ON %3$s EXECUTE FUNCTION bloomgate.%1$I()',
                     own.handler, own.events, own.name);
    END IF;
    -- Where a publication does take unlogged tables, rows can be deleted only with a replica identity.
    IF own.tgenabled IS DISTINCT FROM 'A' OR own.relrowsecurity OR own.relreplident <> 'f' THEN
      EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I, DISABLE ROW LEVEL SECURITY, REPLICA IDENTITY FULL',
                     own.name, own.handler);
    END IF;
  END LOOP;
END
$$;

-- Empty after a crash, a restart, a failover, a restore, a copy of the database or a TRUNCATE of the log.
CREATE OR REPLACE VIEW bloomgate.valid_state AS
SELECT * FROM bloomgate.feed_state
WHERE server_start = pg_postmaster_start_time()
  AND database = current_database()
  AND database_oid = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND log_file = pg_relation_filenode('bloomgate.change_log')
  AND (SELECT count(*) FROM bloomgate.feed_state) = 1;

-- Counts the transactions that have ended, so it orders snapshots.
CREATE OR REPLACE FUNCTION bloomgate.clock(snapshot pg_snapshot) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
  SELECT pg_snapshot_xmax(snapshot)::text::bigint - count(*) FROM pg_snapshot_xip(snapshot)
$$;

-- Deletes changes that are older than `retention`, and returns how many. Call it at least that often.
CREATE OR REPLACE FUNCTION bloomgate.prune(retention interval DEFAULT '10 minutes', max_rows bigint DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql SET row_security = off AS $$
DECLARE
  state   bloomgate.valid_state;
  deleted bigint;
  changes bigint := 0;
BEGIN
  PERFORM bloomgate.reseed();
  SELECT * INTO state FROM bloomgate.valid_state FOR UPDATE SKIP LOCKED;
  IF state.expired IS NULL AND state.saved_at <= clock_timestamp() - retention THEN
    UPDATE bloomgate.feed_state
    SET horizon = bloomgate.clock(saved), expired = saved, saved = pg_current_snapshot(), saved_at = clock_timestamp()
    RETURNING * INTO state;
  END IF;
  IF state.expired IS NOT NULL THEN
    PERFORM set_config('bloomgate.pruning', 'on', true);
    WITH gone AS (
      DELETE FROM bloomgate.change_log WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM bloomgate.change_log
        WHERE xid < pg_snapshot_xmax(state.expired) AND pg_visible_in_snapshot(xid, state.expired) LIMIT max_rows))
      RETURNING source)
    SELECT count(*), count(*) FILTER (WHERE source >= 0) INTO deleted, changes FROM gone;
    PERFORM set_config('bloomgate.pruning', '', true);
    IF deleted IS DISTINCT FROM max_rows THEN UPDATE bloomgate.feed_state SET expired = NULL; END IF;
  END IF;
  RETURN changes;
END
$$;

-- Starts a new epoch unless there is a valid one.
CREATE OR REPLACE FUNCTION bloomgate.reseed() RETURNS void LANGUAGE plpgsql SET row_security = off AS $$
DECLARE
  own_xid bigint;
BEGIN
  IF EXISTS (SELECT FROM bloomgate.valid_state) THEN RETURN; END IF;
  LOCK TABLE bloomgate.feed_state IN EXCLUSIVE MODE;
  IF EXISTS (SELECT FROM bloomgate.valid_state) THEN RETURN; END IF;

  own_xid := pg_current_xact_id()::text;
  -- Restored rows can carry transaction IDs that are yet to come. The others do no harm, and are left to pruning.
  DELETE FROM bloomgate.change_log
  WHERE xid >= pg_snapshot_xmin(pg_current_snapshot()) AND NOT pg_visible_in_snapshot(xid, pg_current_snapshot());
  DELETE FROM bloomgate.feed_state;
  INSERT INTO bloomgate.feed_state VALUES (
    (hashtextextended(gen_random_uuid()::text, 0) & 9223372036854775807) | 1,
    pg_postmaster_start_time(), current_database(), pg_relation_filenode('bloomgate.change_log'),
    ARRAY(SELECT (own_xid - age(transaction))::text::xid8 FROM pg_prepared_xacts WHERE database = current_database()),
    0, pg_current_snapshot(), pg_current_snapshot(), clock_timestamp(),
    (SELECT oid FROM pg_database WHERE datname = current_database()));
  PERFORM bloomgate.prune('1 day', 10000);
END
$$;

-- Gives the log's disk space back. Writers queue behind a TRUNCATE that waits, so this one soon gives up.
CREATE OR REPLACE FUNCTION bloomgate.empty_log() RETURNS void LANGUAGE plpgsql SET lock_timeout = '200ms' AS $$
BEGIN
  TRUNCATE bloomgate.change_log;
EXCEPTION WHEN lock_not_available THEN
  RAISE lock_not_available USING MESSAGE = 'the change log is in use by pg_dump or a long transaction: try again';
END
$$;

-- Sends a message to every gateway. The lock makes transaction IDs follow the order of commits.
CREATE OR REPLACE FUNCTION bloomgate.publish(message text) RETURNS void LANGUAGE sql AS $$
  SELECT pg_advisory_xact_lock(hashtextextended('bloomgate.publish', 0));
  INSERT INTO bloomgate.change_log VALUES (pg_current_xact_id(), 0, 0, message);
$$;
