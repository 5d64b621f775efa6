-- Putting a trigger on each of the application's tables. One trigger logs every column that any gateway's key uses.

-- Made from names, so that it outlives a dump and restore. The trigger and its function are named after it.
CREATE OR REPLACE FUNCTION bloomgate.table_id(root oid) RETURNS bigint LANGUAGE sql STABLE AS $$
  SELECT ('x2' || left(encode(sha256(convert_to(ARRAY[nspname, relname]::text, 'UTF8')), 'hex'), 15))::bit(64)::bigint
  FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE pg_class.oid = root
$$;

-- A table with its partitions and inheritance children, and the transaction that linked each.
CREATE OR REPLACE FUNCTION bloomgate.members(root oid) RETURNS TABLE (member oid, link xid) LANGUAGE sql STABLE AS $$
  WITH RECURSIVE tree (member, link) AS (
    SELECT root, NULL::xid
    UNION ALL
    SELECT child.* FROM tree, LATERAL (SELECT inhrelid, xmin FROM pg_inherits WHERE inhparent = member OFFSET 0) child)
  SELECT * FROM tree
$$;

-- A logged column: its name and, for a virtual one, which triggers see as NULL, the SQL that computes it.
-- NULL if the table has no such column.
CREATE OR REPLACE FUNCTION bloomgate.describe_column(relation oid, wanted name) RETURNS jsonb LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC AS $$
  SELECT jsonb_strip_nulls(jsonb_build_object('name', attname, 'virtual',
    (SELECT format('CAST(%s AS %s)', pg_get_expr(adbin, adrelid), format_type(atttypid, atttypmod))
     FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum AND attgenerated = 'v')))
  FROM pg_attribute WHERE attrelid = relation AND attname = wanted AND attnum > 0
$$;

-- A trigger function's first line is a comment that holds JSON:
--   columns  what it logs, in order. A column keeps its place for good; one that is gone leaves {}.
--   xid      the transaction that wrote the function
--   since    the transaction since which it has logged without a break
CREATE OR REPLACE FUNCTION bloomgate.heading(code text) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE WHEN code ^@ '-- {"' THEN substr(split_part(code, E'\n', 1), 4)::jsonb END
$$;

-- Stays the same when bloomgate.watch() adds a column, and differs after any other change to the function.
CREATE OR REPLACE FUNCTION bloomgate.logging_since(heading jsonb, written_by xid) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE WHEN heading->>'xid' = written_by::text THEN heading->>'since' ELSE written_by::text END
$$;

-- Where each of these columns is among those that the table's trigger logs, from 0.
CREATE OR REPLACE FUNCTION bloomgate.places(root oid, columns name[]) RETURNS bigint[] LANGUAGE sql STABLE AS $$
  SELECT ARRAY(
    SELECT (SELECT min(place) - 1 FROM pg_proc,
              jsonb_array_elements(bloomgate.heading(prosrc)->'columns') WITH ORDINALITY AS logged (entry, place)
            WHERE oid = to_regproc('bloomgate.bloomgate_' || to_hex(bloomgate.table_id(root)))
              AND entry = bloomgate.describe_column(root, key))
    FROM unnest(columns) key)
$$;

-- SQL for a row's logged columns as text. A record is written by its types' output functions, never by a cast that
-- someone else could define.
CREATE OR REPLACE FUNCTION bloomgate.record_expression(row_name text, columns jsonb) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
  SELECT format('ROW(%s)::pg_catalog.text', string_agg(
    CASE WHEN entry ? 'virtual' THEN format('(SELECT %s FROM (SELECT %s.*) stored)', entry->>'virtual', row_name)
         WHEN entry ? 'name' THEN format('%s.%I', row_name, entry->>'name')
         ELSE 'NULL::pg_catalog.text' END, ', ' ORDER BY place))
  FROM jsonb_array_elements(columns) WITH ORDINALITY AS logged (entry, place)
$$;

-- The slow way to the same text, for when a column was retyped, renamed or dropped under the trigger. A column that
-- cannot be read is logged as NULL: gateways that use it see that for themselves, and the others lose nothing.
CREATE OR REPLACE FUNCTION bloomgate.read_record(written anyelement, columns jsonb) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  entry  jsonb;
  one    text;
  fields text[] := '{}';
BEGIN
  FOR entry IN SELECT jsonb_array_elements(columns) LOOP
    BEGIN
      EXECUTE 'SELECT ' || bloomgate.record_expression('($1)', jsonb_build_array(entry)) INTO one USING written;
    EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception THEN
      one := '()';
    END;
    fields := fields || substr(one, 2, length(one) - 2);
  END LOOP;
  RETURN '(' || array_to_string(fields, ',') || ')';
END
$$;

-- The trigger's code after its heading. It runs with its owner's rights and the writer's search_path, since setting
-- another would add a quarter to its cost. So every function, operator and type is named with its schema.
-- Nothing is written inside an EXCEPTION block, so it uses up no subtransaction IDs.
CREATE OR REPLACE FUNCTION bloomgate.trigger_body(id bigint, columns jsonb) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT format($body$
#variable_conflict use_column
DECLARE
  old_record pg_catalog.text;
  new_record pg_catalog.text;
BEGIN
  IF TG_OP OPERATOR(pg_catalog.=) 'INSERT' THEN
    BEGIN
      new_record := %3$s;
    EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception THEN
      new_record := bloomgate.read_record(NEW, %4$L);
    END;
    INSERT INTO bloomgate.change_log VALUES (pg_catalog.pg_current_xact_id(), '%1$s', '1', new_record);
    RETURN NULL;
  END IF;
  BEGIN
    old_record := %2$s;
    new_record := %3$s;
  EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception THEN
    old_record := bloomgate.read_record(OLD, %4$L);
    new_record := bloomgate.read_record(NEW, %4$L);
  END;
  IF TG_OP OPERATOR(pg_catalog.=) 'DELETE' THEN
    INSERT INTO bloomgate.change_log VALUES (pg_catalog.pg_current_xact_id(), '%1$s', '-1', old_record);
  ELSIF old_record OPERATOR(pg_catalog.=) new_record THEN
    INSERT INTO bloomgate.change_log VALUES (pg_catalog.pg_current_xact_id(), '%1$s', '0', new_record);
  ELSE
    INSERT INTO bloomgate.change_log
    VALUES (pg_catalog.pg_current_xact_id(), '%1$s', '0', old_record OPERATOR(pg_catalog.||) new_record);
  END IF;
  RETURN NULL;
END $body$, id, bloomgate.record_expression('OLD', columns), bloomgate.record_expression('NEW', columns), columns)
$$;

-- A trigger runs as its function's owner. If that role could not write to the log, every write would fail.
CREATE OR REPLACE FUNCTION bloomgate.may_log(role oid) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT has_schema_privilege(role, relnamespace, 'USAGE') AND has_table_privilege(role, oid, 'INSERT')
  FROM pg_class WHERE oid = 'bloomgate.change_log'::regclass
$$;

-- Why changes to these columns of the table are not all logged, or NULL if they are.
CREATE OR REPLACE FUNCTION bloomgate.problem(root oid, columns name[]) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
  id         bigint := bloomgate.table_id(root);
  logger     name := 'bloomgate_' || to_hex(id);
  logger_oid oid := to_regproc('bloomgate.' || logger);
  members    oid[] := ARRAY(SELECT member FROM bloomgate.members(root));
  mend       text := ': run "bloomgate install"';
BEGIN
  RETURN coalesce(
    (SELECT format('%s is not a plain or partitioned table, so it cannot be followed: set "feed": "none"', oid::regclass)
     FROM pg_class WHERE oid = ANY (members) AND relkind NOT IN ('r', 'p') LIMIT 1),
    (SELECT format('%s computes the column %I differently from %s, so it cannot be followed: make the column STORED',
                   attrelid::regclass, attname, root::regclass)
     FROM pg_attribute WHERE attrelid = ANY (members) AND attname = ANY (columns) AND CASE WHEN attgenerated = 'v'
       THEN bloomgate.describe_column(attrelid, attname) <> bloomgate.describe_column(root, attname) END LIMIT 1),
    (SELECT format(CASE WHEN tgname IS NULL THEN 'table %s has no trigger that logs its changes'
                        ELSE 'the trigger on %s that logs its changes is disabled or altered' END,
                   member::regclass) || mend
     FROM unnest(members) member LEFT JOIN pg_trigger ON tgrelid = member AND tgname = logger
     -- 29: after each row's insert, update or delete
     WHERE (tgenabled = 'A' AND tgtype = 29 AND tgfoid = logger_oid AND tgqual IS NULL AND tgattr = '') IS NOT TRUE
     LIMIT 1),
    (SELECT format('%s still logs its changes as those of %s', tgrelid::regclass, root::regclass) || mend
     FROM pg_depend JOIN pg_trigger ON classid = 'pg_trigger'::regclass AND pg_trigger.oid = objid
     WHERE refclassid = 'pg_proc'::regclass AND refobjid = logger_oid AND tgrelid <> ALL (members) LIMIT 1),
    (SELECT format('the trigger function of %s is altered or outdated', root::regclass) || mend
     FROM pg_proc WHERE oid = logger_oid AND (prosecdef AND bloomgate.may_log(proowner) AND prosrc =
       format('-- %s%s', bloomgate.heading(prosrc), bloomgate.trigger_body(id, bloomgate.heading(prosrc)->'columns'))
     ) IS NOT TRUE),
    (SELECT format('table %s has no trigger that logs (%s)', root::regclass, array_to_string(columns, ', ')) || mend
     WHERE array_position(bloomgate.places(root, columns), NULL) IS NOT NULL));
END
$$;

-- Format 1 had a trigger and a function for each key. These are left, each with its table and its key's columns.
CREATE OR REPLACE FUNCTION bloomgate.old_triggers() RETURNS TABLE (root regclass, logger regprocedure, columns name[])
LANGUAGE sql STABLE AS $$
  SELECT tgrelid, tgfoid, ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = tgrelid AND attnum > 0
                                AND strpos(prosrc, format(' OLD.%I IS NOT NULL', attname)) > 0 ORDER BY attnum)
  FROM pg_proc JOIN pg_trigger own ON tgfoid = pg_proc.oid
  WHERE pronamespace = 'bloomgate'::regnamespace AND proname ^@ 'bloomgate_1' AND NOT EXISTS (
    SELECT FROM pg_inherits JOIN pg_trigger parent ON parent.tgrelid = inhparent
    WHERE inhrelid = own.tgrelid AND parent.tgfoid = own.tgfoid)
$$;

-- Makes a table log these columns, besides those that it logs already. Returns what it did, or NULL if all was in order.
CREATE OR REPLACE FUNCTION bloomgate.watch(root regclass, columns name[]) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  id        bigint := bloomgate.table_id(root);
  logger    name := 'bloomgate_' || to_hex(id);
  is_intact boolean := bloomgate.problem(root, '{}') IS NULL;
  own_xid   text;
  since     text;
  before    jsonb;
  logged    jsonb;
  old       record;
  key       name;
  target    regclass;
BEGIN
  SELECT bloomgate.heading(prosrc)->'columns', bloomgate.logging_since(bloomgate.heading(prosrc), xmin)
  INTO before, since FROM pg_proc WHERE oid = to_regproc('bloomgate.' || logger);
  SELECT coalesce(jsonb_agg(coalesce(bloomgate.describe_column(root, entry->>'name'), '{}') ORDER BY place), '[]')
  INTO logged FROM jsonb_array_elements(before) WITH ORDINALITY AS entries (entry, place);
  FOR old IN SELECT * FROM bloomgate.old_triggers() found WHERE found.root = watch.root LOOP
    columns := columns || old.columns;
    is_intact := false;
    EXECUTE format('DROP FUNCTION %s CASCADE', old.logger);
  END LOOP;
  FOREACH key IN ARRAY columns LOOP
    CONTINUE WHEN logged @> jsonb_build_array(jsonb_build_object('name', key));
    logged := logged || bloomgate.describe_column(root, key);
  END LOOP;

  IF NOT is_intact OR logged <> before THEN
    IF NOT bloomgate.may_log(quote_ident(current_user)::regrole) THEN
      RAISE insufficient_privilege USING MESSAGE = format('role %I may not write to the change log', current_user);
    END IF;
    own_xid := pg_current_xact_id()::xid;
    IF is_intact THEN
      -- No transaction may go on that has written rows without the new columns.
      EXECUTE format('LOCK %s IN SHARE ROW EXCLUSIVE MODE', root);
    ELSE
      EXECUTE format('DROP FUNCTION IF EXISTS bloomgate.%I() CASCADE', logger);
      since := own_xid;
    END IF;
    EXECUTE format('CREATE OR REPLACE FUNCTION bloomgate.%I() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER '
                   '%s AS %L', logger,
                   -- The SQL of a virtual column names no schemas.
                   CASE WHEN logged @? '$[*].virtual' THEN 'SET search_path = pg_catalog, pg_temp' END,
                   format('-- %s%s', jsonb_build_object('columns', logged, 'xid', own_xid, 'since', since),
                          bloomgate.trigger_body(id, logged)));
  END IF;
  IF NOT is_intact THEN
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
  END IF;
  IF bloomgate.problem(root, columns) IS NOT NULL THEN RAISE EXCEPTION '%', bloomgate.problem(root, columns); END IF;
  IF own_xid IS NULL THEN RETURN NULL; END IF;
  RETURN format('put a trigger on %s that logs %s', root, coalesce(
    (SELECT '(' || string_agg(entry->>'name', ', ') || ')' FROM jsonb_array_elements(logged) entry), 'any change'));
END
$$;

-- The same by names from a config. Each comes as typed and as SQL would fold it; the first that exists counts.
CREATE OR REPLACE FUNCTION bloomgate.watch(table_as_typed text, table_folded text, as_typed name[], folded name[])
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  root    regclass := coalesce(to_regclass(table_as_typed), table_folded::regclass);
  columns name[] := ARRAY(
    SELECT (SELECT attname FROM pg_attribute WHERE attrelid = root AND attname IN (typed, lower) AND attnum > 0
            ORDER BY attname <> typed LIMIT 1)
    FROM unnest(as_typed, folded) AS spellings (typed, lower));
BEGIN
  IF array_position(columns, NULL) IS NOT NULL THEN
    RAISE EXCEPTION 'table % has no column %', root, as_typed[array_position(columns, NULL)];
  END IF;
  RETURN bloomgate.watch(root, columns);
END
$$;

-- Replaces format 1's triggers on this role's tables, which other gateways may use. The tables share one lock
-- timeout, since each stays locked while the next is waited for.
CREATE OR REPLACE FUNCTION bloomgate.upgrade_triggers(max_tables integer DEFAULT NULL) RETURNS SETOF text
LANGUAGE plpgsql AS $$
DECLARE
  roots regclass[] := ARRAY(
    SELECT DISTINCT root FROM bloomgate.old_triggers() JOIN pg_class ON pg_class.oid = root
    JOIN pg_proc ON pg_proc.oid = logger WHERE pg_has_role(relowner, 'USAGE') AND pg_has_role(proowner, 'USAGE')
      AND NOT EXISTS (SELECT FROM bloomgate.members(root) JOIN pg_class child ON child.oid = member
                      WHERE child.relkind NOT IN ('r', 'p'))
    LIMIT max_tables);
BEGIN
  IF roots = '{}' THEN RETURN; END IF;
  PERFORM set_config('lock_timeout', greatest(200 / cardinality(roots), 1)::text, true);
  RETURN QUERY SELECT bloomgate.watch(root, '{}') FROM unnest(roots) root;
END
$$;
