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
