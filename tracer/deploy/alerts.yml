# Prometheus alert rules for `fadvise-trace watch`. Test them with `promtool test rules alerts.test.yml`.
groups:
  - name: fadvise-trace
    rules:
      # Only the primary knows whether commits wait. No alert on a standby claims that they do.
      - alert: CommitsHang
        expr: |
          sum without (stage, cause) (avg_over_time(fadvise_trace_cause{cause=~"no_sync_standby|sync_standby_behind"}[1m])) > 0.5
          or fadvise_trace_commit_wait_seconds > 10
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: "Commits hang on the primary {{ $labels.standby }}"
          description: A synchronous standby is missing or behind, or the primary cannot flush its WAL. To see which, run `sudo fadvise-trace` on this host, which needs no SQL.

      - alert: WalDiskWillFill
        expr: fadvise_trace_wal_full_seconds < 3600
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "The disk of pg_wal on {{ $labels.standby }} will be full within an hour"
          description: The server then stops. To see what keeps the WAL, run `sudo fadvise-trace` on this host. Never remove files from pg_wal by hand.

      - alert: WalDiskWillFill
        expr: fadvise_trace_wal_full_seconds >= 3600 < 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The disk of pg_wal on {{ $labels.standby }} will be full within a day"
          description: To see what keeps the WAL, run `sudo fadvise-trace` on this host.

      - alert: ArchiverIsFailing
        expr: avg_over_time(fadvise_trace_archiver_failing[2m]) + avg_over_time(fadvise_trace_archiver_hung[2m]) > 0.5
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: "The archiver of {{ $labels.standby }} fails or hangs"
          description: pg_wal grows, and no backup can be restored to the present. Run `fadvise-trace report` on the recordings for the evidence and the fix.

      # A container's label has its host name, so it is the same server under any target, such as a new pod of `watch`.
      - alert: ServerIsGone
        expr: |
          avg_over_time(fadvise_trace_server_up[1m]) < 0.5
          or sum without (stage, cause) (avg_over_time(fadvise_trace_cause{cause=~"server_down|replay_fails"}[1m])) > 0.5
          or (
            max_over_time(fadvise_trace_server_up[1h]) == 1
            unless fadvise_trace_server_up
            unless on (standby) fadvise_trace_server_up{standby!~"/.*"}
          )
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "The server {{ $labels.standby }} is down, keeps failing, or has vanished"
          description: Run `fadvise-trace report` on the recordings for how it ended. If it has no metrics at all, its host or `watch` may be down.

      - alert: ProcessIsStuck
        expr: fadvise_trace_cause{cause=~"process_stopped|process_blocked"} == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "A process of {{ $labels.standby }} is stopped or blocked, at the stage {{ $labels.stage }}"
          description: Run `fadvise-trace report` on the recordings for the evidence and the fix.

      # restore_failing is left out: an archive with nothing new gives it too. ArchiveIsBroken has the rest.
      - alert: WalDoesNotArrive
        expr: |
          avg_over_time(fadvise_trace_cause{stage="stream", cause!~"slow_transfer|upstream_lags|process_stopped"}[1m]) > 0.5
          or avg_over_time(fadvise_trace_cause{cause=~"disk_full|invalid_wal|restore_hung"}[1m]) > 0.5
          or avg_over_time(fadvise_trace_cause{cause="unknown"}[1m]) > 0.5
            and ignoring (stage, cause) max_over_time(fadvise_trace_walreceiver_up[1m]) == 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.standby }} gets no new WAL, and the cause is {{ $labels.cause }}"
          description: This standby grows stale, and a failover to it would lose what it lacks. Run `fadvise-trace report` on the recordings for the evidence and the fix.

      - alert: ArchiveIsBroken
        expr: avg_over_time(fadvise_trace_archive_broken[1m]) > 0.5
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: restore_command cannot ask the archive of {{ $labels.standby }}
          description: The archive may well have the WAL that this standby needs. The server's log has what the command said.

      # The cause is the one that held for the longest.
      - alert: LagIsGrowing
        expr: |
          topk without (stage, cause) (1, sum_over_time(fadvise_trace_cause{stage!~"none|commit|send|retain", cause!~"promoted|archiver_.*"}[5m]) > 0)
          and ignoring (stage, cause) (
            min_over_time(fadvise_trace_behind_bytes[1m]) > 16777216 and delta(fadvise_trace_behind_bytes[5m]) > 16777216
            or min_over_time(fadvise_trace_lag_seconds[1m]) > 60 and delta(fadvise_trace_lag_seconds[5m]) > 60
          )
          unless ignoring (stage, cause, role) fadvise_trace_role{role="primary"} == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.standby }} falls further behind, and the cause is {{ $labels.cause }}"
          description: Run `fadvise-trace report` on the recordings for the evidence and the fix.

      - alert: LagIsLarge
        expr: |
          (min_over_time(fadvise_trace_lag_seconds[1m]) > 300 or min_over_time(fadvise_trace_behind_bytes[1m]) > 1073741824)
          unless ignoring (stage, cause) max_over_time(fadvise_trace_cause{cause="apply_delay"}[5m]) == 1
          unless ignoring (role) fadvise_trace_role{role!="standby"} == 1
          unless ignoring (alertname, alertstate, severity, stage, cause) ALERTS{alertname="LagIsGrowing", alertstate="firing"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.standby }} stays far behind its primary"
          description: Run `fadvise-trace report` on the recordings for the evidence and the fix.

      # Needless reads are either wasted, or would have been merged by the kernel's readahead. They are counted only
      # while the probes are on, which may be in short windows.
      - alert: PrefetchIsWastingTheDisk
        expr: |
          (
            rate(fadvise_trace_wasted_reads_total[2m]) / (rate(fadvise_trace_probed_seconds_total[2m]) > 0) > 50
            or
            (
              rate(fadvise_trace_disk_reads_total{file="relation"}[2m])
                - ignoring (file) rate(fadvise_trace_estimated_reads_without_prefetch_total[2m])
            ) / (rate(fadvise_trace_probed_seconds_total[2m]) > 0) > 50
          )
          and ignoring (verdict) avg_over_time(fadvise_trace_verdict{verdict="harmful"}[2m]) > 0.5
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: recovery_prefetch is wasting the disk of {{ $labels.standby }}
          description: It causes {{ $value | printf "%.0f" }} needless reads a second. Run `fadvise-trace report` on the recordings for the evidence and the fix.

      # With `--probes never` no read is counted, and only this counter exists.
      - alert: PrefetchIsWastingTheDisk
        expr: |
          rate(fadvise_trace_predicted_needless_reads_total[2m]) > 50
          and ignoring (verdict) avg_over_time(fadvise_trace_verdict{verdict="harmful"}[2m]) > 0.5
        for: 1m
        labels:
          severity: warning
          basis: predicted
        annotations:
          summary: recovery_prefetch is probably wasting the disk of {{ $labels.standby }}
          description: Its WAL predicts {{ $value | printf "%.0f" }} needless reads a second; without probes, none was measured. Run `fadvise-trace report` on the recordings for the prediction and the fix.

      # Stalled replay has no drain time: its backlog would last for as long as the stall.
      - alert: DroppedConnectionWouldStallCommits
        expr: fadvise_trace_drain_seconds > 60 or fadvise_trace_replay_stalled == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: A dropped connection would keep {{ $labels.standby }} from receiving WAL for over a minute
          description: No new walreceiver starts until the backlog is replayed. If this standby is synchronous, commits would wait for that. See fadvise_trace_limited_by for the cause.

      # A small backlog may be only the start of a record whose end never came.
      - alert: WalreceiverDownWithBacklog
        expr: |
          fadvise_trace_walreceiver_up == 0
          and (fadvise_trace_backlog_bytes > 1048576 or fadvise_trace_replay_stalled == 1)
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: The walreceiver of {{ $labels.standby }} is down until its backlog is replayed
          description: It receives no WAL until then. See fadvise_trace_drain_seconds for how long.

      - alert: TraceEventsAreBeingLost
        expr: increase(fadvise_trace_lost_events_total[5m]) > 0
        for: 1m
        labels:
          severity: info
        annotations:
          summary: fadvise-trace is losing events of {{ $labels.standby }}
          description: Its counts are too low, and some calls are classed as unknown. Give it more CPU, or check that it can read the WAL in time.

      # The figures hold without names and without the device's own counters.
      - alert: TraceLacksEvidence
        expr: avg_over_time(fadvise_trace_evidence_missing{evidence!~"names|device"}[2m]) > 0.5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The trace of {{ $labels.standby }} lacks {{ $labels.evidence }}
          description: Other alerts may stay silent when they should fire. The log of fadvise-trace has the cause and the remedy.

      - alert: StandbyIsNotTraced
        expr: fadvise_trace_untraced_servers > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: fadvise-trace cannot attach to a server
          description: That server has no metrics, alerts or recordings. The log of fadvise-trace has the cause and the remedy.

      - alert: RecordingIsFailing
        expr: avg_over_time(fadvise_trace_recording_up[2m]) < 0.5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The recording of {{ $labels.standby }} does not reach its disk
          description: The disk may be full, read-only or too slow. The log of fadvise-trace has the cause.
