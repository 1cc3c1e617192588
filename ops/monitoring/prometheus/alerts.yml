# A partition's counters move with it from worker to worker, so rates are taken of `max by (partition)`.
# A selector or trainer that stands by exports zeros, so gauges are taken with `max`.
groups:
  - name: combk
    rules:
      - alert: CombkServiceDown
        expr: |
          absent(up{job="combk-worker"} == 1) or absent(up{job="combk-selector"} == 1)
          or absent(up{job="combk-trainer"} == 1) or absent(up{job="combk-api"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A service has no replica that answers. Read its log.

      - alert: CombkKSetStale
        expr: time() - max(combk_kset_published_timestamp_seconds) > 180
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No K-set has been published for five minutes. Read the selector's log.

      - alert: CombkRulesUnmet
        expr: max(combk_rules_unmet) == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: The rules cannot be met. The K-set's `unmet` field says why.

      - alert: CombkEventsLost
        expr: sum(increase(max by (partition) (combk_offsets_missing_total)[1h:5s])) > 0
        labels: { severity: critical }
        annotations:
          summary: Kafka dropped events before they were folded. Lengthen the retention of `events`.

      - alert: CombkKSetShort
        expr: max(combk_kset_short) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Fewer than K items are eligible. Check stock, end times and bans, or lower K.

      - alert: CombkStillOnFallback
        expr: max(combk_kset_fallback) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The K-set is still the trending fallback. The trainer's log says why.

      - alert: CombkRecordsIgnored
        expr: sum(increase(combk_records_ignored_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: A catalogue, rules or control record was unreadable, so it is not in force.

      - alert: CombkNoEvents
        expr: sum(increase(max by (partition, type) (combk_events_total)[15m:5s])) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: No event has been folded for twenty minutes. Check the producer, or the replay's log.

      - alert: CombkLagging
        expr: sum(max by (partition) (combk_lag_events)) > 1e6
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The workers are over a million events behind. Add workers.

      - alert: CombkManyRejects
        expr: |
          sum(rate(max by (partition, reason) (combk_events_rejected_total{reason!="repeated"})[5m:5s]))
          > 0.05 * sum(rate(max by (partition, type) (combk_events_total)[5m:5s]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Over one record is rejected for twenty folded. Read the headers on `dead-letters`.

      # A backfill or a short outage passes, and either leaves out a few windows.
      - alert: CombkWindowsUnrecorded
        expr: |
          sum(rate(combk_served_windows_total{outcome="dropped"}[5m])) > 0
          or sum(rate(max by (partition) (combk_served_impressions_total{outcome="ahead"})[5m:5s])) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Windows are served but not learnt from. The API cannot write, or the events are far behind.

      - alert: CombkModelStale
        expr: time() - max(combk_model_published_timestamp_seconds != 0) > 3 * 86400
        labels: { severity: warning }
        annotations:
          summary: The model is over three days old. The trainer's log says why.

      - alert: CombkObjectiveUnmet
        expr: max(combk_objective_unmet) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The events lack what the objective needs, so the K-set is chosen for clicks.

      - alert: CombkArmsMismatched
        expr: max by (experiment) (combk_experiment_mismatch) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: An experiment's arms are off their shares, so its lifts cannot be trusted.

      # Behind by three standard deviations of the difference of two counts, so a quiet hour stays quiet.
      - alert: CombkBehindTrending
        expr: |
          sum(increase(max by (partition) (combk_delivered_clicks_total{shelf="trending"})[1h:5s]))
          - sum(increase(max by (partition) (combk_delivered_clicks_total{shelf="combk"})[1h:5s]))
          > 3 * sqrt(sum(increase(max by (partition, shelf) (combk_delivered_clicks_total)[1h:5s])))
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: The trending shelf would have caught more clicks. Check the rules, then run a backtest.
