# Run with `promtool test rules alerts.test.yml`.
rule_files: [alerts.yml]
evaluation_interval: 15s

tests:
  - name: a broken stream and a growing lag fire with their cause; an idle primary, a blip and a steady delay do not
    interval: 15s
    input_series:
      - { series: 'fadvise_trace_cause{standby="/removed",stage="stream",cause="wal_removed"}', values: 1x40 }
      - { series: 'fadvise_trace_cause{standby="/mute",stage="unknown",cause="unknown"}', values: 1x40 }
      - { series: 'fadvise_trace_walreceiver_up{standby="/mute"}', values: 0x40 }
      - { series: 'fadvise_trace_cause{standby="/blip",stage="stream",cause="primary_unreachable"}', values: 0x20 1x2 0x20 }
      - { series: 'fadvise_trace_cause{standby="/idle",stage="none",cause="no_writes"}', values: 1x40 }
      - { series: 'fadvise_trace_cause{standby="/idle",stage="stream",cause="silent_link"}', values: 0x40 }
      - { series: 'fadvise_trace_behind_bytes{standby="/idle"}', values: 0x40 }
      - { series: 'fadvise_trace_lag_seconds{standby="/idle"}', values: 0x40 }
      - { series: 'fadvise_trace_cause{standby="/archive",stage="archive",cause="restore_failing"}', values: 1x40 }
      - { series: 'fadvise_trace_walreceiver_up{standby="/archive"}', values: 0x40 }
      - { series: 'fadvise_trace_archive_broken{standby="/archive"}', values: 0x40 }
      - { series: 'fadvise_trace_archive_broken{standby="/typo"}', values: 1x40 }
      - { series: 'fadvise_trace_cause{standby="/busy",stage="replay",cause="cpu"}', values: 1 1 1 0 1 1 1 0 1x40 }
      - { series: 'fadvise_trace_cause{standby="/busy",stage="replay",cause="disk_reads"}', values: 0 0 0 1 0 0 0 1 0x40 }
      - { series: 'fadvise_trace_behind_bytes{standby="/busy"}', values: 0+10000000x40 }
      - { series: 'fadvise_trace_cause{standby="/blocked",stage="replay",cause="recovery_conflict"}', values: 1x40 }
      - { series: 'fadvise_trace_lag_seconds{standby="/blocked"}', values: 0+15x40 }
      - { series: 'fadvise_trace_cause{standby="/delayed",stage="replay",cause="apply_delay"}', values: 1x40 }
      - { series: 'fadvise_trace_lag_seconds{standby="/delayed"}', values: 3600x40 }
      - { series: 'fadvise_trace_behind_bytes{standby="/delayed"}', values: 900000000x40 }
    alert_rule_test:
      - eval_time: 6m
        alertname: ArchiveIsBroken
        exp_alerts:
          - exp_labels: { standby: /typo, severity: critical }
            exp_annotations:
              summary: restore_command cannot ask the archive of /typo
              description: The archive may well have the WAL that this standby needs. The server's log has what the command said.
      - eval_time: 6m
        alertname: WalDoesNotArrive
        exp_alerts:
          - exp_labels: { standby: /removed, stage: stream, cause: wal_removed, severity: warning }
            exp_annotations:
              summary: /removed gets no new WAL, and the cause is wal_removed
              description: This standby grows stale, and a failover to it would lose what it lacks. Run `fadvise-trace report` on the recordings for the evidence and the fix.
          - exp_labels: { standby: /mute, stage: unknown, cause: unknown, severity: warning }
            exp_annotations:
              summary: /mute gets no new WAL, and the cause is unknown
              description: This standby grows stale, and a failover to it would lose what it lacks. Run `fadvise-trace report` on the recordings for the evidence and the fix.
      - eval_time: 6m
        alertname: LagIsGrowing
        exp_alerts:
          - exp_labels: { standby: /busy, stage: replay, cause: cpu, severity: warning }
            exp_annotations:
              summary: /busy falls further behind, and the cause is cpu
              description: Run `fadvise-trace report` on the recordings for the evidence and the fix.
          - exp_labels: { standby: /blocked, stage: replay, cause: recovery_conflict, severity: warning }
            exp_annotations:
              summary: /blocked falls further behind, and the cause is recovery_conflict
              description: Run `fadvise-trace report` on the recordings for the evidence and the fix.

  - name: wasted and unmerged reads fire; a trickle and a neutral verdict do not
    interval: 15s
    input_series:
      - { series: 'fadvise_trace_probed_seconds_total{standby="/wasting"}', values: 0+15x41 }
      - { series: 'fadvise_trace_probed_seconds_total{standby="/unmerged"}', values: 0+0.75x20 }
      - { series: 'fadvise_trace_probed_seconds_total{standby="/trickle"}', values: 0+15x20 }
      - { series: 'fadvise_trace_probed_seconds_total{standby="/neutral"}', values: 0+15x20 }
      - { series: 'fadvise_trace_wasted_reads_total{standby="/wasting"}', values: 0+7500x20 150000x20 }
      - { series: 'fadvise_trace_verdict{standby="/wasting",verdict="harmful"}', values: 1x20 0x20 }
      - { series: 'fadvise_trace_wasted_reads_total{standby="/unmerged"}', values: 0x20 }
      - { series: 'fadvise_trace_disk_reads_total{standby="/unmerged",file="relation"}', values: 0+225x20 }
      - { series: 'fadvise_trace_estimated_reads_without_prefetch_total{standby="/unmerged"}', values: 0+7.5x20 }
      - { series: 'fadvise_trace_verdict{standby="/unmerged",verdict="harmful"}', values: 1x20 }
      - { series: 'fadvise_trace_wasted_reads_total{standby="/trickle"}', values: 0+150x20 }
      - { series: 'fadvise_trace_verdict{standby="/trickle",verdict="harmful"}', values: 1x20 }
      - { series: 'fadvise_trace_wasted_reads_total{standby="/neutral"}', values: 0+7500x20 }
      - { series: 'fadvise_trace_verdict{standby="/neutral",verdict="harmful"}', values: 0x20 }
    alert_rule_test:
      - eval_time: 1m
        alertname: PrefetchIsWastingTheDisk
        exp_alerts: []
      - eval_time: 4m
        alertname: PrefetchIsWastingTheDisk
        exp_alerts:
          - exp_labels: { standby: /wasting, severity: warning }
            exp_annotations:
              summary: recovery_prefetch is wasting the disk of /wasting
              description: It causes 500 needless reads a second. Run `fadvise-trace report` on the recordings for the evidence and the fix.
          - exp_labels: { standby: /unmerged, severity: warning }
            exp_annotations:
              summary: recovery_prefetch is wasting the disk of /unmerged
              description: It causes 290 needless reads a second. Run `fadvise-trace report` on the recordings for the evidence and the fix.
      - eval_time: 9m
        alertname: PrefetchIsWastingTheDisk
        exp_alerts: []

  - name: predicted reads fire as a prediction; a trickle and a verdict that is not harmful do not
    interval: 15s
    input_series:
      - { series: 'fadvise_trace_predicted_needless_reads_total{standby="/predicted"}', values: 0+6000x20 120000x20 }
      - { series: 'fadvise_trace_verdict{standby="/predicted",verdict="harmful"}', values: 1x20 0x20 }
      - { series: 'fadvise_trace_predicted_needless_reads_total{standby="/trickle"}', values: 0+150x20 }
      - { series: 'fadvise_trace_verdict{standby="/trickle",verdict="harmful"}', values: 1x20 }
      - { series: 'fadvise_trace_predicted_needless_reads_total{standby="/neutral"}', values: 0+6000x20 }
      - { series: 'fadvise_trace_verdict{standby="/neutral",verdict="harmful"}', values: 0x20 }
    alert_rule_test:
      - eval_time: 1m
        alertname: PrefetchIsWastingTheDisk
        exp_alerts: []
      - eval_time: 4m
        alertname: PrefetchIsWastingTheDisk
        exp_alerts:
          - exp_labels: { standby: /predicted, basis: predicted, severity: warning }
            exp_annotations:
              summary: recovery_prefetch is probably wasting the disk of /predicted
              description: Its WAL predicts 400 needless reads a second; without probes, none was measured. Run `fadvise-trace report` on the recordings for the prediction and the fix.
      - eval_time: 9m
        alertname: PrefetchIsWastingTheDisk
        exp_alerts: []

  - name: waste fires once the probes have come on for it; a calm standby without them does not
    interval: 15s
    input_series:
      - { series: 'fadvise_trace_probed_seconds_total{standby="/woken"}', values: 0x19 0+15x20 }
      - { series: 'fadvise_trace_probed_seconds_total{standby="/calm"}', values: 0+0.5x40 }
      - { series: 'fadvise_trace_wasted_reads_total{standby="/woken"}', values: 0x19 0+7500x20 }
      - { series: 'fadvise_trace_verdict{standby="/woken",verdict="harmful"}', values: 0x20 1x19 }
      - { series: 'fadvise_trace_wasted_reads_total{standby="/calm"}', values: 9000x40 }
      - { series: 'fadvise_trace_verdict{standby="/calm",verdict="harmful"}', values: 0x40 }
    alert_rule_test:
      - eval_time: 5m
        alertname: PrefetchIsWastingTheDisk
        exp_alerts: []
      - eval_time: 7m30s
        alertname: PrefetchIsWastingTheDisk
        exp_alerts:
          - exp_labels: { standby: /woken, severity: warning }
            exp_annotations:
              summary: recovery_prefetch is wasting the disk of /woken
              description: It causes 500 needless reads a second. Run `fadvise-trace report` on the recordings for the evidence and the fix.

  - name: a long drain and a stall fire, also in turns; a short drain and a spike do not
    interval: 15s
    input_series:
      - { series: 'fadvise_trace_drain_seconds{standby="/slow"}', values: 90x12 }
      - { series: 'fadvise_trace_replay_stalled{standby="/slow"}', values: 0x12 }
      - { series: 'fadvise_trace_replay_stalled{standby="/stalled"}', values: 1x12 }
      - { series: 'fadvise_trace_drain_seconds{standby="/turns"}', values: 90x4 stale }
      - { series: 'fadvise_trace_replay_stalled{standby="/turns"}', values: 0x4 1x7 }
      - { series: 'fadvise_trace_drain_seconds{standby="/quick"}', values: 30x12 }
      - { series: 'fadvise_trace_replay_stalled{standby="/quick"}', values: 0x12 }
      - { series: 'fadvise_trace_drain_seconds{standby="/spike"}', values: 0x7 300x4 }
    alert_rule_test:
      - eval_time: 1m
        alertname: DroppedConnectionWouldStallCommits
        exp_alerts: []
      - eval_time: 3m
        alertname: DroppedConnectionWouldStallCommits
        exp_alerts:
          - exp_labels: { standby: /slow, severity: warning }
            exp_annotations:
              summary: A dropped connection would keep /slow from receiving WAL for over a minute
              description: No new walreceiver starts until the backlog is replayed. If this standby is synchronous, commits would wait for that. See fadvise_trace_limited_by for the cause.
          - exp_labels: { standby: /stalled, severity: warning }
            exp_annotations:
              summary: A dropped connection would keep /stalled from receiving WAL for over a minute
              description: No new walreceiver starts until the backlog is replayed. If this standby is synchronous, commits would wait for that. See fadvise_trace_limited_by for the cause.
          - exp_labels: { standby: /turns, severity: warning }
            exp_annotations:
              summary: A dropped connection would keep /turns from receiving WAL for over a minute
              description: No new walreceiver starts until the backlog is replayed. If this standby is synchronous, commits would wait for that. See fadvise_trace_limited_by for the cause.

  - name: a walreceiver that is down fires only with a backlog
    interval: 15s
    input_series:
      - { series: 'fadvise_trace_walreceiver_up{standby="/down"}', values: 0x8 1x4 }
      - { series: 'fadvise_trace_backlog_bytes{standby="/down"}', values: 50000000x13 }
      - { series: 'fadvise_trace_walreceiver_up{standby="/paused"}', values: 0x8 1x4 }
      - { series: 'fadvise_trace_backlog_bytes{standby="/paused"}', values: 9000x13 }
      - { series: 'fadvise_trace_replay_stalled{standby="/paused"}', values: 1x13 }
      - { series: 'fadvise_trace_walreceiver_up{standby="/caught-up"}', values: 0x13 }
      - { series: 'fadvise_trace_backlog_bytes{standby="/caught-up"}', values: 9000x13 }
      - { series: 'fadvise_trace_replay_stalled{standby="/caught-up"}', values: 0x13 }
      - { series: 'fadvise_trace_walreceiver_up{standby="/streaming"}', values: 1x13 }
      - { series: 'fadvise_trace_backlog_bytes{standby="/streaming"}', values: 50000000x13 }
    alert_rule_test:
      - eval_time: 30s
        alertname: WalreceiverDownWithBacklog
        exp_alerts: []
      - eval_time: 2m
        alertname: WalreceiverDownWithBacklog
        exp_alerts:
          - exp_labels: { standby: /down, severity: warning }
            exp_annotations:
              summary: The walreceiver of /down is down until its backlog is replayed
              description: It receives no WAL until then. See fadvise_trace_drain_seconds for how long.
          - exp_labels: { standby: /paused, severity: warning }
            exp_annotations:
              summary: The walreceiver of /paused is down until its backlog is replayed
              description: It receives no WAL until then. See fadvise_trace_drain_seconds for how long.
      - eval_time: 3m
        alertname: WalreceiverDownWithBacklog
        exp_alerts: []

  - name: new losses fire; old ones and a restart of watch do not
    interval: 15s
    input_series:
      - { series: 'fadvise_trace_lost_events_total{standby="/losing"}', values: 0x3 40x40 }
      - { series: 'fadvise_trace_lost_events_total{standby="/restarted"}', values: 700x3 0x40 }
    alert_rule_test:
      - eval_time: 3m
        alertname: TraceEventsAreBeingLost
        exp_alerts:
          - exp_labels: { standby: /losing, severity: info }
            exp_annotations:
              summary: fadvise-trace is losing events of /losing
              description: Its counts are too low, and some calls are classed as unknown. Give it more CPU, or check that it can read the WAL in time.
      - eval_time: 10m
        alertname: TraceEventsAreBeingLost
        exp_alerts: []

  - name: evidence that stays missing fires, also with short returns; a hiccup, names and the device do not
    interval: 15s
    input_series:
      - { series: 'fadvise_trace_evidence_missing{standby="/blind",evidence="wal"}', values: 1x10 0 1x30 }
      - { series: 'fadvise_trace_evidence_missing{standby="/blind",evidence="names"}', values: 1x40 }
      - { series: 'fadvise_trace_evidence_missing{standby="/blind",evidence="device"}', values: 1x40 }
      - { series: 'fadvise_trace_evidence_missing{standby="/hiccup",evidence="wal"}', values: 1x8 0x12 1x8 0x10 }
    alert_rule_test:
      - eval_time: 4m
        alertname: TraceLacksEvidence
        exp_alerts: []
      - eval_time: 7m
        alertname: TraceLacksEvidence
        exp_alerts:
          - exp_labels: { standby: /blind, evidence: wal, severity: warning }
            exp_annotations:
              summary: The trace of /blind lacks wal
              description: Other alerts may stay silent when they should fire. The log of fadvise-trace has the cause and the remedy.

  - name: a server that stays untraced fires; a late attach does not
    interval: 15s
    input_series:
      - { series: 'fadvise_trace_untraced_servers{instance="refused"}', values: 1x40 }
      - { series: 'fadvise_trace_untraced_servers{instance="late"}', values: 1x8 0x32 }
    alert_rule_test:
      - eval_time: 6m
        alertname: StandbyIsNotTraced
        exp_alerts:
          - exp_labels: { instance: refused, severity: warning }
            exp_annotations:
              summary: fadvise-trace cannot attach to a server
              description: That server has no metrics, alerts or recordings. The log of fadvise-trace has the cause and the remedy.

  - name: a recording that keeps failing fires; one that resumes does not
    interval: 15s
    input_series:
      - { series: 'fadvise_trace_recording_up{standby="/full"}', values: 0x10 1 0x30 }
      - { series: 'fadvise_trace_recording_up{standby="/resumed"}', values: 0x8 1x32 }
    alert_rule_test:
      - eval_time: 6m
        alertname: RecordingIsFailing
        exp_alerts:
          - exp_labels: { standby: /full, severity: warning }
            exp_annotations:
              summary: The recording of /full does not reach its disk
              description: The disk may be full, read-only or too slow. The log of fadvise-trace has the cause.

  - name: commits that hang fire on the primary; a blip, short waits and an asynchronous standby do not
    interval: 15s
    input_series:
      - { series: 'fadvise_trace_cause{standby="/alone",stage="commit",cause="no_sync_standby"}', values: 1x20 }
      - { series: 'fadvise_trace_cause{standby="/turns",stage="commit",cause="no_sync_standby"}', values: 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 }
      - { series: 'fadvise_trace_cause{standby="/turns",stage="commit",cause="sync_standby_behind"}', values: 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 }
      - { series: 'fadvise_trace_commit_wait_seconds{standby="/unnamed"}', values: 0+15x20 }
      - { series: 'fadvise_trace_cause{standby="/blip",stage="commit",cause="sync_standby_behind"}', values: 0x9 1 0x10 }
      - { series: 'fadvise_trace_commit_wait_seconds{standby="/blip"}', values: 0x9 12 0x10 }
      - { series: 'fadvise_trace_cause{standby="/async",stage="send",cause="standby_behind"}', values: 1x20 }
      - { series: 'fadvise_trace_commit_wait_seconds{standby="/async"}', values: 0.049x20 }
      - { series: 'fadvise_trace_cause{standby="/standby",stage="stream",cause="primary_unreachable"}', values: 1x20 }
    alert_rule_test:
      - eval_time: 3m
        alertname: CommitsHang
        exp_alerts:
          - exp_labels: { standby: /alone, severity: critical }
            exp_annotations:
              summary: Commits hang on the primary /alone
              description: A synchronous standby is missing or behind, or the primary cannot flush its WAL. To see which, run `sudo fadvise-trace` on this host, which needs no SQL.
          - exp_labels: { standby: /turns, severity: critical }
            exp_annotations:
              summary: Commits hang on the primary /turns
              description: A synchronous standby is missing or behind, or the primary cannot flush its WAL. To see which, run `sudo fadvise-trace` on this host, which needs no SQL.
          - exp_labels: { standby: /unnamed, severity: critical }
            exp_annotations:
              summary: Commits hang on the primary /unnamed
              description: A synchronous standby is missing or behind, or the primary cannot flush its WAL. To see which, run `sudo fadvise-trace` on this host, which needs no SQL.

  - name: a disk that will fill fires by how soon; a burst and a distant day do not
    interval: 15s
    input_series:
      - { series: 'fadvise_trace_wal_full_seconds{standby="/soon"}', values: 3000-15x80 }
      - { series: 'fadvise_trace_wal_full_seconds{standby="/today"}', values: 40000x80 }
      - { series: 'fadvise_trace_wal_full_seconds{standby="/distant"}', values: 900000x80 }
      - { series: 'fadvise_trace_wal_full_seconds{standby="/burst"}', values: _x6 200 200 stale }
    alert_rule_test:
      - eval_time: 2m
        alertname: WalDiskWillFill
        exp_alerts:
          - exp_labels: { standby: /soon, severity: critical }
            exp_annotations:
              summary: The disk of pg_wal on /soon will be full within an hour
              description: The server then stops. To see what keeps the WAL, run `sudo fadvise-trace` on this host. Never remove files from pg_wal by hand.
      - eval_time: 16m
        alertname: WalDiskWillFill
        exp_alerts:
          - exp_labels: { standby: /soon, severity: critical }
            exp_annotations:
              summary: The disk of pg_wal on /soon will be full within an hour
              description: The server then stops. To see what keeps the WAL, run `sudo fadvise-trace` on this host. Never remove files from pg_wal by hand.
          - exp_labels: { standby: /today, severity: warning }
            exp_annotations:
              summary: The disk of pg_wal on /today will be full within a day
              description: To see what keeps the WAL, run `sudo fadvise-trace` on this host.

  - name: an archiver that keeps failing or hangs fires; one that recovers does not
    interval: 15s
    input_series:
      - { series: 'fadvise_trace_archiver_failing{standby="/failing"}', values: 1x10 0 1x20 }
      - { series: 'fadvise_trace_archiver_hung{standby="/failing"}', values: 0x30 }
      - { series: 'fadvise_trace_archiver_failing{standby="/hung"}', values: 0x30 }
      - { series: 'fadvise_trace_archiver_hung{standby="/hung"}', values: 1x30 }
      - { series: 'fadvise_trace_archiver_failing{standby="/retried"}', values: 0x10 1x4 0x15 }
      - { series: 'fadvise_trace_archiver_hung{standby="/retried"}', values: 0x30 }
    alert_rule_test:
      - eval_time: 5m
        alertname: ArchiverIsFailing
        exp_alerts:
          - exp_labels: { standby: /failing, severity: warning }
            exp_annotations:
              summary: The archiver of /failing fails or hangs
              description: pg_wal grows, and no backup can be restored to the present. Run `fadvise-trace report` on the recordings for the evidence and the fix.
          - exp_labels: { standby: /hung, severity: warning }
            exp_annotations:
              summary: The archiver of /hung fails or hangs
              description: pg_wal grows, and no backup can be restored to the present. Run `fadvise-trace report` on the recordings for the evidence and the fix.

  - name: a server that is down, fails or vanishes fires; a promotion, a restart and a new pod of watch do not
    interval: 15s
    input_series:
      - { series: 'fadvise_trace_server_up{standby="/down"}', values: 1x8 0x30 }
      - { series: 'fadvise_trace_server_up{standby="/failing"}', values: 1x40 }
      - { series: 'fadvise_trace_cause{standby="/failing",stage="replay",cause="replay_fails"}', values: 1x40 }
      - { series: 'fadvise_trace_server_up{standby="/vanished"}', values: 1x8 stale }
      - { series: 'fadvise_trace_server_up{standby="/promoted"}', values: 1x40 }
      - { series: 'fadvise_trace_cause{standby="/promoted",stage="finish",cause="promoted"}', values: 0x8 1 0x30 }
      - { series: 'fadvise_trace_server_up{standby="/restarted"}', values: 1x16 0 0 1x20 }
      - { series: 'fadvise_trace_server_up{standby="db-1:/data",pod="old"}', values: 1x8 stale }
      - { series: 'fadvise_trace_server_up{standby="db-1:/data",pod="new"}', values: _x10 1x30 }
    alert_rule_test:
      - eval_time: 5m
        alertname: ServerIsGone
        exp_alerts:
          - exp_labels: { standby: /down, severity: critical }
            exp_annotations:
              summary: The server /down is down, keeps failing, or has vanished
              description: Run `fadvise-trace report` on the recordings for how it ended. If it has no metrics at all, its host or `watch` may be down.
          - exp_labels: { standby: /failing, severity: critical }
            exp_annotations:
              summary: The server /failing is down, keeps failing, or has vanished
              description: Run `fadvise-trace report` on the recordings for how it ended. If it has no metrics at all, its host or `watch` may be down.
          - exp_labels: { standby: /vanished, severity: critical }
            exp_annotations:
              summary: The server /vanished is down, keeps failing, or has vanished
              description: Run `fadvise-trace report` on the recordings for how it ended. If it has no metrics at all, its host or `watch` may be down.

  - name: a stopped or blocked process fires once, with its stage; a short stop does not
    interval: 15s
    input_series:
      - { series: 'fadvise_trace_cause{standby="/receiver",stage="receive",cause="process_stopped"}', values: 1x20 }
      - { series: 'fadvise_trace_cause{standby="/receiver",stage="replay",cause="process_stopped"}', values: 0x20 }
      - { series: 'fadvise_trace_cause{standby="/postmaster",stage="stream",cause="process_stopped"}', values: 1x20 }
      - { series: 'fadvise_trace_cause{standby="/pipe",stage="replay",cause="process_blocked"}', values: 1x20 }
      - { series: 'fadvise_trace_cause{standby="/short",stage="receive",cause="process_stopped"}', values: _x10 1 stale }
    alert_rule_test:
      - eval_time: 3m30s
        alertname: ProcessIsStuck
        exp_alerts:
          - exp_labels: { standby: /receiver, stage: receive, cause: process_stopped, severity: warning }
            exp_annotations:
              summary: A process of /receiver is stopped or blocked, at the stage receive
              description: Run `fadvise-trace report` on the recordings for the evidence and the fix.
          - exp_labels: { standby: /postmaster, stage: stream, cause: process_stopped, severity: warning }
            exp_annotations:
              summary: A process of /postmaster is stopped or blocked, at the stage stream
              description: Run `fadvise-trace report` on the recordings for the evidence and the fix.
          - exp_labels: { standby: /pipe, stage: replay, cause: process_blocked, severity: warning }
            exp_annotations:
              summary: A process of /pipe is stopped or blocked, at the stage replay
              description: Run `fadvise-trace report` on the recordings for the evidence and the fix.
      - eval_time: 3m30s
        alertname: WalDoesNotArrive
        exp_alerts: []

  - name: a large and steady lag fires; a delay, a small lag and one that has its alert for growing do not
    interval: 15s
    input_series:
      - { series: 'fadvise_trace_lag_seconds{standby="/old"}', values: 900x40 }
      - { series: 'fadvise_trace_role{standby="/old",role="primary"}', values: 0x40 }
      - { series: 'fadvise_trace_behind_bytes{standby="/far"}', values: 5000000000x40 }
      - { series: 'fadvise_trace_lag_seconds{standby="/small"}', values: 20x40 }
      - { series: 'fadvise_trace_lag_seconds{standby="/delayed"}', values: 3600x40 }
      - { series: 'fadvise_trace_cause{standby="/delayed",stage="replay",cause="apply_delay"}', values: 1x26 0x3 1x10 }
      - { series: 'fadvise_trace_lag_seconds{standby="/growing"}', values: 900+15x40 }
      - { series: 'fadvise_trace_cause{standby="/growing",stage="replay",cause="pause"}', values: 1x40 }
    alert_rule_test:
      - eval_time: 7m
        alertname: LagIsLarge
        exp_alerts:
          - exp_labels: { standby: /old, severity: warning }
            exp_annotations:
              summary: /old stays far behind its primary
              description: Run `fadvise-trace report` on the recordings for the evidence and the fix.
          - exp_labels: { standby: /far, severity: warning }
            exp_annotations:
              summary: /far stays far behind its primary
              description: Run `fadvise-trace report` on the recordings for the evidence and the fix.

  - name: an upstream that lags is no broken stream, and neither a promotion nor a primary fires a standby's alert
    interval: 15s
    input_series:
      - { series: 'fadvise_trace_cause{standby="/cascade",stage="stream",cause="upstream_lags"}', values: 1x40 }
      - { series: 'fadvise_trace_cause{standby="/promoted",stage="replay",cause="cpu"}', values: 1x22 0x18 }
      - { series: 'fadvise_trace_behind_bytes{standby="/promoted"}', values: 2000000000+10000000x22 stale }
      - { series: 'fadvise_trace_role{standby="/promoted",role="primary"}', values: 0x22 1x18 }
      - { series: 'fadvise_trace_cause{standby="/ending",stage="finish",cause="promoted"}', values: 1x40 }
      - { series: 'fadvise_trace_lag_seconds{standby="/ending"}', values: 0+10x40 }
      - { series: 'fadvise_trace_cause{standby="/primary",stage="unknown",cause="unknown"}', values: 1x40 }
      - { series: 'fadvise_trace_role{standby="/primary",role="primary"}', values: 1x40 }
      - { series: 'fadvise_trace_replica_behind_bytes{standby="/primary",replica="b"}', values: 2000000000+10000000x40 }
    alert_rule_test:
      - eval_time: 6m
        alertname: WalDoesNotArrive
        exp_alerts: []
      - eval_time: 6m
        alertname: LagIsGrowing
        exp_alerts: []
      - eval_time: 6m
        alertname: LagIsLarge
        exp_alerts: []
