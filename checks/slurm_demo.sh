#!/usr/bin/env bash
# checks/slurm_demo.sh FOLDER [ARGUMENT ...]
#
# Starts a one-node Slurm on loopback, runs the demo in FOLDER through the Slurm profile, cancels
# its first training job on the way, and stops the cluster. Further arguments go to Snakemake.
# It needs root, snakemake on the PATH, and Debian's slurmctld, slurmd, slurm-client, slurmdbd,
# munge, mariadb-server and iproute2. It changes nothing outside FOLDER.
set -euo pipefail

# Namespaces give a network with only loopback, which also shows that no job needs more, and an
# /etc/slurm of our own. They end every daemon when this script ends.
if [[ -z ${IN_OWN_NAMESPACES:-} ]]; then
    IN_OWN_NAMESPACES=1 exec unshare --net --uts --pid --mount-proc --kill-child "$0" "$@"
fi
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # With 127.0.0.1 alone, glibc resolves no name for Slurm.
hostname localhost

checkout=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "$1"
cd "$1"
shift
cluster=/etc/slurm
mount -t tmpfs -o mode=755 tmpfs $cluster

await() {
    local deadline=$((SECONDS + $1))
    while ((SECONDS < deadline)); do
        "${@:2}" >/dev/null 2>&1 && return
        sleep 1
    done
    echo "Gave up waiting for: ${*:2}. See $PWD/cluster.log" >&2
    return 1
}

cat >"$cluster/slurm.conf" <<END
ClusterName=demo
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket=$cluster/munge
StateSaveLocation=$cluster/state
SlurmdSpoolDir=$cluster/spool
SlurmctldPidFile=$cluster/slurmctld.pid
SlurmdPidFile=$cluster/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
AccountingStorageType=accounting_storage/slurmdbd
AccountingStoragePass=$cluster/munge
NodeName=localhost CPUs=$(nproc) RealMemory=$(free -m | awk '/^Mem/ {print $2 - 500}')
PartitionName=all Nodes=ALL Default=YES State=UP
END
cat >"$cluster/slurmdbd.conf" <<END
DbdHost=localhost
SlurmUser=root
AuthInfo=socket=$cluster/munge
PidFile=$cluster/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=root
END
chmod 600 "$cluster/slurmdbd.conf"
printf 'CgroupPlugin=cgroup/v1\n' >"$cluster/cgroup.conf"

{
    mungekey --create --keyfile "$cluster/key"
    munged --foreground --force --key-file "$cluster/key" --socket "$cluster/munge" \
        --pid-file "$cluster/munge.pid" --seed-file "$cluster/seed" &
    export MYSQL_UNIX_PORT=$cluster/mysql
    database=(--no-defaults --user=root "--datadir=$cluster/database")
    mariadb-install-db "${database[@]}"
    mariadbd "${database[@]}" --skip-networking --socket="$MYSQL_UNIX_PORT" &
    await 60 mariadb-admin --no-defaults --socket="$MYSQL_UNIX_PORT" ping
    slurmdbd -D &
    await 60 sacctmgr --immediate add cluster demo
    slurmctld -D &
    slurmd -D &
    await 60 srun --immediate --mem=100 true
} >cluster.log 2> >(tee -a cluster.log | grep '^Gave up' >&2)

cancel_training() {
    await 1200 grep -q validation results/demo/logs/train/base.log
    squeue --noheader --format='%i %k' | awk '/rule_train_model/ {print $1}' | xargs scancel
}
cancel_training &

# This node has no GPU to ask for.
snakemake --snakefile "$checkout/Snakefile" --profile "$checkout/workflow/profiles/slurm" \
    --slurm-init-seconds-before-status-checks 2 --seconds-between-status-checks 2 \
    --config gpu=false "$@"

sacct --allocations --noheader --format=state | awk '{print $1}' | sort | uniq -c
grep 'resuming after step' results/demo/logs/train/base.log
