# In each test, the instance "sick" must alert. The instance "well" has no problem, or one that has only just begun.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - {series: 'bloomgate_problem{instance="sick",kind="failing"}', values: 1x90}
      - {series: 'bloomgate_problem{instance="well",kind="failing"}', values: 0x88 1x1}
    alert_rule_test:
      - alertname: BloomgateFailing
        eval_time: 90m
        exp_alerts:
          - exp_labels: {instance: sick, kind: failing, severity: critical}
            exp_annotations:
              summary: Over 5 % of the requests that need the origin or PostgreSQL fail there.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_problem{instance="sick",kind="not_protecting"}', values: 1x90}
      - {series: 'bloomgate_problem{instance="well",kind="not_protecting"}', values: 0x88 1x1}
    alert_rule_test:
      - alertname: BloomgateRouteNotProtecting
        eval_time: 90m
        exp_alerts:
          - exp_labels: {instance: sick, kind: not_protecting, severity: critical}
            exp_annotations:
              summary: Absent keys are getting past the filter. bloomgate status says why.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_problem{instance="sick",kind="feed_down"}', values: 1x90}
      - {series: 'bloomgate_problem{instance="well",kind="feed_down"}', values: 0x88 1x1}
    alert_rule_test:
      - alertname: BloomgateFeedDown
        eval_time: 90m
        exp_alerts:
          - exp_labels: {instance: sick, kind: feed_down, severity: critical}
            exp_annotations:
              summary: The change feed is down, so PostgreSQL or the origin decides every request.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_problem{instance="sick",kind="setup_fault"}', values: 1x90}
      - {series: 'bloomgate_problem{instance="well",kind="setup_fault"}', values: 0x88 1x1}
    alert_rule_test:
      - alertname: BloomgateSetupFault
        eval_time: 90m
        exp_alerts:
          - exp_labels: {instance: sick, kind: setup_fault, severity: critical}
            exp_annotations:
              summary: A table, a trigger or a privilege is missing. Run bloomgate check.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_problem{instance="sick",kind="not_ready"}', values: 1x90}
      - {series: 'bloomgate_problem{instance="well",kind="not_ready"}', values: 0x88 1x1}
    alert_rule_test:
      - alertname: BloomgateNotReady
        eval_time: 90m
        exp_alerts:
          - exp_labels: {instance: sick, kind: not_ready, severity: warning}
            exp_annotations:
              summary: The first load has not finished. See bloomgate status.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_problem{instance="sick",kind="refusing"}', values: 1x90}
      - {series: 'bloomgate_problem{instance="well",kind="refusing"}', values: 0x88 1x1}
    alert_rule_test:
      - alertname: BloomgateRefusing
        eval_time: 90m
        exp_alerts:
          - exp_labels: {instance: sick, kind: refusing, severity: warning}
            exp_annotations:
              summary: Over 5 % of the requests that need the origin or PostgreSQL are refused for overload.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_problem{instance="sick",kind="backend_down"}', values: 1x90}
      - {series: 'bloomgate_problem{instance="well",kind="backend_down"}', values: 0x88 1x1}
    alert_rule_test:
      - alertname: BloomgateBackendDown
        eval_time: 90m
        exp_alerts:
          - exp_labels: {instance: sick, kind: backend_down, severity: warning}
            exp_annotations:
              summary: A backend of the origin does not answer. bloomgate status names it.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_problem{instance="sick",kind="feed_slow"}', values: 1x90}
      - {series: 'bloomgate_problem{instance="well",kind="feed_slow"}', values: 0x88 1x1}
    alert_rule_test:
      - alertname: BloomgateDatabaseSlow
        eval_time: 90m
        exp_alerts:
          - exp_labels: {instance: sick, kind: feed_slow, severity: warning}
            exp_annotations:
              summary: PostgreSQL answers polls too slowly, so requests wait or go to the origin.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_problem{instance="sick",kind="outdated_hits"}', values: 1x90}
      - {series: 'bloomgate_problem{instance="well",kind="outdated_hits"}', values: 0x90}
    alert_rule_test:
      - alertname: BloomgateOutdatedHits
        eval_time: 90m
        exp_alerts:
          - exp_labels: {instance: sick, kind: outdated_hits, severity: warning}
            exp_annotations:
              summary: The audit found a cached answer outdated. bloomgate status names the URL and the field.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_problem{instance="sick",kind="not_storing"}', values: 1x90}
      - {series: 'bloomgate_problem{instance="well",kind="not_storing"}', values: 0x88 1x1}
    alert_rule_test:
      - alertname: BloomgateNotStoring
        eval_time: 90m
        exp_alerts:
          - exp_labels: {instance: sick, kind: not_storing, severity: warning}
            exp_annotations:
              summary: A route stores only answers that have the origin's own lifetime. bloomgate status gives the mend.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_problem{instance="sick",kind="odd_keys"}', values: 1x90}
      - {series: 'bloomgate_problem{instance="well",kind="odd_keys"}', values: 0x88 1x1}
    alert_rule_test:
      - alertname: BloomgateOddKeys
        eval_time: 90m
        exp_alerts:
          - exp_labels: {instance: sick, kind: odd_keys, severity: warning}
            exp_annotations:
              summary: Most of a route's keys have a form that the filter cannot judge. See pattern and path.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_problem{instance="sick",kind="disagreements"}', values: 1x90}
      - {series: 'bloomgate_problem{instance="well",kind="disagreements"}', values: 0x90}
    alert_rule_test:
      - alertname: BloomgateObserveDisagrees
        eval_time: 90m
        exp_alerts:
          - exp_labels: {instance: sick, kind: disagreements, severity: warning}
            exp_annotations:
              summary: Enforcing would have changed an answer. bloomgate status says which.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_problem{instance="sick",kind="exceptions"}', values: 1x90}
      - {series: 'bloomgate_problem{instance="well",kind="exceptions"}', values: 0x90}
    alert_rule_test:
      - alertname: BloomgateOriginDisagrees
        eval_time: 90m
        exp_alerts:
          - exp_labels: {instance: sick, kind: exceptions, severity: warning}
            exp_annotations:
              summary: The origin serves keys that the table lacks. See extra_keys and except.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_problem{instance="sick",kind="switched"}', values: 1x90}
      - {series: 'bloomgate_problem{instance="well",kind="switched"}', values: 0x88 1x1}
    alert_rule_test:
      - alertname: BloomgateModeSwitched
        eval_time: 90m
        exp_alerts:
          - exp_labels: {instance: sick, kind: switched, severity: warning}
            exp_annotations:
              summary: A route has been switched away from its configured mode for an hour. Lift the switch, or change the config.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_problem{instance="sick",kind="switch_not_shared"}', values: 1x90}
      - {series: 'bloomgate_problem{instance="well",kind="switch_not_shared"}', values: 0x88 1x1}
    alert_rule_test:
      - alertname: BloomgateSwitchNotShared
        eval_time: 90m
        exp_alerts:
          - exp_labels: {instance: sick, kind: switch_not_shared, severity: warning}
            exp_annotations:
              summary: A switch of mode has reached only this replica, and would not outlast its restart.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_problem{instance="sick",kind="replicas_differ"}', values: 1x90}
      - {series: 'bloomgate_problem{instance="well",kind="replicas_differ"}', values: 0x88 1x1}
    alert_rule_test:
      - alertname: BloomgateReplicasDiffer
        eval_time: 90m
        exp_alerts:
          - exp_labels: {instance: sick, kind: replicas_differ, severity: warning}
            exp_annotations:
              summary: Replicas run a route in different modes.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_problem{instance="sick",kind="rebuild_failed"}', values: 1x90}
      - {series: 'bloomgate_problem{instance="well",kind="rebuild_failed"}', values: 0x88 1x1}
    alert_rule_test:
      - alertname: BloomgateRebuildFailing
        eval_time: 90m
        exp_alerts:
          - exp_labels: {instance: sick, kind: rebuild_failed, severity: warning}
            exp_annotations:
              summary: The latest filter could not be built or verified.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_problem{instance="sick",kind="false_positives"}', values: 1x90}
      - {series: 'bloomgate_problem{instance="well",kind="false_positives"}', values: 0x88 1x1}
    alert_rule_test:
      - alertname: BloomgateFalsePositivesHigh
        eval_time: 90m
        exp_alerts:
          - exp_labels: {instance: sick, kind: false_positives, severity: warning}
            exp_annotations:
              summary: The filter has outgrown its size, and no rebuild has replaced it.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_problem{instance="sick",kind="feed_log_large"}', values: 1x90}
      - {series: 'bloomgate_problem{instance="well",kind="feed_log_large"}', values: 0x88 1x1}
    alert_rule_test:
      - alertname: BloomgateFeedLogLarge
        eval_time: 90m
        exp_alerts:
          - exp_labels: {instance: sick, kind: feed_log_large, severity: warning}
            exp_annotations:
              summary: The feed's log is over 2 GB. Look for a long transaction that holds back pruning or vacuum.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_problem{instance="sick",kind="redis_down"}', values: 1x90}
      - {series: 'bloomgate_problem{instance="well",kind="redis_down"}', values: 0x88 1x1}
    alert_rule_test:
      - alertname: BloomgateRedisDown
        eval_time: 90m
        exp_alerts:
          - exp_labels: {instance: sick, kind: redis_down, severity: warning}
            exp_annotations:
              summary: Redis is down, so each replica caches in its memory alone.

  - interval: 1m
    input_series:
      - {series: 'bloomgate_problem{instance="sick",kind="config_refused"}', values: 1x90}
      - {series: 'bloomgate_problem{instance="well",kind="config_refused"}', values: 0x88 1x1}
    alert_rule_test:
      - alertname: BloomgateConfigRefused
        eval_time: 90m
        exp_alerts:
          - exp_labels: {instance: sick, kind: config_refused, severity: warning}
            exp_annotations:
              summary: A reload was refused, so the config file differs from what is running.
