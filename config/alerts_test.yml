# In each test, the instance "sick" must alert and the instance "well" must not.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - {series: 'bloomgate_ready{instance="sick"}', values: 0x40}
      - {series: 'bloomgate_ready{instance="well"}', values: 1x40}
    alert_rule_test:
      - alertname: BloomgateNotReady
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: sick, severity: warning}
            exp_annotations:
              summary: The first load has not finished. See bloomgate status.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_route_protecting{instance="sick",route="p"}', values: 0x40}
      - {series: 'bloomgate_route_protecting{instance="well",route="p"}', values: 0x40}
      - {series: 'bloomgate_route_mode{instance="sick",route="p",mode="enforce"}', values: 1x40}
      - {series: 'bloomgate_route_mode{instance="well",route="p",mode="enforce"}', values: 0x40}
    alert_rule_test:
      - alertname: BloomgateRouteNotProtecting
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: sick, severity: critical, route: p}
            exp_annotations:
              summary: Absent keys are getting past the filter. bloomgate status says why.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_feed_up{instance="sick"}', values: 0x40}
      - {series: 'bloomgate_feed_up{instance="well"}', values: 1x29 0 1x10}
    alert_rule_test:
      - alertname: BloomgateFeedDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: sick, severity: critical}
            exp_annotations:
              summary: The change feed is down, so PostgreSQL or the origin decides every request.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_filter_setup_fault{instance="sick",key_set="p"}', values: 1x40}
      - {series: 'bloomgate_filter_setup_fault{instance="well",key_set="p"}', values: 0x40}
    alert_rule_test:
      - alertname: BloomgateSetupFault
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: sick, severity: critical, key_set: p}
            exp_annotations:
              summary: A table, a trigger or a privilege is missing. Run bloomgate check.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_filter_last_build_passed{instance="sick",key_set="p"}', values: 0x40}
      - {series: 'bloomgate_filter_last_build_passed{instance="well",key_set="p"}', values: 1x40}
    alert_rule_test:
      - alertname: BloomgateRebuildFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: sick, severity: warning, key_set: p}
            exp_annotations:
              summary: The latest filter could not be built or verified.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_filter_false_positive_ratio{instance="sick",key_set="p"}', values: 0.001x40}
      - {series: 'bloomgate_filter_false_positive_ratio{instance="well",key_set="p"}', values: 0.0002x40}
      - {series: 'bloomgate_filter_target_false_positive_ratio{instance="sick",key_set="p"}', values: 0.0001x40}
      - {series: 'bloomgate_filter_target_false_positive_ratio{instance="well",key_set="p"}', values: 0.0001x40}
    alert_rule_test:
      - alertname: BloomgateFalsePositivesHigh
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: sick, severity: warning, key_set: p}
            exp_annotations:
              summary: The filter has outgrown its size, and no rebuild has replaced it.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_feed_log_bytes{instance="sick"}', values: 3e9x40}
      - {series: 'bloomgate_feed_log_bytes{instance="well"}', values: 1e9x40}
    alert_rule_test:
      - alertname: BloomgateFeedLogLarge
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: sick, severity: warning}
            exp_annotations:
              summary: The feed's log is over 2 GB. Look for a long transaction that holds back pruning or vacuum.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_redis_up{instance="sick"}', values: 0x40}
      - {series: 'bloomgate_redis_up{instance="well"}', values: 1x40}
    alert_rule_test:
      - alertname: BloomgateRedisDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: sick, severity: warning}
            exp_annotations:
              summary: Redis is down, so each replica caches in its memory alone.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_config_refused{instance="sick"}', values: 1x40}
      - {series: 'bloomgate_config_refused{instance="well"}', values: 0x40}
    alert_rule_test:
      - alertname: BloomgateConfigRefused
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: sick, severity: warning}
            exp_annotations:
              summary: A reload was refused, so the config file differs from what is running.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_requests_total{instance="sick",route="p",outcome="error"}', values: 0+10x40}
      - {series: 'bloomgate_requests_total{instance="well",route="p",outcome="error"}', values: 0+1x40}
      - {series: 'bloomgate_requests_total{instance="sick",route="p",outcome="memory"}', values: 0+90x40}
      - {series: 'bloomgate_requests_total{instance="well",route="p",outcome="memory"}', values: 0+99x40}
    alert_rule_test:
      - alertname: BloomgateErrorsHigh
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: sick, severity: warning, route: p}
            exp_annotations:
              summary: Over 5 % of requests fail or are shed.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_events_total{instance="sick",route="p",event="probe_exception"}', values: 0x25 1x15}
      - {series: 'bloomgate_events_total{instance="well",route="p",event="probe_exception"}', values: 1x40}
    alert_rule_test:
      - alertname: BloomgateOriginDisagrees
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: sick, severity: warning, route: p}
            exp_annotations:
              summary: The origin serves keys that the table lacks. See extra_keys and except.
