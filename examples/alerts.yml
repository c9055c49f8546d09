# Prometheus alert rules for Sexton's metrics. The thresholds are a start: set them to suit your disks and deadlines.
groups:
  - name: sexton
    rules:
      - alert: SextonNotServing
        expr: sexton_state{state=~"failed|removed|closed"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.db }} is {{ $labels.state }} on {{ $labels.instance }}. Run sexton:why/1 there."

      - alert: SextonDiverged
        expr: sexton_stalled{reason="diverged"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.db }} has split into two histories. Run sexton:why/1 on {{ $labels.instance }}."

      - alert: SextonMemberHoldsReclamation
        expr: sexton_member_holding == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} holds up reclamation in {{ $labels.db }}. Start it, or use sexton:leave/2."

      - alert: SextonStalled
        expr: sexton_stalled{reason=~"no_members|unservable|membership_unavailable|no_applier"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.db }} reclaims nothing on {{ $labels.instance }}: {{ $labels.reason }}."

      - alert: SextonErasureOverdue
        expr: sexton_erasure_wait_seconds > 3600
        labels: {severity: critical}
        annotations:
          summary: "An erasure in {{ $labels.db }} has waited over an hour. sexton:why/1 says for what."

      - alert: SextonSnapshotForgotten
        expr: sexton_snapshot_age_seconds > 86400 and sexton_snapshot_held_bytes > 0
        labels: {severity: warning}
        annotations:
          summary: "Snapshot {{ $labels.snapshot }} of {{ $labels.db }} is over a day old, and keeps old versions."

      - alert: SextonOverBudget
        expr: sexton_table_over_budget == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Table {{ $labels.table }} of {{ $labels.db }} is over its budget, and refuses puts."

      - alert: SextonStrays
        expr: sexton_strays > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.db }} has set writes aside on {{ $labels.instance }}. See sexton:strays/1."

      - alert: SextonClockSkew
        expr: abs(sexton_member_clock_skew_seconds) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The clocks of {{ $labels.member }} and {{ $labels.instance }} differ, which skews expiry."
