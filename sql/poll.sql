-- How gateways read the log. The planner settings keep every plan on its index, whatever the statistics say.
--
-- A gateway polls with a prepared statement of its own making, which reads changes() and names every watched table
-- and trigger function. PostgreSQL plans it again when any of them is altered, and plan_id() shows that. Only then
-- does the gateway ask for a report(), which walks the catalog.

CREATE OR REPLACE FUNCTION bloomgate.replace_untranslatable(original text) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
  PERFORM convert_to(original, 'UTF8');
  RETURN original;
EXCEPTION WHEN untranslatable_character THEN
  IF length(original) = 1 THEN RETURN '?'; END IF;
  RETURN bloomgate.replace_untranslatable(left(original, length(original) / 2))
      || bloomgate.replace_untranslatable(substr(original, length(original) / 2 + 1));
END
$$;

CREATE OR REPLACE FUNCTION bloomgate.is_all_translatable() RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
  SELECT getdatabaseencoding() IN ('UTF8', 'SQL_ASCII', 'LATIN1') FROM (VALUES (1)) folded_when_planned
$$;

-- Some encodings hold characters that UTF-8 lacks. No request can name such a key, but sending it would fail.
CREATE OR REPLACE FUNCTION bloomgate.sendable(original text) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT CASE WHEN bloomgate.is_all_translatable() THEN original ELSE bloomgate.replace_untranslatable(original) END
$$;

-- The log rows that `until` sees and `since` does not.
CREATE OR REPLACE FUNCTION bloomgate.changes(since pg_snapshot, until pg_snapshot)
RETURNS SETOF bloomgate.change_log LANGUAGE sql STABLE AS $$
  SELECT xid, source, delta, bloomgate.sendable(key) FROM bloomgate.change_log
  WHERE xid >= pg_snapshot_xmax(since) AND xid < pg_snapshot_xmax(until) AND pg_visible_in_snapshot(xid, until)
  UNION ALL
  SELECT xid, source, delta, bloomgate.sendable(key) FROM bloomgate.change_log
  WHERE xid = ANY (ARRAY(SELECT was_open FROM pg_snapshot_xip(since) was_open
                         WHERE pg_visible_in_snapshot(was_open, until)))
$$;

-- Each source of those rows, with its transactions. It skips through the index, so a bulk change costs one step.
CREATE OR REPLACE FUNCTION bloomgate.writers(since pg_snapshot, until pg_snapshot)
RETURNS TABLE (source bigint, xids xid8[]) LANGUAGE sql STABLE AS $$
  WITH RECURSIVE step (xid, source, last) AS (
    SELECT pg_snapshot_xmax(since), -1::bigint, pg_snapshot_xmax(until)
    UNION ALL
    SELECT was_open, -1, was_open FROM pg_snapshot_xip(since) was_open WHERE pg_visible_in_snapshot(was_open, until)
    UNION ALL
    SELECT next.*, last FROM step, LATERAL (
      SELECT log.xid, log.source FROM bloomgate.change_log log
      WHERE (log.xid, log.source) > (step.xid, step.source) AND log.xid <= last AND log.xid < pg_snapshot_xmax(until)
      ORDER BY 1, 2 LIMIT 1) next)
  SELECT source, array_agg(xid) FROM step WHERE source >= 0 GROUP BY source
$$;

-- The table that bears the source's name now.
CREATE OR REPLACE FUNCTION bloomgate.root(source bloomgate.watched_source) RETURNS oid LANGUAGE sql STABLE AS $$
  SELECT coalesce(to_regclass(source.table_as_typed), to_regclass(source.table_folded))::oid
$$;

-- Each source's fingerprint and layout. OFFSET 0 has each name looked up only once.
-- The fingerprint differs whenever rows may have changed with no trigger firing: TRUNCATE, a rewrite, a swap by rename,
-- ATTACH PARTITION, or any change to the key columns, the triggers or their function. It also differs once a new schema
-- comes first in the search path, since a table made there would take over the name.
-- The layout differs once any column is added, dropped, renamed or altered, or a label of its enum is. That changes every
-- row, but no stored key.
CREATE OR REPLACE FUNCTION bloomgate.survey(sources bloomgate.watched_source[])
RETURNS TABLE (place bigint, fingerprint text, layout text) LANGUAGE sql STABLE AS $$
  SELECT place, concat_ws('/',
    (SELECT concat(bloomgate.logging_since(heading, xmin), '/',
                   ARRAY(SELECT heading->'columns' @> jsonb_build_array(jsonb_build_object('name', key))
                         FROM unnest(columns) key),
                   CASE WHEN EXISTS (SELECT FROM jsonb_array_elements(heading->'columns') entry
                                     WHERE entry ? 'virtual' AND entry->>'name' = ANY (columns))
                        THEN concat(xmin, '/', layout) END)
     FROM (SELECT xmin, bloomgate.heading(prosrc) AS heading FROM pg_proc WHERE oid = logger_oid OFFSET 0) code),
    (SELECT 'can be hidden' FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
     WHERE pg_class.oid = root AND nspname <> current_schema() AND cardinality(parse_ident(table_as_typed)) = 1),
    (SELECT count(*) FROM pg_depend WHERE refclassid = 'pg_proc'::regclass AND refobjid = logger_oid),
    (SELECT sum(hashtextextended(concat(member, '/', link, '/',
       (SELECT relfilenode FROM pg_class WHERE oid = member), '/',
       (SELECT concat(xmin, tgenabled) FROM pg_trigger WHERE tgrelid = member AND tgname = logger),
       ARRAY(SELECT (SELECT concat(attnum, '/', xmin) FROM pg_attribute WHERE attrelid = member AND attname = key)
             FROM unnest(columns) key)), 0))
     FROM bloomgate.members(root))), layout
  FROM (SELECT ordinality AS place, columns, table_as_typed,
               bloomgate.root((id, table_as_typed, table_folded, columns)) AS root,
               ('bloomgate_' || to_hex(id))::name AS logger,
               to_regproc('bloomgate.bloomgate_' || to_hex(id))::oid AS logger_oid
        FROM unnest(sources) WITH ORDINALITY OFFSET 0) named,
       LATERAL (SELECT sum(hashtextextended(concat(attnum, '/', xmin, CASE WHEN atttypid >= 16384 THEN  -- not built in
                  ARRAY(SELECT enumlabel FROM pg_type t JOIN pg_enum ON enumtypid IN (t.oid, typelem, typbasetype)
                        WHERE t.oid = atttypid ORDER BY pg_enum.oid) END), 0))::text AS layout
                FROM pg_attribute WHERE attrelid = root AND attnum > 0) all_columns
$$;

CREATE OR REPLACE FUNCTION bloomgate.fingerprint(source bloomgate.watched_source) RETURNS text LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN (SELECT fingerprint FROM bloomgate.survey(ARRAY[source]));
END
$$;

-- Tells this database on this server from any other that a pooler or a name may lead to.
CREATE OR REPLACE FUNCTION bloomgate.server() RETURNS text LANGUAGE sql STABLE AS $$
  SELECT concat((date_part('epoch', pg_postmaster_start_time()) * 1e6::float8)::bigint, '.', oid)
  FROM pg_database WHERE datname = current_database()
$$;

-- Declared IMMUTABLE so that it runs when its caller is planned, and not again.
CREATE OR REPLACE FUNCTION bloomgate.plan_id() RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN concat(bloomgate.server(), ' ', gen_random_uuid());
END
$$;

-- The same news for a statement that may give no rows: the client gets a notice.
CREATE OR REPLACE FUNCTION bloomgate.announce_plan() RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RAISE INFO 'planned';
  RETURN true;
END
$$;

-- The feed's state and what is new since a snapshot, all as of one snapshot. The first row's key has these lines:
--   format, server, read-only, snapshot, epoch, horizon, a prepared transaction from before the epoch
--   fingerprint, layout   for each source
-- Log rows follow. A table with more than `max_changes` has instead one row without a transaction.
CREATE OR REPLACE FUNCTION bloomgate.report(since pg_snapshot, sources bloomgate.watched_source[], max_changes integer)
RETURNS SETOF bloomgate.change_log LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
SET row_security = off SET lock_timeout = '1s' AS $$
DECLARE
  until  pg_snapshot := pg_current_snapshot();
  wanted bigint[] := 0::bigint || ARRAY(SELECT DISTINCT id FROM unnest(sources));
  total  bigint;
  writer record;
BEGIN
  -- This also locks the log against TRUNCATE before the state is read.
  SELECT count(*) INTO total FROM (SELECT FROM bloomgate.changes(since, until) LIMIT max_changes) bounded;
  RETURN QUERY SELECT NULL::xid8, NULL::bigint, NULL::smallint,
    concat_ws(E'\t', bloomgate.feed_format(), bloomgate.server(), current_setting('default_transaction_read_only'), until,
      (SELECT concat_ws(E'\t', epoch, horizon,
                        (SELECT min(x::text) FROM unnest(prepared) x WHERE NOT pg_visible_in_snapshot(x, until)))
       FROM bloomgate.valid_state))
    || array_to_string(ARRAY(SELECT concat(E'\n', fingerprint, E'\t', layout) FROM bloomgate.survey(sources)
                             ORDER BY place), '');
  IF since IS NULL THEN
    RETURN;
  ELSIF max_changes = 0 THEN
    RETURN QUERY SELECT NULL::xid8, id, NULL::smallint, NULL::text FROM unnest(wanted) id;
  ELSIF total < max_changes THEN
    RETURN QUERY SELECT * FROM bloomgate.changes(since, until);
  ELSE
    FOR writer IN SELECT * FROM bloomgate.writers(since, until) WHERE source = ANY (wanted) LOOP
      SELECT count(*) INTO total FROM (
        SELECT FROM bloomgate.change_log WHERE xid = ANY (writer.xids) AND source = writer.source
        LIMIT max_changes + 1) bounded;
      IF total > max_changes THEN
        RETURN QUERY SELECT NULL::xid8, writer.source, NULL::smallint, NULL::text;
      ELSE
        RETURN QUERY SELECT xid, source, delta, bloomgate.sendable(key) FROM bloomgate.change_log
                     WHERE xid = ANY (writer.xids) AND source = writer.source;
      END IF;
    END LOOP;
  END IF;
END
$$;

-- Runs a gateway's statement behind a pooler, where each call may reach another backend. It gives no rows if this
-- backend has yet to prepare it and `statement` is NULL.
CREATE OR REPLACE FUNCTION bloomgate.run_prepared(id text, since text, statement text DEFAULT NULL)
RETURNS SETOF bloomgate.change_log LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
SET row_security = off SET lock_timeout = '1s' AS $$
DECLARE
  unused text;
BEGIN
  RETURN QUERY EXECUTE format('EXECUTE %I(%L)', 'bloomgate_' || id, since);
EXCEPTION WHEN syntax_error_or_access_rule_violation THEN  -- which is how a missing statement is reported here
  IF EXISTS (SELECT FROM pg_prepared_statements WHERE name = 'bloomgate_' || id) THEN RAISE; END IF;
  IF statement IS NULL THEN RETURN; END IF;
  FOR unused IN SELECT name FROM pg_prepared_statements WHERE name ^@ 'bloomgate_' ORDER BY prepare_time DESC OFFSET 31
  LOOP
    EXECUTE format('DEALLOCATE %I', unused);
  END LOOP;
  EXECUTE format('PREPARE %I AS %s', 'bloomgate_' || id, statement);
  RETURN QUERY SELECT * FROM bloomgate.run_prepared(id, since);
END
$$;
