# Alert rules for Prometheus. To test them: promtool test rules alerts_test.yml
groups:
  - name: bloomgate
    rules:
      - alert: BloomgateNotReady
        expr: bloomgate_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The first load has not finished. See bloomgate status.

      - alert: BloomgateRouteNotProtecting
        expr: bloomgate_route_protecting == 0 and ignoring (mode) bloomgate_route_mode{mode="enforce"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Absent keys are getting past the filter. bloomgate status says why.

      - alert: BloomgateFeedDown
        expr: bloomgate_feed_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The change feed is down, so PostgreSQL or the origin decides every request.

      - alert: BloomgateSetupFault
        expr: bloomgate_filter_setup_fault == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A table, a trigger or a privilege is missing. Run bloomgate check.

      - alert: BloomgateRebuildFailing
        expr: bloomgate_filter_last_build_passed == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The latest filter could not be built or verified.

      - alert: BloomgateFalsePositivesHigh
        expr: bloomgate_filter_false_positive_ratio > 4 * bloomgate_filter_target_false_positive_ratio
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The filter has outgrown its size, and no rebuild has replaced it.

      - alert: BloomgateFeedLogLarge
        expr: bloomgate_feed_log_bytes > 2 * 1024 ^ 3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The feed's log is over 2 GB. Look for a long transaction that holds back pruning or vacuum.

      - alert: BloomgateRedisDown
        expr: bloomgate_redis_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Redis is down, so each replica caches in its memory alone.

      - alert: BloomgateConfigRefused
        expr: bloomgate_config_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A reload was refused, so the config file differs from what is running.

      - alert: BloomgateErrorsHigh
        expr: |
          sum without (outcome) (rate(bloomgate_requests_total{outcome=~"error|shed"}[5m]))
            > 0.05 * sum without (outcome) (rate(bloomgate_requests_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5 % of requests fail or are shed.

      - alert: BloomgateOriginDisagrees
        expr: |
          sum without (event) (
            increase(bloomgate_events_total{event=~"disagreed_on_absence|probe_exception"}[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: The origin serves keys that the table lacks. See extra_keys and except.
