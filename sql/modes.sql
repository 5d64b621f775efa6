-- The switches of mode that operators have made. They are kept in a comment, which outlasts a crash and a failover as
-- an unlogged table would not, and which no publication for all tables sends to its subscribers.

CREATE OR REPLACE FUNCTION bloomgate.mode_switches() RETURNS text LANGUAGE sql AS $$
  SELECT coalesce(obj_description('bloomgate.mode_switches()'::regprocedure, 'pg_proc'), '')
$$;

-- False if they are no longer `expected`. Only a function's owner may comment on it, hence SECURITY DEFINER.
CREATE OR REPLACE FUNCTION bloomgate.replace_mode_switches(expected text, wanted text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF NOT bloomgate.is_reader(coalesce(nullif(current_setting('role'), 'none'), session_user)::name) THEN
    RAISE insufficient_privilege USING MESSAGE = 'only a gateway''s role may switch modes';
  END IF;
  PERFORM pg_advisory_xact_lock(hashtextextended('bloomgate.mode_switches', 0));
  IF bloomgate.mode_switches() IS DISTINCT FROM expected THEN RETURN false; END IF;
  EXECUTE format('COMMENT ON FUNCTION bloomgate.mode_switches() IS %L', wanted);
  RETURN true;
END
$$;
