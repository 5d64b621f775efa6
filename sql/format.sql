-- Stops an install over something that this version of bloomgate does not know, and begins the upgrade of format 1.
DO $$
DECLARE
  retired regprocedure;
BEGIN
  IF to_regprocedure('bloomgate.feed_format()') IS NULL THEN
    IF to_regnamespace('bloomgate') IS NULL THEN
      CREATE SCHEMA bloomgate;
    ELSIF EXISTS (SELECT FROM pg_class WHERE relnamespace = to_regnamespace('bloomgate')) THEN
      RAISE EXCEPTION 'the schema bloomgate holds something other than the change feed: rename that schema';
    END IF;
  ELSIF bloomgate.feed_format() = 1 THEN
    -- The log keeps its columns, so format 1's triggers go on working until bloomgate.watch() replaces them.
    IF to_regclass('bloomgate.change_log') IS NOT NULL THEN TRUNCATE bloomgate.change_log; END IF;
    DROP INDEX IF EXISTS bloomgate.change_log_by_source;
    ALTER TABLE IF EXISTS bloomgate.feed_state ADD IF NOT EXISTS database_oid oid;
    -- Without these, a gateway that knows only format 1 finds its feed down, and trusts nothing.
    FOR retired IN SELECT oid FROM pg_proc WHERE pronamespace = 'bloomgate'::regnamespace AND proname = ANY (
      '{poll, report, changes, backend, fingerprint, survey, traits, source_id, key_expression, trigger_body, watch}')
    LOOP
      EXECUTE format('DROP FUNCTION %s', retired);
    END LOOP;
  ELSIF bloomgate.feed_format() <> 2 THEN
    RAISE EXCEPTION 'the installed change feed has format %, and this bloomgate knows format 2: upgrade bloomgate, '
      'or run "bloomgate uninstall" and then "bloomgate install"', bloomgate.feed_format();
  END IF;
END
$$;
