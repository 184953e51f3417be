#!/bin/sh
# Waits for the end of standard input, then removes a pair: its processes, its cgroup and its folder.
# Usage: reaper.sh ROOT [CGROUP READ_FILE NO_LIMIT WRITE_FILE NO_LIMIT [OTHER_CGROUP...]]
trap '' HUP INT PIPE TERM
root=$1 cgroup=${2-}
read -r _

# Under a cap, a process can take minutes to die.
if [ -n "$cgroup" ]; then
    echo "$4" >"$3"
    echo "$6" >"$5"
    shift 5
fi
shift

# Signals the pair's processes: those of its user that work in its folders. Fails if there are none.
signal() {
    none=1
    for process in /proc/[0-9]*; do
        for folder in "$root" "$root"/*/; do
            # shellcheck disable=SC3013 # Every sh on Linux has -ef.
            if [ "$process/cwd" -ef "$folder" ] && [ "$(stat -c %u "$process" 2>&-)" = "$owner" ]; then
                kill -s "$1" "${process#/proc/}" 2>&-
                kill -s CONT "${process#/proc/}" 2>&-
                none=0
            fi
        done
    done
    return $none
}

# QUIT is an immediate shutdown, in which the postmaster still frees its shared memory.
owner=$(stat -c %u "$root") tries=0
while signal "$([ $tries -lt 100 ] && echo QUIT || echo KILL)" && [ $((tries += 1)) -lt 600 ]; do
    sleep 0.05
done

tries=0
until [ ! -d "$cgroup" ] || rmdir "$cgroup" 2>&- || [ $((tries += 1)) -gt 200 ]; do
    # A command that a server was started under can outlive it.
    while read -r process; do kill -s KILL "$process" 2>&-; done <"$cgroup/cgroup.procs"
    sleep 0.05
done
for other in "$@"; do
    [ ! -d "$other" ] || rmdir "$other"
done
rm -rf --one-file-system "$root" && [ ! -d "$cgroup" ]
