-- bloomgate's change feed. Run it as the tables' owner: psql -v ON_ERROR_STOP=1 -f FILE
-- It is safe to run again, as you must if a lock times out.

BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '200ms';
SET LOCAL client_min_messages = warning;
DO $$ BEGIN PERFORM pg_advisory_xact_lock(hashtextextended('bloomgate.install', 0)); END $$;
-- Stops an install over something that this version of bloomgate does not know.
DO $$
BEGIN
  IF to_regprocedure('bloomgate.feed_format()') IS NOT NULL THEN
    IF bloomgate.feed_format() <> 1 THEN
      RAISE EXCEPTION 'the installed change feed has format %, and this bloomgate knows format 1: upgrade bloomgate, '
        'or run "bloomgate uninstall" and then "bloomgate install"', bloomgate.feed_format();
    END IF;
  ELSIF to_regnamespace('bloomgate') IS NULL THEN
    CREATE SCHEMA bloomgate;
  ELSIF EXISTS (SELECT FROM pg_class WHERE relnamespace = to_regnamespace('bloomgate')) THEN
    RAISE EXCEPTION 'the schema bloomgate holds something other than the change feed: rename that schema';
  END IF;
END
$$;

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

-- How gateways read the log. The planner settings keep every plan on its index, whatever the statistics say.

-- The log rows of one source that `until` sees and `since` does not.
CREATE OR REPLACE FUNCTION bloomgate.changes(wanted bigint, since pg_snapshot, until pg_snapshot)
RETURNS SETOF bloomgate.change_log LANGUAGE sql STABLE AS $$
  SELECT * FROM bloomgate.change_log
  WHERE source = wanted AND xid >= pg_snapshot_xmax(since) AND xid < pg_snapshot_xmax(until)
    AND pg_visible_in_snapshot(xid, until) AND key IS NOT NULL
  UNION ALL
  SELECT late.* FROM pg_snapshot_xip(since) was_open,
    LATERAL (SELECT * FROM bloomgate.change_log WHERE source = wanted AND xid = was_open AND key IS NOT NULL OFFSET 0) late
  WHERE pg_visible_in_snapshot(was_open, until)
$$;

-- The table that bears the source's name now.
CREATE OR REPLACE FUNCTION bloomgate.root(source bloomgate.watched_source) RETURNS oid LANGUAGE sql STABLE AS $$
  SELECT coalesce(to_regclass(source.table_as_typed), to_regclass(source.table_folded))::oid
$$;

-- A table with its partitions and inheritance children, and the transaction that linked each.
CREATE OR REPLACE FUNCTION bloomgate.members(root oid) RETURNS TABLE (member oid, link xid) LANGUAGE sql STABLE AS $$
  WITH RECURSIVE tree (member, link) AS (
    SELECT root, NULL::xid
    UNION ALL
    SELECT child.* FROM tree, LATERAL (SELECT inhrelid, xmin FROM pg_inherits WHERE inhparent = member OFFSET 0) child)
  SELECT * FROM tree
$$;

-- One row, which differs whenever rows may have changed with no trigger firing: TRUNCATE, a rewrite, a swap by rename,
-- ATTACH PARTITION, or any change to the key columns, the triggers or their function. As a table, it can be planned
-- into its caller's query.
CREATE OR REPLACE FUNCTION bloomgate.traits(root oid, columns name[], logger name, logger_oid oid)
RETURNS TABLE (fingerprint text) LANGUAGE sql STABLE AS $$
  SELECT concat_ws('/',
    (SELECT xmin FROM pg_proc WHERE oid = logger_oid),
    (SELECT count(*) FROM pg_depend WHERE refclassid = 'pg_proc'::regclass AND refobjid = logger_oid),
    sum(hashtextextended(concat(member, '/', link, '/',
      (SELECT relfilenode FROM pg_class WHERE oid = member), '/',
      (SELECT concat(xmin, tgenabled) FROM pg_trigger WHERE tgrelid = member AND tgname = logger),
      ARRAY(SELECT (SELECT concat(attnum, '/', xmin) FROM pg_attribute WHERE attrelid = member AND attname = key)
            FROM unnest(columns) key)), 0)))
  FROM bloomgate.members(root)
$$;

-- Each source with its table and its fingerprint. OFFSET 0 has each name looked up only once.
CREATE OR REPLACE FUNCTION bloomgate.survey(sources bloomgate.watched_source[])
RETURNS TABLE (place bigint, id bigint, columns name[], root oid, fingerprint text) LANGUAGE sql STABLE AS $$
  SELECT place, id, columns, root, fingerprint
  FROM (SELECT ordinality AS place, id, columns, bloomgate.root((id, table_as_typed, table_folded, columns)) AS root,
               ('bloomgate_' || to_hex(id))::name AS logger,
               to_regproc('bloomgate.bloomgate_' || to_hex(id))::oid AS logger_oid
        FROM unnest(sources) WITH ORDINALITY ORDER BY ordinality OFFSET 0) named,
       bloomgate.traits(root, columns, logger, logger_oid)
$$;

CREATE OR REPLACE FUNCTION bloomgate.fingerprint(source bloomgate.watched_source) RETURNS text LANGUAGE sql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
  SELECT fingerprint FROM bloomgate.survey(ARRAY[source])
$$;

-- Tells this server process from any other, also across a crash or a failover behind a pooler.
CREATE OR REPLACE FUNCTION bloomgate.backend() RETURNS bigint LANGUAGE sql STABLE AS $$
  SELECT (date_part('epoch', pg_postmaster_start_time()) * 1e6::float8)::bigint + pg_backend_pid()
$$;

-- What is new since a snapshot, as lines of COPY's text format:
--   format, backend, snapshot, epoch, horizon, a prepared transaction from before the epoch
--   "m", message                           for each message, oldest first
--   "s", fingerprint, overflowed, layout   for each source, followed by
--   delta, key                             for each of its changes
-- The layout differs once any column is added, dropped, renamed or altered. That changes every row, but no key.
CREATE OR REPLACE FUNCTION bloomgate.report(since pg_snapshot, sources bloomgate.watched_source[], max_changes integer)
RETURNS text LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
SET lock_timeout = '1s' AS $$
DECLARE
  until pg_snapshot := pg_current_snapshot();
BEGIN
  since := coalesce(since, until);
  -- One statement for all sources, since starting a statement is most of its cost. It locks the log against TRUNCATE
  -- before it reads the state.
  RETURN concat_ws(E'\t', bloomgate.feed_format(), bloomgate.backend(), until,
    (SELECT concat_ws(E'\t', epoch, horizon,
                      (SELECT min(x::text) FROM unnest(prepared) x WHERE NOT pg_visible_in_snapshot(x, until)))
     FROM bloomgate.valid_state))
  || array_to_string(ARRAY(SELECT E'\nm\t' || key FROM bloomgate.changes(0, since, until) ORDER BY xid), '')
  || array_to_string(ARRAY(
    SELECT concat(E'\ns\t', fingerprint, E'\t', total > max_changes OR max_changes = 0, E'\t',
      (SELECT sum(hashtextextended(concat(attnum, '/', xmin), 0)) FROM pg_attribute
       WHERE attrelid = root AND attnum > 0),
      CASE WHEN total <= max_changes THEN lines END)
    FROM bloomgate.survey(sources) watched, LATERAL (
      SELECT count(*) AS total,
        string_agg(concat(E'\n', delta, E'\t', replace(replace(key, E'\\', E'\\\\'), E'\n', E'\\n')), '') AS lines
      FROM (SELECT delta, key FROM bloomgate.changes(watched.id, since, until)
            LIMIT CASE WHEN max_changes = 0 THEN 0 WHEN watched.columns = '{}' THEN 1 ELSE max_changes + 1 END) batch
    ) logged
    ORDER BY place), '');
END
$$;

-- NULL if no transaction has ended since the same backend last reported. That case reads no table, and the
-- arguments stay text until they are needed, because it runs thousands of times a second.
CREATE OR REPLACE FUNCTION bloomgate.poll(since text, backend bigint, sources text, max_changes integer)
RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF pg_current_snapshot()::text = since AND bloomgate.backend() = backend THEN RETURN NULL; END IF;
  RETURN bloomgate.report(nullif(since, '')::pg_snapshot, sources::bloomgate.watched_source[], max_changes);
END
$$;

-- Putting triggers on the application's tables, and granting access to the log.

-- Made from names, so that it outlives a dump and restore. The trigger and its function are named after it.
CREATE OR REPLACE FUNCTION bloomgate.source_id(root oid, columns name[]) RETURNS bigint LANGUAGE sql STABLE AS $$
  SELECT ('x1' || left(encode(sha256(convert_to((ARRAY[nspname, relname] || columns)::text, 'UTF8')), 'hex'), 15))
         ::bit(64)::bigint
  FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE pg_class.oid = root
$$;

-- SQL for the key of a row. concat() uses a type's output function, never a cast that someone else could define.
CREATE OR REPLACE FUNCTION bloomgate.key_expression(row_name text, columns name[]) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
  SELECT format('CASE WHEN %s THEN %s END',
    string_agg(format('%s.%I IS NOT NULL', row_name, key), ' AND ' ORDER BY place),
    string_agg(format(
      CASE WHEN cardinality(columns) = 1 THEN 'concat(%s.%I)'
           ELSE $part$replace(replace(concat(%s.%I) COLLATE "C", E'\\', E'\\\\'), E'\t', E'\\t')$part$ END,
      row_name, key), $tab$ || E'\t' || $tab$ ORDER BY place))
  FROM unnest(columns) WITH ORDINALITY AS keys (key, place)
$$;

-- The trigger's code. Nothing is written inside its EXCEPTION block, so it uses up no subtransaction IDs.
CREATE OR REPLACE FUNCTION bloomgate.trigger_body(id bigint, columns name[]) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE WHEN columns = '{}' THEN format($body$
BEGIN
  INSERT INTO bloomgate.change_log VALUES (pg_current_xact_id(), %s, '0', '');
  RETURN NULL;
END $body$, id) ELSE format($body$
DECLARE
  old_key text;
  new_key text;
BEGIN
  BEGIN
    old_key := %2$s;
    new_key := %3$s;
  EXCEPTION
    WHEN undefined_column THEN  -- renamed or dropped, which gateways see for themselves
      RETURN NULL;
    WHEN datatype_mismatch THEN  -- retyped since this session planned the lines above
      BEGIN
        EXECUTE %4$L INTO old_key, new_key USING OLD, NEW;
      EXCEPTION WHEN undefined_column THEN
        RETURN NULL;
      END;
  END;
  IF old_key IS NULL THEN
    INSERT INTO bloomgate.change_log VALUES (pg_current_xact_id(), %1$s, '1', new_key);
  ELSIF new_key IS NULL THEN
    INSERT INTO bloomgate.change_log VALUES (pg_current_xact_id(), %1$s, '-1', old_key);
  ELSIF old_key = new_key THEN
    INSERT INTO bloomgate.change_log VALUES (pg_current_xact_id(), %1$s, '0', new_key);
  ELSE
    INSERT INTO bloomgate.change_log
    VALUES (pg_current_xact_id(), %1$s, '-1', old_key), (pg_current_xact_id(), %1$s, '1', new_key);
  END IF;
  RETURN NULL;
END $body$, id, bloomgate.key_expression('OLD', columns), bloomgate.key_expression('NEW', columns),
    format('SELECT %s, %s', bloomgate.key_expression('($1)', columns), bloomgate.key_expression('($2)', columns))) END
$$;

-- Why the table's changes are not all logged, or NULL if they are.
CREATE OR REPLACE FUNCTION bloomgate.problem(root oid, columns name[]) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
  id     bigint := bloomgate.source_id(root, columns);
  logger name := 'bloomgate_' || to_hex(id);
  logger_oid oid := to_regproc('bloomgate.' || logger);
  mend   text := ': run "bloomgate install"';
BEGIN
  RETURN coalesce(
    (SELECT format('%s is not a plain or partitioned table, so it cannot be followed: set "feed": "none"', oid::regclass)
     FROM bloomgate.members(root) JOIN pg_class ON oid = member WHERE relkind NOT IN ('r', 'p') LIMIT 1),
    (SELECT format(CASE WHEN tgname IS NULL THEN 'table %s has no trigger that logs (%s)'
                        ELSE 'the trigger on %s that logs (%s) is disabled or altered' END,
                   member::regclass, array_to_string(columns, ', ')) || mend
     FROM bloomgate.members(root) LEFT JOIN pg_trigger ON tgrelid = member AND tgname = logger
     -- 29: after each row's insert, update or delete
     WHERE (tgenabled = 'A' AND tgtype = 29 AND tgfoid = logger_oid AND tgqual IS NULL AND tgattr = '') IS NOT TRUE
     LIMIT 1),
    (SELECT format('%s still logs its changes as those of %s', tgrelid::regclass, root::regclass) || mend
     FROM pg_trigger WHERE tgfoid = logger_oid AND tgrelid NOT IN (SELECT member FROM bloomgate.members(root)) LIMIT 1),
    (SELECT format('the trigger function of %s is altered or outdated', root::regclass) || mend
     FROM pg_proc WHERE oid = logger_oid AND NOT (prosecdef AND prosrc = bloomgate.trigger_body(id, columns))));
END
$$;

-- Makes a table log its keys. Each name comes as typed and as SQL would fold it; the first that exists counts.
-- Returns what it did, or NULL if all was in order.
CREATE OR REPLACE FUNCTION bloomgate.watch(table_as_typed text, table_folded text, as_typed name[], folded name[])
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  root    regclass := coalesce(to_regclass(table_as_typed), table_folded::regclass);
  columns name[] := ARRAY(
    SELECT (SELECT attname FROM pg_attribute WHERE attrelid = root AND attname IN (typed, lower) AND attnum > 0
            ORDER BY attname <> typed LIMIT 1)
    FROM unnest(as_typed, folded) AS spellings (typed, lower));
  id      bigint := bloomgate.source_id(root, columns);
  logger  name := 'bloomgate_' || to_hex(id);
  target  regclass;
BEGIN
  IF array_position(columns, NULL) IS NOT NULL THEN
    RAISE EXCEPTION 'table % has no column %', root, as_typed[array_position(columns, NULL)];
  END IF;
  IF bloomgate.problem(root, columns) IS NULL THEN RETURN NULL; END IF;

  EXECUTE format('DROP FUNCTION IF EXISTS bloomgate.%I() CASCADE', logger);
  EXECUTE format('CREATE FUNCTION bloomgate.%I() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER '
                 'SET search_path = pg_catalog, pg_temp AS %L', logger, bloomgate.trigger_body(id, columns));
  -- Whoever adds a partition needs this. Without USAGE on the schema it gives nothing else.
  EXECUTE format('GRANT EXECUTE ON FUNCTION bloomgate.%I() TO PUBLIC', logger);
  -- Partitions, present and future, get the trigger from their parent. Inheritance children do not.
  FOR target IN SELECT DISTINCT member FROM bloomgate.members(root) JOIN pg_class ON oid = member
                WHERE relkind IN ('r', 'p') AND (member = root OR NOT relispartition) LOOP
    EXECUTE format('CREATE TRIGGER %1$I AFTER INSERT OR UPDATE OR DELETE ON %2$s '
                   'FOR EACH ROW EXECUTE FUNCTION bloomgate.%1$I()', logger, target);
    -- ALWAYS: for rows that arrive by logical replication too.
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', target, logger);
  END LOOP;
  IF bloomgate.problem(root, columns) IS NOT NULL THEN RAISE EXCEPTION '%', bloomgate.problem(root, columns); END IF;
  RETURN format('put a trigger on %s that logs %s', root,
                CASE WHEN columns = '{}' THEN 'any change' ELSE format('(%s)', array_to_string(columns, ', ')) END);
END
$$;

CREATE OR REPLACE FUNCTION bloomgate.is_reader(role name) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT has_schema_privilege(role, 'bloomgate', 'USAGE')
     AND bool_and(has_table_privilege(role, 'bloomgate.' || relation, privilege))
  FROM unnest('{change_log, feed_state, valid_state}'::text[]) relation,
       unnest('{SELECT, INSERT, UPDATE, DELETE}'::text[]) privilege
$$;

-- Lets a gateway's role read, prune and reseed the log, and send messages.
CREATE OR REPLACE FUNCTION bloomgate.grant_reader(role name) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
  IF bloomgate.is_reader(role) THEN RETURN NULL; END IF;
  EXECUTE format('GRANT USAGE ON SCHEMA bloomgate TO %I', role);
  EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE '
                 'ON bloomgate.change_log, bloomgate.feed_state, bloomgate.valid_state TO %I', role);
  IF NOT bloomgate.is_reader(role) THEN RAISE EXCEPTION 'only the owner of the schema bloomgate can grant it'; END IF;
  RETURN format('let the role %I use the feed', role);
END
$$;

-- pg_dump fails on a table that it cannot read. So a watched table's owner may read the log, for as long as it can
-- read every watched table and the log tells it nothing new.
CREATE OR REPLACE FUNCTION bloomgate.grant_owners() RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
  role      name;
  reads_all boolean;
BEGIN
  FOR role, reads_all IN
    WITH watched AS (
      SELECT pg_class.oid, relowner FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid
      JOIN pg_class ON pg_class.oid = tgrelid WHERE pronamespace = 'bloomgate'::regnamespace AND tgparentid = 0)
    SELECT pg_get_userbyid(owned.relowner), bool_and(has_table_privilege(owned.relowner, other.oid, 'SELECT'))
    FROM watched owned, watched other GROUP BY 1
  LOOP
    CONTINUE WHEN bloomgate.is_reader(role) OR reads_all = has_table_privilege(role, 'bloomgate.change_log', 'SELECT');
    IF reads_all THEN
      EXECUTE format('GRANT USAGE ON SCHEMA bloomgate TO %I', role);
      EXECUTE format('GRANT SELECT ON bloomgate.change_log, bloomgate.feed_state TO %I', role);
      RETURN NEXT format('let the role %I read the log, so that its pg_dump works', role);
    ELSE
      EXECUTE format('REVOKE SELECT ON bloomgate.change_log, bloomgate.feed_state FROM %I', role);
      CONTINUE WHEN has_table_privilege(role, 'bloomgate.change_log', 'SELECT');
      RETURN NEXT format('closed the log to the role %I, which cannot read every watched table', role);
    END IF;
  END LOOP;
END
$$;

-- Access is decided by USAGE on the schema and by the tables' privileges, whatever the default privileges are.
-- Trigger functions are left alone: a grant would change their fingerprints, and make gateways load again.
DO $$
BEGIN
  EXECUTE (SELECT format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', string_agg(oid::regprocedure::text, ', '))
           FROM pg_proc WHERE pronamespace = 'bloomgate'::regnamespace AND prorettype <> 'trigger'::regtype
             AND prokind = 'f');
END
$$;

DO $$ BEGIN
  EXECUTE format('COMMENT ON SCHEMA bloomgate IS %L', 'bloomgate change feed 497b10fbfc74e23e/' || hashtext(concat(
    (SELECT string_agg(prosrc, '' ORDER BY proname) FROM pg_proc
     WHERE pronamespace = to_regnamespace('bloomgate') AND prorettype <> 'trigger'::regtype),
    (SELECT string_agg(relname, '' ORDER BY relname) FROM pg_class WHERE relnamespace = to_regnamespace('bloomgate')))));
END $$;
COMMIT;

BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '200ms';
SET LOCAL client_min_messages = warning;
DO $$ BEGIN PERFORM pg_advisory_xact_lock(hashtextextended('bloomgate.install', 0)); END $$;
SELECT bloomgate.watch('"products"', '"products"', '{"id"}', '{"id"}');
COMMIT;

BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '200ms';
SET LOCAL client_min_messages = warning;
DO $$ BEGIN PERFORM pg_advisory_xact_lock(hashtextextended('bloomgate.install', 0)); END $$;
SELECT bloomgate.grant_reader('gateway');
COMMIT;

BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '200ms';
SET LOCAL client_min_messages = warning;
DO $$ BEGIN PERFORM pg_advisory_xact_lock(hashtextextended('bloomgate.install', 0)); END $$;
SELECT bloomgate.grant_owners();
COMMIT;

BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '200ms';
SET LOCAL client_min_messages = warning;
DO $$ BEGIN PERFORM pg_advisory_xact_lock(hashtextextended('bloomgate.install', 0)); END $$;
SELECT bloomgate.reseed();
COMMIT;
