#!/bin/sh
# Becomes a systemd that knows only the units in "$1/units" and under "$1/root", and can change nothing of the host.
# It runs as the first process of new pid, mount, cgroup, IPC and UTS namespaces.
set -eu
folder=$1

mount -t tmpfs tmpfs "$folder/dev"
for device in null zero random urandom; do
    touch "$folder/dev/$device"
    mount --bind "/dev/$device" "$folder/dev/$device"
done
touch "$folder/dev/console"
mount --bind "$folder/console" "$folder/dev/console"
mount --bind "$folder/log" "$folder/log"
mount --rbind "$folder/dev" /dev
mount --bind "$folder/lib" /var/lib
[ ! -d "$folder/root/usr" ] || mount -t overlay -o "lowerdir=$folder/root/usr:/usr" overlay /usr
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /sys/fs/cgroup
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount --bind -o ro /proc/sys /proc/sys
mount -o remount,bind,ro /sys
mount -o remount,bind,ro /

exec setpriv --bounding-set=-sys_boot,-sys_module,-sys_time \
    env -i container=other \
    SYSTEMD_UNIT_PATH="$folder/units:$folder/root/etc/systemd/system:$folder/root/usr/lib/systemd/system" \
    SYSTEMD_GENERATOR_PATH=/nonexistent SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/nonexistent \
    /lib/systemd/systemd --system --unit=multi-user.target --log-target=console
