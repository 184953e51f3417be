#!/bin/sh
# Runs a command on a network of its own, with the hosts db1 and db2, which each have an sshd. db3 is silent.
# Usage: unshare --net --mount sh hosts.sh FOLDER COMMAND...
# FOLDER takes the keys, and is first on the PATH of a login.
set -eu
folder=$1
shift
mount -t tmpfs tmpfs /run
mkdir /run/sshd
[ -e "$folder/key" ] || ssh-keygen -q -t ed25519 -N '' -f "$folder/key"
trap 'cat /run/db?.pid | xargs kill' EXIT

for n in 1 2 3; do
    ip netns add "db$n"
    ip link add "to-db$n" type veth peer name eth0 netns "db$n"
    ip address add "10.0.$n.1/24" dev "to-db$n"
    ip link set "to-db$n" up
    ip -n "db$n" link set eth0 up
    printf 'Host db%s\nHostName 10.0.%s.2\n' "$n" "$n" >>/run/ssh_config
    if [ "$n" = 3 ]; then
        ip neighbour add 10.0.3.2 lladdr 02:00:00:00:00:03 dev to-db3
        continue
    fi
    ip -n "db$n" address add "10.0.$n.2/24" dev eth0
    nsenter "--net=/run/netns/db$n" /usr/sbin/sshd -f /dev/null -h "$folder/key" -o "PidFile=/run/db$n.pid" \
        -o "AuthorizedKeysFile=$folder/key.pub" -o StrictModes=no -o UsePAM=yes -o "SetEnv=PATH=$folder:/usr/bin:/bin"
    until [ -s "/run/db$n.pid" ]; do sleep 0.02; done
done

printf 'Host *\nIdentityFile %s\nUserKnownHostsFile /run/known_hosts\nStrictHostKeyChecking no\nLogLevel error\n' \
    "$folder/key" >>/run/ssh_config
mount --bind /run/ssh_config /etc/ssh/ssh_config
"$@"
