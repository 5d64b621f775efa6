# Alert rules for Prometheus: one for each kind of problem that the status page and bloomgate status show.
# To test them: promtool test rules alerts_test.yml
groups:
  - name: bloomgate
    rules:
      - alert: BloomgateFailing
        expr: bloomgate_problem{kind="failing"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Over 5 % of the requests that need the origin or PostgreSQL fail there.

      - alert: BloomgateRouteNotProtecting
        expr: bloomgate_problem{kind="not_protecting"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Absent keys are getting past the filter. bloomgate status says why.

      - alert: BloomgateFeedDown
        expr: bloomgate_problem{kind="feed_down"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The change feed is down, so PostgreSQL or the origin decides every request.

      - alert: BloomgateSetupFault
        expr: bloomgate_problem{kind="setup_fault"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A table, a trigger or a privilege is missing. Run bloomgate check.

      - alert: BloomgateNotReady
        expr: bloomgate_problem{kind="not_ready"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The first load has not finished. See bloomgate status.

      - alert: BloomgateRefusing
        expr: bloomgate_problem{kind="refusing"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5 % of the requests that need the origin or PostgreSQL are refused for overload.

      - alert: BloomgateBackendDown
        expr: bloomgate_problem{kind="backend_down"} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A backend of the origin does not answer. bloomgate status names it.

      - alert: BloomgateDatabaseSlow
        expr: bloomgate_problem{kind="feed_slow"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: PostgreSQL answers polls too slowly, so requests wait or go to the origin.

      - alert: BloomgateOutdatedHits
        expr: bloomgate_problem{kind="outdated_hits"} == 1
        labels: {severity: warning}
        annotations:
          summary: The audit found a cached answer outdated. bloomgate status names the URL and the field.

      - alert: BloomgateNotStoring
        expr: bloomgate_problem{kind="not_storing"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A route stores only answers that have the origin's own lifetime. bloomgate status gives the mend.

      - alert: BloomgateOddKeys
        expr: bloomgate_problem{kind="odd_keys"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Most of a route's keys have a form that the filter cannot judge. See pattern and path.

      - alert: BloomgateObserveDisagrees
        expr: bloomgate_problem{kind="disagreements"} == 1
        labels: {severity: warning}
        annotations:
          summary: Enforcing would have changed an answer. bloomgate status says which.

      - alert: BloomgateOriginDisagrees
        expr: bloomgate_problem{kind="exceptions"} == 1
        labels: {severity: warning}
        annotations:
          summary: The origin serves keys that the table lacks. See extra_keys and except.

      - alert: BloomgateModeSwitched
        expr: bloomgate_problem{kind="switched"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A route has been switched away from its configured mode for an hour. Lift the switch, or change the config.

      - alert: BloomgateSwitchNotShared
        expr: bloomgate_problem{kind="switch_not_shared"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A switch of mode has reached only this replica, and would not outlast its restart.

      - alert: BloomgateReplicasDiffer
        expr: bloomgate_problem{kind="replicas_differ"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Replicas run a route in different modes.

      - alert: BloomgateRebuildFailing
        expr: bloomgate_problem{kind="rebuild_failed"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The latest filter could not be built or verified.

      - alert: BloomgateFalsePositivesHigh
        expr: bloomgate_problem{kind="false_positives"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The filter has outgrown its size, and no rebuild has replaced it.

      - alert: BloomgateFeedLogLarge
        expr: bloomgate_problem{kind="feed_log_large"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The feed's log is over 2 GB. Look for a long transaction that holds back pruning or vacuum.

      - alert: BloomgateRedisDown
        expr: bloomgate_problem{kind="redis_down"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Redis is down, so each replica caches in its memory alone.

      - alert: BloomgateConfigRefused
        expr: bloomgate_problem{kind="config_refused"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A reload was refused, so the config file differs from what is running.
