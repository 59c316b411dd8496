# promtool test rules alerts.test.yaml
rule_files:
  - alerts.yaml

tests:
  - name: ResurgoNoLeader fires when no coordinator leads, but not for a failover
    interval: 1m
    input_series:
      - series: resurgo_leader{instance="a"}
        values: 1 1 0x10
      - series: resurgo_leader{instance="b"}
        values: 0 0 0 1 1 1 0x6
    alert_rule_test:
      - { alertname: ResurgoNoLeader, eval_time: 5m }
      - alertname: ResurgoNoLeader
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No coordinator can commit, so no input is accepted.

  - name: ResurgoNoGateway outlasts a full drain
    interval: 1m
    input_series:
      - series: resurgo_gateways{state="connected"}
        values: 1 0x10
    alert_rule_test:
      - { alertname: ResurgoNoGateway, eval_time: 6m }
      - alertname: ResurgoNoGateway
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No gateway takes turns.

  - name: ResurgoInstanceDown ignores other jobs
    interval: 1m
    input_series:
      - series: up{job="resurgo-gateway",instance="a"}
        values: 1 0x10
      - series: up{job="other",instance="b"}
        values: 0x11
    alert_rule_test:
      - { alertname: ResurgoInstanceDown, eval_time: 3m }
      - alertname: ResurgoInstanceDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, job: resurgo-gateway, instance: a }
            exp_annotations:
              summary: a cannot be scraped.

  - name: ResurgoGatewayUnlinked ignores a short break
    interval: 1m
    input_series:
      - series: resurgo_gateway_linked{instance="a"}
        values: 1 0 1 0x5
    alert_rule_test:
      - { alertname: ResurgoGatewayUnlinked, eval_time: 4m }
      - alertname: ResurgoGatewayUnlinked
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a has no link to a coordinator.

  - name: ResurgoStorageFaults ignores a single fault
    interval: 1m
    input_series:
      - series: resurgo_storage_faults_total{instance="a"}
        values: 0 1x10 9
    alert_rule_test:
      - { alertname: ResurgoStorageFaults, eval_time: 10m }
      - alertname: ResurgoStorageFaults
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The database keeps failing a.

  - name: ResurgoSlowCommits fires once commits have been slow for a while
    interval: 1m
    input_series:
      - series: resurgo_commit_seconds_bucket{le="0.004"}
        values: 0+100x15 1500x20
      - series: resurgo_commit_seconds_bucket{le="1.024"}
        values: 0+100x36
      - series: resurgo_commit_seconds_bucket{le="+Inf"}
        values: 0+100x36
    alert_rule_test:
      - { alertname: ResurgoSlowCommits, eval_time: 15m }
      - alertname: ResurgoSlowCommits
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Commits are slow, and every turn waits for them.

  - name: ResurgoCrashLoop fires at once
    interval: 1m
    input_series:
      - series: resurgo_breakers_tripped
        values: 0 0 1
    alert_rule_test:
      - { alertname: ResurgoCrashLoop, eval_time: 1m }
      - alertname: ResurgoCrashLoop
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: A gateway keeps dying, and its breaker holds back channels and schedules.

  - name: ResurgoRecoveryStuck ignores a recovery that ends
    interval: 1m
    input_series:
      - series: resurgo_turns{status="interrupted"}
        values: 200 0 0 0 0 0 0 3x8
      - series: resurgo_turns{status="running"}
        values: 9x15
    alert_rule_test:
      - { alertname: ResurgoRecoveryStuck, eval_time: 6m }
      - alertname: ResurgoRecoveryStuck
        eval_time: 13m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Interrupted turns are not being resumed.

  - name: ResurgoSessionsTombstoned fires at once
    interval: 1m
    input_series:
      - series: resurgo_tombstoned_sessions
        values: 0 0 2
    alert_rule_test:
      - { alertname: ResurgoSessionsTombstoned, eval_time: 1m }
      - alertname: ResurgoSessionsTombstoned
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Sessions refuse messages until they are reset.

  - name: ResurgoTurnsNeedResend fires for the first such turn
    interval: 1m
    input_series:
      - series: resurgo_turns_settled_total{status="needs_resend"}
        values: 0x5 1
      - series: resurgo_turns_settled_total{status="completed"}
        values: 0+9x6
    alert_rule_test:
      - { alertname: ResurgoTurnsNeedResend, eval_time: 5m }
      - alertname: ResurgoTurnsNeedResend
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Turns could not be resumed safely, and an effect may be half done.

  - name: ResurgoTurnsFailing ignores a few failures
    interval: 1m
    input_series:
      - series: resurgo_turns_settled_total{status="failed"}
        values: 0+1x15 65+50x20
      - series: resurgo_turns_settled_total{status="completed"}
        values: 0+100x36
    alert_rule_test:
      - { alertname: ResurgoTurnsFailing, eval_time: 15m }
      - alertname: ResurgoTurnsFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: More than a tenth of turns fail.

  - name: ResurgoQueueOld outlasts an approval
    interval: 1m
    input_series:
      - series: resurgo_queue_age_seconds
        values: 0+60x40
    alert_rule_test:
      - { alertname: ResurgoQueueOld, eval_time: 30m }
      - alertname: ResurgoQueueOld
        eval_time: 37m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A message has been queued for over half an hour.

  - name: ResurgoChannelDown names the account
    interval: 1m
    input_series:
      - series: resurgo_channel_up{account="slack"}
        values: 1 0x8
      - series: resurgo_channel_up{account="telegram"}
        values: 1x9
    alert_rule_test:
      - { alertname: ResurgoChannelDown, eval_time: 4m }
      - alertname: ResurgoChannelDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, account: slack }
            exp_annotations:
              summary: The channel account slack does not work.

  - name: ResurgoDeadLetters fires at once
    interval: 1m
    input_series:
      - series: resurgo_dead_letters
        values: 0 0 1
    alert_rule_test:
      - { alertname: ResurgoDeadLetters, eval_time: 1m }
      - alertname: ResurgoDeadLetters
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Replies were not delivered, or may not have been.
