# promtool test rules ops/monitoring/alerts_test.yml
# Each case checks that its alert is quiet while all is well, and fires after the fault. A value is a minute.
rule_files: [prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a service with no replica left, and not one that has lost one of two
    interval: 1m
    input_series:
      - { series: 'up{job="combk-worker", instance="a"}', values: 1x2 0x20 }
      - { series: 'up{job="combk-worker", instance="b"}', values: 1x10 stale }
      - { series: 'up{job="combk-selector"}', values: 1x20 }
      - { series: 'up{job="combk-trainer"}', values: 1x20 }
      - { series: 'up{job="combk-api"}', values: 1x20 }
    alert_rule_test:
      - { alertname: CombkServiceDown, eval_time: 10m, exp_alerts: [] }
    promql_expr_test:
      - expr: count(ALERTS{alertname="CombkServiceDown", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ value: 1 }]

  - name: publications that stop, beside a standby selector
    interval: 1m
    input_series:
      - { series: 'combk_kset_published_timestamp_seconds{instance="a"}', values: 0+60x10 600x10 }
      - { series: 'combk_kset_published_timestamp_seconds{instance="b"}', values: 0x20 }
    alert_rule_test:
      - { alertname: CombkKSetStale, eval_time: 12m, exp_alerts: [] }
    promql_expr_test:
      - expr: count(ALERTS{alertname="CombkKSetStale", alertstate="firing"})
        eval_time: 17m
        exp_samples: [{ value: 1 }]

  - name: rules that cannot be met, beside a standby selector
    interval: 1m
    input_series:
      - { series: 'combk_rules_unmet{instance="a"}', values: 0x5 1x5 }
      - { series: 'combk_rules_unmet{instance="b"}', values: 0x10 }
    alert_rule_test:
      - { alertname: CombkRulesUnmet, eval_time: 5m, exp_alerts: [] }
    promql_expr_test:
      - expr: count(ALERTS{alertname="CombkRulesUnmet", alertstate="firing"})
        eval_time: 8m
        exp_samples: [{ value: 1 }]

  - name: lost offsets, and not an old loss that moves to another worker and back
    interval: 1m
    input_series:
      - { series: 'combk_offsets_missing_total{partition="0", instance="a"}', values: 7x3 stale _x2 7x3 9x3 }
      - { series: 'combk_offsets_missing_total{partition="0", instance="b"}', values: _x4 7x2 stale }
    alert_rule_test:
      - { alertname: CombkEventsLost, eval_time: 10m, exp_alerts: [] }
    promql_expr_test:
      - expr: count(ALERTS{alertname="CombkEventsLost", alertstate="firing"})
        eval_time: 13m
        exp_samples: [{ value: 1 }]

  - name: a K-set that stays short
    interval: 1m
    input_series:
      - { series: 'combk_kset_short', values: 1x3 0 1x20 }
    alert_rule_test:
      - { alertname: CombkKSetShort, eval_time: 12m, exp_alerts: [] }
    promql_expr_test:
      - expr: count(ALERTS{alertname="CombkKSetShort", alertstate="firing"})
        eval_time: 17m
        exp_samples: [{ value: 1 }]

  - name: a fallback that lasts
    interval: 1m
    input_series:
      - { series: 'combk_kset_fallback', values: 1x20 }
    alert_rule_test:
      - { alertname: CombkStillOnFallback, eval_time: 10m, exp_alerts: [] }
    promql_expr_test:
      - expr: count(ALERTS{alertname="CombkStillOnFallback", alertstate="firing"})
        eval_time: 16m
        exp_samples: [{ value: 1 }]

  - name: an unreadable record
    interval: 1m
    input_series:
      - { series: 'combk_records_ignored_total', values: 0x5 1x5 }
    alert_rule_test:
      - { alertname: CombkRecordsIgnored, eval_time: 5m, exp_alerts: [] }
    promql_expr_test:
      - expr: count(ALERTS{alertname="CombkRecordsIgnored", alertstate="firing"})
        eval_time: 7m
        exp_samples: [{ value: 1 }]

  - name: events that stop
    interval: 1m
    input_series:
      - { series: 'combk_events_total{partition="0", type="click"}', values: 0+10x10 100x30 }
    alert_rule_test:
      - { alertname: CombkNoEvents, eval_time: 25m, exp_alerts: [] }
    promql_expr_test:
      - expr: count(ALERTS{alertname="CombkNoEvents", alertstate="firing"})
        eval_time: 32m
        exp_samples: [{ value: 1 }]

  - name: a lag that lasts, and not a burst
    interval: 1m
    input_series:
      - { series: 'combk_lag_events{partition="0"}', values: 2000000x5 0 2000000x20 }
    alert_rule_test:
      - { alertname: CombkLagging, eval_time: 12m, exp_alerts: [] }
    promql_expr_test:
      - expr: count(ALERTS{alertname="CombkLagging", alertstate="firing"})
        eval_time: 19m
        exp_samples: [{ value: 1 }]

  - name: windows that are dropped for long
    interval: 1m
    input_series:
      - { series: 'combk_served_windows_total{outcome="dropped"}', values: 0+10x40 }
    alert_rule_test:
      - { alertname: CombkWindowsUnrecorded, eval_time: 25m, exp_alerts: [] }
    promql_expr_test:
      - expr: count(ALERTS{alertname="CombkWindowsUnrecorded", alertstate="firing"})
        eval_time: 35m
        exp_samples: [{ value: 1 }]

  - name: windows that stay ahead of the events, and not those of a short backfill
    interval: 1m
    input_series:
      - { series: 'combk_served_impressions_total{partition="0", outcome="ahead"}', values: 0+40x10 400x30 400+40x40 }
    alert_rule_test:
      - { alertname: CombkWindowsUnrecorded, eval_time: 40m, exp_alerts: [] }
    promql_expr_test:
      - expr: count(ALERTS{alertname="CombkWindowsUnrecorded", alertstate="firing"})
        eval_time: 78m
        exp_samples: [{ value: 1 }]

  - name: many rejects, and not repeated ids
    interval: 1m
    input_series:
      - { series: 'combk_events_total{partition="0", type="click"}', values: 0+100x30 }
      - { series: 'combk_events_rejected_total{partition="0", reason="repeated"}', values: 0+50x30 }
      - { series: 'combk_events_rejected_total{partition="0", reason="time"}', values: 0+1x14 30+20x15 }
    alert_rule_test:
      - { alertname: CombkManyRejects, eval_time: 14m, exp_alerts: [] }
    promql_expr_test:
      - expr: count(ALERTS{alertname="CombkManyRejects", alertstate="firing"})
        eval_time: 25m
        exp_samples: [{ value: 1 }]

  - name: an objective that the events cannot serve
    interval: 1m
    input_series:
      - { series: 'combk_objective_unmet', values: 1x20 }
    alert_rule_test:
      - { alertname: CombkObjectiveUnmet, eval_time: 10m, exp_alerts: [] }
    promql_expr_test:
      - expr: count(ALERTS{alertname="CombkObjectiveUnmet", alertstate="firing"})
        eval_time: 16m
        exp_samples: [{ value: 1 }]

  - name: arms off their shares
    interval: 1m
    input_series:
      - { series: 'combk_experiment_mismatch{experiment="a"}', values: 0x4 1x10 }
    alert_rule_test:
      - { alertname: CombkArmsMismatched, eval_time: 8m, exp_alerts: [] }
    promql_expr_test:
      - expr: count(ALERTS{alertname="CombkArmsMismatched", alertstate="firing"})
        eval_time: 11m
        exp_samples: [{ value: 1 }]

  - name: a clear loss to trending, and not one within chance
    interval: 1m
    input_series:
      - { series: 'combk_delivered_clicks_total{partition="0", shelf="trending"}', values: 0+10x120 }
      - { series: 'combk_delivered_clicks_total{partition="0", shelf="combk"}', values: 0+9x60 542+2x59 }
    alert_rule_test:
      - { alertname: CombkBehindTrending, eval_time: 60m, exp_alerts: [] }
    promql_expr_test:
      - expr: count(ALERTS{alertname="CombkBehindTrending", alertstate="firing"})
        eval_time: 110m
        exp_samples: [{ value: 1 }]

  # The clock starts at 0, so this model was published at a negative time, ten minutes short of three days.
  - name: an old model, beside a standby trainer
    interval: 1m
    input_series:
      - { series: 'combk_model_published_timestamp_seconds{instance="a"}', values: -258600x20 }
      - { series: 'combk_model_published_timestamp_seconds{instance="b"}', values: 0x20 }
    alert_rule_test:
      - { alertname: CombkModelStale, eval_time: 8m, exp_alerts: [] }
    promql_expr_test:
      - expr: count(ALERTS{alertname="CombkModelStale", alertstate="firing"})
        eval_time: 12m
        exp_samples: [{ value: 1 }]
