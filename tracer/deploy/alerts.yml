# Prometheus alert rules for `fadvise-trace watch`. Test them with `promtool test rules alerts.test.yml`.
groups:
  - name: fadvise-trace
    rules:
      # restore_failing is left out: an archive with nothing new gives it too. ArchiveIsBroken has the rest.
      - alert: WalDoesNotArrive
        expr: |
          avg_over_time(fadvise_trace_cause{stage="stream", cause!="slow_transfer"}[1m]) > 0.5
          or avg_over_time(fadvise_trace_cause{cause=~"disk_full|invalid_wal|restore_hung"}[1m]) > 0.5
          or avg_over_time(fadvise_trace_cause{cause="unknown"}[1m]) > 0.5
            and ignoring (stage, cause) max_over_time(fadvise_trace_walreceiver_up[1m]) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.standby }} gets no new WAL, and the cause is {{ $labels.cause }}"
          description: Synchronous commits that depend on this standby hang. Run `fadvise-trace report` on the recordings for the evidence and the fix.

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
          topk without (stage, cause) (1, avg_over_time(fadvise_trace_cause{stage!="none"}[5m]) > 0)
          and ignoring (stage, cause) (
            min_over_time(fadvise_trace_behind_bytes[1m]) > 16777216 and delta(fadvise_trace_behind_bytes[5m]) > 16777216
            or min_over_time(fadvise_trace_lag_seconds[1m]) > 60 and delta(fadvise_trace_lag_seconds[5m]) > 60
          )
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.standby }} falls further behind, and the cause is {{ $labels.cause }}"
          description: Run `fadvise-trace report` on the recordings for the evidence and the fix.

      # Needless reads are either wasted, or would have been merged by the kernel's readahead.
      - alert: PrefetchIsWastingTheDisk
        expr: |
          (
            rate(fadvise_trace_wasted_reads_total[2m]) > 50
            or
            rate(fadvise_trace_disk_reads_total{file="relation"}[2m])
              - ignoring (file) rate(fadvise_trace_estimated_reads_without_prefetch_total[2m]) > 50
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
          description: No new walreceiver starts until the backlog is replayed, and synchronous commits wait for it. See fadvise_trace_limited_by for the cause.

      # A small backlog may be only the start of a record whose end never came.
      - alert: WalreceiverDownWithBacklog
        expr: |
          fadvise_trace_walreceiver_up == 0
          and (fadvise_trace_backlog_bytes > 1048576 or fadvise_trace_replay_stalled == 1)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The walreceiver of {{ $labels.standby }} is down until its backlog is replayed
          description: Synchronous commits that depend on this standby hang. See fadvise_trace_drain_seconds for how long.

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
          summary: fadvise-trace cannot attach to a recovering server
          description: That server has no metrics, alerts or recordings. The log of fadvise-trace has the cause and the remedy.

      - alert: RecordingIsFailing
        expr: avg_over_time(fadvise_trace_recording_up[2m]) < 0.5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The recording of {{ $labels.standby }} does not reach its disk
          description: The disk may be full, read-only or too slow. The log of fadvise-trace has the cause.
