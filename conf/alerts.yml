# Prometheus alert rules for the text of `gpuraid metrics`. docs/monitoring.md says how to collect
# it. The windows suit a collection every 5 minutes or more often.
groups:
  - name: gpuraid
    rules:
      - alert: GpuraidDataLost
        expr: gpuraid_array_lost_bytes > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.array }} has lost {{ $value | humanize1024 }}B"
          description: "gpuraid status lists the ranges. Restore them from a backup."

      - alert: GpuraidArrayFailed
        expr: gpuraid_array_state{state="failed"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.array }} cannot be used"
          description: "gpuraid status says which members to reconnect."

      - alert: GpuraidExportsOff
        expr: >-
          gpuraid_array_exports_off == 1
          unless ignoring (state) gpuraid_array_state{state="failed"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.array }} is not being served"
          description: "gpuraid status says what it waits for."

      - alert: GpuraidNoRedundancy
        expr: gpuraid_array_tolerated_losses == 0 and ignoring (state) gpuraid_array_state{state="degraded"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.array }} would not survive another loss"
          description: "gpuraid status says what to rebuild or repair."

      - alert: GpuraidArrayDegraded
        expr: gpuraid_array_state{state="degraded"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.array }} has lost redundancy"
          description: "gpuraid status says what to rebuild or repair."

      - alert: GpuraidNoLabel
        expr: gpuraid_array_state{state="new"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.array }} has no label, so nothing is protected"
          description: "Either it has yet to be created, or all its parity is out of reach."

      - alert: GpuraidNeverSynced
        expr: >-
          gpuraid_array_last_sync_timestamp_seconds == 0
          unless ignoring (kind) gpuraid_job_paused{kind="sync"} == 0
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.array }} has never been synced"
          description: "Nothing is protected, or scrubbed, until gpuraid sync has run."

      - alert: GpuraidMemberOut
        expr: >-
          gpuraid_member_state{state=~"missing|foreign|stale|failed"} == 1
          unless ignoring (member, state) gpuraid_array_state{state="new"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} of {{ $labels.array }} is {{ $labels.state }}"
          description: "This covers spares too. gpuraid status gives the cause."

      - alert: GpuraidMemberErrors
        expr: increase(gpuraid_member_errors_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} of {{ $labels.array }} gives errors or hangs"
          description: "Check the disk and its cable, and think of replacing it."

      - alert: GpuraidMemberSlow
        expr: gpuraid_member_slow == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} of {{ $labels.array }} is far slower than the others"
          description: "Reads go round it, but writes wait for it. Check the disk and its cable."

      - alert: GpuraidDamageFound
        expr: increase(gpuraid_member_damaged_blocks_total[1d]) > 0 or gpuraid_member_unrepaired_blocks > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} of {{ $labels.array }} has held wrong bytes"
          description: "Run gpuraid scrub --repair. If it happens again, replace the disk."

      - alert: GpuraidClientErrors
        expr: increase(gpuraid_client_errors_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Clients of {{ $labels.array }} get {{ $labels.operation }} errors"
          description: "See gpuraid status and the daemon's log."

      # A port scan is refused for the other reasons too, so those count only when they are many.
      - alert: GpuraidClientsRefused
        expr: >-
          increase(gpuraid_tcp_refused_total{reason=~"key|export|crowded"}[1h]) > 0
          or increase(gpuraid_tcp_refused_total[1h]) > 100
        labels: {severity: warning}
        annotations:
          summary: "gpuraid refuses TCP connections, for the reason {{ $labels.reason }}"
          description: "The daemon's log gives each peer's address."

      - alert: GpuraidSyncBlocked
        expr: gpuraid_array_sync_blocked == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A sync of {{ $labels.array }} waits for a decision"
          description: "A member may have been overwritten or mounted. gpuraid status gives the choices."

      - alert: GpuraidBytesUnprotected
        expr: gpuraid_member_unprotected_bytes > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize1024 }}B of {{ $labels.member }} of {{ $labels.array }} have no parity"
          description: "They would be lost with the disk. gpuraid status says how to protect them."

      - alert: GpuraidMemberMounted
        expr: gpuraid_member_mounted == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} of {{ $labels.array }} is mounted read-write"
          description: "It counts as one loss, and no sync can run. A disk in use needs export = yes."

      - alert: GpuraidMemberReleased
        expr: gpuraid_member_released == 1
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} of {{ $labels.array }} is still released"
          description: "It counts as one loss. Unmount it, and run gpuraid sync."

      - alert: GpuraidEditsUnsynced
        expr: gpuraid_member_state{state="changed"} == 1
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} of {{ $labels.array }} has had unsynced changes for a day"
          description: "It counts as one loss until they are synced. gpuraid status gives the command."

      - alert: GpuraidJobFailing
        expr: gpuraid_job_consecutive_failures > 1
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.kind }} of {{ $labels.array }} keeps failing"
          description: "The daemon's log gives the cause."

      - alert: GpuraidSyncOverdue
        expr: time() - gpuraid_array_last_sync_timestamp_seconds > 2 * gpuraid_array_sync_interval_seconds
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.array }} has missed a sync"
          description: "Changes since the last one are not protected. Look for a job that is paused."

      - alert: GpuraidScrubOverdue
        expr: time() - gpuraid_array_last_scrub_timestamp_seconds > 2 * gpuraid_array_scrub_interval_seconds
        for: 2d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.array }} has missed a scrub"
          description: "Damage could go unseen. Look for a job that is paused."

      - alert: GpuraidEngineDropped
        expr: gpuraid_engine_up == 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} has been dropped"
          description: "The work goes on without it. gpuraid stats gives the cause."

      - alert: GpuraidHookFailing
        expr: increase(gpuraid_hook_failures_total[1d]) > 0
        labels: {severity: warning}
        annotations:
          summary: "gpuraid's on_event program has failed"
          description: "The daemon's log has the event. Try the program with gpuraid test-event."

      - alert: GpuraidDaemonDown
        expr: gpuraid_daemon_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "gpuraidd is not running"
          description: "No volume is served, and no schedule runs."

      - alert: GpuraidMetricsMissing
        expr: max_over_time(gpuraid_daemon_up[7d]) unless gpuraid_daemon_up
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "gpuraid's metrics have stopped coming"
          description: "Run gpuraid metrics on that host, as the user that collects them."

      - alert: GpuraidMetricsStale
        expr: changes(gpuraid_uptime_seconds[20m]) == 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "gpuraid's metrics are not being renewed"
          description: "Every other alert goes by old figures. Check the job that collects them."
