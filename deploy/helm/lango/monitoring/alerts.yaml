# Prometheus alert rules for Lango. A gateway is one `job` in one `namespace`, and outside Kubernetes just a `job`.
# Every node reports the whole store's figures, so those rules take the maximum, and fire once.
groups:
  - name: lango-payments
    rules:
      - alert: LangoUnknownOutcome
        expr: max by (namespace, job) (lango_open_calls{state="unknown"}) > 0
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: Payments have had an unknown outcome for an hour
          description: Money may have moved. Ask the provider, and settle each on the console's Reconciliation page.
      - alert: LangoPaymentsOverdue
        expr: max by (namespace, job, upstream) (lango_overdue_payments) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} payments are still pending at {{ $labels.upstream }}"
          description: Check that the provider's callbacks reach the gateway, with `lango callbacks`.
      - alert: LangoHoldExpiring
        expr: min by (namespace, job, team) (lango_next_hold_expiry_seconds) < 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A call that waits for approval expires within the hour
          description: Approve or deny it in the console, or see `lango holds list`.
      - alert: LangoBudgetNearlySpent
        expr: max by (namespace, job, budget, team) (lango_budget_used_ratio{simulated="false"}) >= 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The budget {{ $labels.budget }} is {{ $value | humanizePercentage }} used"
          description: "`lango budgets` shows whose balance it is, and when it resets."
      - alert: LangoFrozen
        expr: max by (namespace, job) (lango_freezes) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A freeze is stopping payments
          description: The console's Freeze page says who set it. A restored ledger freezes itself.
      - alert: LangoChannelFailing
        expr: min by (namespace, job, channel) (lango_channel_up) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Notifications are not reaching {{ $labels.channel }}"
          description: The console's Overview has the cause.
      - alert: LangoNotificationsLost
        expr: max by (namespace, job, channel) (lango_lost_notifications) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} notifications to {{ $labels.channel }} were given up"
          description: People may not know what waits for them. The audit log has each as `notification_lost`.

  - name: lango-nodes
    rules:
      # Not `up == 0`, which has no series once the pods are gone.
      - alert: LangoDown
        expr: |
          count by (namespace, job) (max_over_time(lango_build_info[1d]))
            unless count by (namespace, job) (lango_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No node of the gateway answers
          description: Agents cannot pay, and providers' callbacks are refused. This stops firing after a day.
      - alert: LangoStoreDown
        expr: lango_store_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its store"
          description: The node forwards nothing, and goes on by itself when the store returns.
      - alert: LangoClockWrong
        expr: lango_clock_right == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The clock of {{ $labels.instance }} disagrees with the store"
          description: The node pays nothing until they are within 30 seconds.
      - alert: LangoUpstreamDown
        expr: lango_upstream_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the upstream {{ $labels.upstream }}"
          description: "`lango upstreams list` has the cause."
      - alert: LangoDiskFilling
        expr: lango_disk_free_bytes < 512 * 1024 * 1024
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanize1024 }}B of disk left"
          description: On SQLite, payments stop when the disk is full. Enlarge the volume.
      - alert: LangoPolicyRejected
        expr: max by (namespace, job) (lango_policy_rejected) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An edit of the policy did not load, or its bundle cannot be downloaded
          description: The last good policy is in force, and a node that restarts may not start. The console's Policy page has the cause.
      - alert: LangoConfigurationNotInForce
        expr: min by (namespace, job) (lango_config_last_reload_successful) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An edit of the configuration is not in force
          description: It does not load, or it needs a restart. The console's Overview says which.
      - alert: LangoNodesDiffer
        expr: count by (namespace, job) (count by (namespace, job, revision) (lango_config_info)) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The nodes have different configurations
          description: Each enforces its own, so the same payment may be decided in two ways.
