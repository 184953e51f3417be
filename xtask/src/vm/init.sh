#!/guest/busybox sh
# shellcheck shell=dash
# The first process of a guest: mounts what the checks need, runs them, and powers off.
export PATH=/usr/bin
busybox=/guest/busybox

check() (
    $busybox mount -t proc proc /proc &&
        $busybox mount -t sysfs sysfs /sys &&
        $busybox mount -t cgroup2 cgroup2 /sys/fs/cgroup &&
        $busybox mount -t devtmpfs devtmpfs /dev &&
        $busybox mkdir /dev/shm &&
        $busybox mount -t tmpfs tmpfs /dev/shm || exit
    until [ -b /dev/nvme0n1 ]; do $busybox sleep 0.1; done
    $busybox mount -t ext4 /dev/nvme0n1 /var/tmp && $busybox chmod 1777 /var/tmp || exit
    $busybox uname -srm
    set -- --mock /guest/mock-startup
    [ ! -d /usr/lib/postgresql ] || set -- "$@" --nfs --postgres /usr/lib/postgresql/*/bin
    /guest/xtask exact /guest/fadvise-trace "$@" || exit
    # Without BTF the tracer takes another program, which this kernel's verifier must accept too.
    $busybox mount -t tmpfs tmpfs /sys/kernel/btf || exit
    said=$(/guest/fadvise-trace doctor --no-sql)
    echo "$said" | $busybox grep -E '^ok +probes' || { echo "$said" && false; }
)

check && echo "guest: passed"
$busybox poweroff -f
