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
