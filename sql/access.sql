-- Who may use the log.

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
      JOIN pg_class ON pg_class.oid = tgrelid
      WHERE pronamespace = 'bloomgate'::regnamespace AND proname ^@ 'bloomgate_' AND tgparentid = 0)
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
