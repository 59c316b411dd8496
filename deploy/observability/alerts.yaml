# Each alert has an entry in the runbook, docs/observability.md, and a case in alerts.test.yaml.
groups:
  - name: resurgo
    rules:
      - alert: ResurgoNoLeader
        expr: absent(resurgo_leader == 1)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: No coordinator can commit, so no input is accepted.

      - alert: ResurgoNoGateway
        expr: sum(resurgo_gateways{state="connected"}) == 0
        for: 6m
        labels:
          severity: critical
        annotations:
          summary: No gateway takes turns.

      - alert: ResurgoInstanceDown
        expr: up{job=~"resurgo-(coordinator|gateway)"} == 0
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: ResurgoGatewayUnlinked
        expr: resurgo_gateway_linked == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has no link to a coordinator."

      - alert: ResurgoStorageFaults
        expr: increase(resurgo_storage_faults_total[10m]) > 3
        labels:
          severity: warning
        annotations:
          summary: The database keeps failing {{ $labels.instance }}.

      - alert: ResurgoSlowCommits
        expr: histogram_quantile(0.99, sum by (le) (rate(resurgo_commit_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Commits are slow, and every turn waits for them.

      - alert: ResurgoCrashLoop
        expr: max(resurgo_breakers_tripped) > 0
        labels:
          severity: critical
        annotations:
          summary: A gateway keeps dying, and its breaker holds back channels and schedules.

      - alert: ResurgoRecoveryStuck
        expr: sum(resurgo_turns{status="interrupted"}) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Interrupted turns are not being resumed.

      - alert: ResurgoSessionsTombstoned
        expr: max(resurgo_tombstoned_sessions) > 0
        labels:
          severity: warning
        annotations:
          summary: Sessions refuse messages until they are reset.

      - alert: ResurgoTurnsNeedResend
        expr: sum(increase(resurgo_turns_settled_total{status="needs_resend"}[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: Turns could not be resumed safely, and an effect may be half done.

      - alert: ResurgoTurnsFailing
        expr: |
          sum(rate(resurgo_turns_settled_total{status="failed"}[10m]))
            / sum(rate(resurgo_turns_settled_total[10m])) > 0.1
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: More than a tenth of turns fail.

      - alert: ResurgoQueueOld
        expr: max(resurgo_queue_age_seconds) > 1800
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A message has been queued for over half an hour.

      - alert: ResurgoChannelDown
        expr: max by (account) (resurgo_channel_up) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The channel account {{ $labels.account }} does not work.

      - alert: ResurgoDeadLetters
        expr: max(resurgo_dead_letters) > 0
        labels:
          severity: warning
        annotations:
          summary: Replies were not delivered, or may not have been.
