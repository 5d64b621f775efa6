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
