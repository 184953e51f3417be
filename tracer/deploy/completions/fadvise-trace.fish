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

complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -l pid -d 'Any process of a standby or a primary: the postmaster, or one of its children' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -s D -d 'The data directory of a standby or a primary; a server that is down is waited for, and one that fails is followed' -r -F
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -l duration -d 'End after this long, such as 60s or 5m' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -l interval -d 'Print a line this often; at least 100ms' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -l probes -d 'When the eBPF probes are attached. With auto, in short windows, and throughout only while replay waits. With never, the server is only sampled, and what prefetch does is predicted' -r -f -a "always\t''
auto\t''
never\t''"
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -l format -d 'Text for people, or JSON Lines for programs' -r -f -a "text\t''
json\t''"
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -l record -d 'Also store the trace in a new file, for `fadvise-trace report`' -r -F
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -l dsn -d 'A standby\'s primary, to ask once a second where its WAL ends. The traced server gets no query' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -l fail-on -d 'Exit with status 3: harmful if prefetch was, lagging unless the server was shown to be well; or both, with a comma' -r -f -a "harmful\t''
lagging\t''"
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -l events -d 'Also print a line for each fadvise, pread, pwrite and sync call'
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -l no-sql -d 'Never log in, which is the default'
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -l verbose -d 'Print the whole summary, and not only what fits one screen; also what the probes log'
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -s h -l help -d 'Print help'
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -s V -l version -d 'Print version'
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -f -a "cluster" -d 'Trace the servers of a cluster at once, and follow the worst trouble to its root cause'
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -f -a "check" -d 'Say whether a server is within limits, as before a switchover: exit with 0 if it is, or else with 3'
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -f -a "top" -d 'Show a cluster or its recordings on one screen, now and at any time in the past'
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -f -a "report" -d 'Report on recordings, a folder of recordings, or an strace or perf trace log'
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -f -a "compare" -d 'Set two recordings, folders or logs side by side, for each GiB of WAL'
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -f -a "assess" -d 'Predict from WAL alone what prefetch costs a standby. It needs no root'
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -f -a "doctor" -d 'Check that a trace can run here, and say what is missing'
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -f -a "watch" -d 'Trace servers all the time: keep the newest recordings, and serve Prometheus metrics'
complete -c fadvise-trace -n "__fish_fadvise_trace_needs_command" -f -a "stream" -d 'Send a server\'s recording to standard output. `cluster` and `top` run this on each node'
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand cluster" -l via -d 'Reach a host with this instead of ssh. The host takes the place of {}, or else follows: \'kubectl exec {} --\'' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand cluster" -l duration -d 'Trace each node for this long' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand cluster" -l record-dir -d 'Also store each node\'s recording in this folder, for `fadvise-trace report`' -r -F
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand cluster" -l format -d 'Text for people, or one JSON object for programs' -r -f -a "text\t''
json\t''"
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand cluster" -s h -l help -d 'Print help'
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand check" -l pid -d 'Any process of a standby or a primary: the postmaster, or one of its children' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand check" -s D -d 'The data directory of a standby or a primary; a server that is down is waited for, and one that fails is followed' -r -F
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand check" -l max-behind -d 'The most of the primary\'s WAL that may be left to replay, such as 16MB' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand check" -l max-lag -d 'The highest age of the oldest commit that is not yet replayed, such as 5s' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand check" -l max-promotion -d 'The longest that a promotion may take, by the forecast, such as 10s' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand check" -l wait -d 'Go on for up to this long, until the limits hold' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand check" -l duration -d 'Look at the server for this long before the first answer' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand check" -l format -d 'One line for people, or one JSON object for programs' -r -f -a "text\t''
json\t''"
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand check" -l dsn -d 'A standby\'s primary, to ask once a second where its WAL ends. The traced server gets no query' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand check" -l no-sql -d 'Never log in, which is the default'
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand check" -s h -l help -d 'Print help'
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand top" -l via -d 'Reach a host with this instead of ssh. The host takes the place of {}, or else follows: \'kubectl exec {} --\'' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand top" -s h -l help -d 'Print help'
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand report" -l format -d 'The form of the report' -r -f -a "text\t''
json\t''
markdown\t''
html\t''"
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand report" -l from -d 'Begin here: 2026-10-20T04:32:00Z, 04:32 (UTC), +5m from the start, or -10m from the end' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand report" -l to -d 'End here, written as for --from' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand report" -l incident -d 'Report on the incident with this number in --list' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand report" -s o -l output -d 'Write the report to this file' -r -F
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand report" -l wal-dir -d 'For a log: a `pg_wal` or an archive that holds the WAL replayed' -r -F
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand report" -l fds -d 'For a log without paths: the output of `ls -l /proc/PID/fd`' -r -F
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand report" -l standby -d 'For a folder with several servers: only the one with this data directory' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand report" -l list -d 'Only list the incidents, each with its number'
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand report" -l verbose -d 'In text, print all, and not only what fits one screen'
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand report" -s h -l help -d 'Print help'
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand compare" -l before -d 'Only this part of the first: an incident\'s number, or a range such as 04:30..04:40 or -10m..' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand compare" -l after -d 'Only this part of the other, written as for --before' -r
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
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand doctor" -l pid -d 'Any process of a standby or a primary: the postmaster, or one of its children' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand doctor" -s D -d 'The data directory of a standby or a primary; a server that is down is waited for, and one that fails is followed' -r -F
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand doctor" -l dsn -d 'A standby\'s primary, to ask once a second where its WAL ends. The traced server gets no query' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand doctor" -l no-sql -d 'Never log in, which is the default'
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand doctor" -s h -l help -d 'Print help'
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand watch" -l pid -d 'Any process of a standby or a primary: the postmaster, or one of its children' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand watch" -s D -d 'The data directory of a standby or a primary; a server that is down is waited for, and one that fails is followed' -r -F
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand watch" -l listen -d 'Serve /metrics, /check and /healthz here, such as 0.0.0.0:9754; a bare port means loopback' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand watch" -l record-dir -d 'Keep the newest recordings in this folder, for `fadvise-trace report`' -r -F
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand watch" -l keep -d 'The most that the recordings take together; at least 1MB' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand watch" -l dsn -d 'A standby\'s primary, to ask once a second where its WAL ends. The traced server gets no query' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand watch" -l probes -d 'When the eBPF probes are attached. With auto, in short windows, and throughout only while replay waits. With never, the server is only sampled, and what prefetch does is predicted' -r -f -a "always\t''
auto\t''
never\t''"
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand watch" -l no-sql -d 'Never log in, which is the default'
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand watch" -l verbose -d 'Print what the probes log'
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand watch" -s h -l help -d 'Print help'
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand stream" -l pid -d 'Any process of the server' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand stream" -l directory -d 'Its data directory, with %20 for a space and so on, as in a URL' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand stream" -l duration -d 'End after this long, or else once nobody reads' -r
complete -c fadvise-trace -n "__fish_fadvise_trace_using_subcommand stream" -s h -l help -d 'Print help'
