# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_fadvise_trace_global_optspecs
    string join \n pid= D= duration= interval= probes= format= events record= dsn= no-sql fail-on= verbose h/help V/version
end

function __fish_fadvise_trace_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_fadvise_trace_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_fadvise_trace_using_subcommand
    set -l cmd (__fish_fadvise_trace_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -l pid -d 'The startup process, the postmaster, or any of its children' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -s D -d 'The server\'s data directory; a server that is down is waited for, and one that fails is followed' -r -F
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -l duration -d 'End after this long, such as 60s or 5m' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -l interval -d 'Print a line this often; at least 100ms' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -l probes -d 'When the eBPF probes are attached: auto only while there is trouble; never samples, and predicts what prefetch does' -r -f -a "always\t''
auto\t''
never\t''"
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -l format -d 'Text for people, or JSON Lines for programs' -r -f -a "text\t''
json\t''"
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -l record -d 'Also store the trace in a new file, for `fadvise-trace report`' -r -F
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -l dsn -d 'The primary, to ask once a second where its WAL ends. A standby gets no query' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -l fail-on -d 'Exit with status 3 if prefetch was harmful, or if the standby was lagging; or give both, with a comma' -r -f -a "harmful\t''
lagging\t''"
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -l events -d 'Also print a line for each fadvise, pread, pwrite and sync call'
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -l no-sql -d 'Never log in, which is the default'
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -l verbose -d 'Print the whole summary, and not only what fits one screen; also what the probes log'
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -s h -l help -d 'Print help'
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -s V -l version -d 'Print version'
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -f -a "report" -d 'Report on a recording, a folder of recordings, or an strace or perf trace log'
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -f -a "compare" -d 'Set two recordings, folders or logs side by side, for each GiB of WAL'
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -f -a "assess" -d 'Predict from WAL alone what prefetch costs a standby. It needs no root'
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -f -a "doctor" -d 'Check that a trace can run here, and say what is missing'
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -f -a "watch" -d 'Trace standbys all the time: keep the newest recordings, and serve Prometheus metrics'
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand report" -l format -d 'The form of the report' -r -f -a "text\t''
json\t''
markdown\t''
html\t''"
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand report" -l from -d 'Begin here: 2026-10-20T04:32:00Z, 04:32 (UTC), or +5m from the start' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand report" -l to -d 'End here, written as for --from' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand report" -s o -l output -d 'Write the report to this file' -r -F
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand report" -l wal-dir -d 'For a log: a `pg_wal` or an archive that holds the WAL replayed' -r -F
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand report" -l fds -d 'For a log without paths: the output of `ls -l /proc/PID/fd`' -r -F
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand report" -l standby -d 'For a folder with several standbys: only the one with this data directory' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand report" -l verbose -d 'In text, print all, and not only what fits one screen'
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand report" -s h -l help -d 'Print help'
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand compare" -l format -d 'The form of the comparison' -r -f -a "text\t''
json\t''
markdown\t''
html\t''"
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand compare" -s o -l output -d 'Write the comparison to this file' -r -F
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand compare" -l wal-dir -d 'For two logs: a `pg_wal` or an archive that holds the WAL replayed. Once for both, or once for each' -r -F
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand compare" -l standby -d 'For folders with several standbys: the one with this data directory. Once for both, or once for each' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand compare" -s h -l help -d 'Print help'
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand assess" -s D -d 'A data directory, for its WAL, its settings and its table names' -r -F
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand assess" -l restore-command -d 'Fetch each segment with this command, in which %f is its name and %p is where to put it' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand assess" -l dsn -d 'Ask this server through `pg_walinspect`, best the primary' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand assess" -l from -d 'Begin here: 2026-10-20T04:00:00Z, 04:00 (UTC), +5m from the start, an LSN, or a segment\'s name' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand assess" -l to -d 'End here, written as for --from' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand assess" -l set -d 'A setting of the standby, as in postgresql.conf, such as `shared_buffers=16GB`' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand assess" -l iops -d 'The reads a second that the standby\'s disk allows, to predict how far it falls behind' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand assess" -l readahead -d 'The readahead of the standby\'s disk [default: that under the data directory, else 128kB]' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand assess" -l page-cache -d 'The memory that the standby has for its page cache, such as 48GB [default: from its settings]' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand assess" -l fail-on -d 'Exit with status 3 on this verdict' -r -f -a "harmful\t''"
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand assess" -l format -d 'The form of the report' -r -f -a "text\t''
json\t''
markdown\t''
html\t''"
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand assess" -s o -l output -d 'Write the report to this file' -r -F
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand assess" -l cold -d 'Start with empty caches, and no limit on the page cache unless one is given'
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand assess" -s h -l help -d 'Print help'
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand doctor" -l pid -d 'The startup process, the postmaster, or any of its children' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand doctor" -s D -d 'The server\'s data directory; a server that is down is waited for, and one that fails is followed' -r -F
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand doctor" -l dsn -d 'The primary, to ask once a second where its WAL ends. A standby gets no query' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand doctor" -l no-sql -d 'Never log in, which is the default'
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand doctor" -s h -l help -d 'Print help'
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand watch" -l pid -d 'The startup process, the postmaster, or any of its children' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand watch" -s D -d 'The server\'s data directory; a server that is down is waited for, and one that fails is followed' -r -F
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand watch" -l listen -d 'Serve /metrics and /healthz here, such as 0.0.0.0:9754; a bare port means loopback' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand watch" -l record-dir -d 'Keep the newest recordings in this folder, for `fadvise-trace report`' -r -F
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand watch" -l keep -d 'The most that the recordings take together; at least 1MB' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand watch" -l probes -d 'When the eBPF probes are attached: auto only while there is trouble; never samples, and predicts what prefetch does' -r -f -a "always\t''
auto\t''
never\t''"
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand watch" -l dsn -d 'The primary, to ask once a second where its WAL ends. A standby gets no query' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand watch" -l no-sql -d 'Never log in, which is the default'
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand watch" -l verbose -d 'Print what the probes log'
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand watch" -s h -l help -d 'Print help'
