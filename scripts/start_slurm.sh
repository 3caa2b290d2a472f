#!/usr/bin/env bash
# Starts a one-node Slurm from Debian's packages, for testing --slurm. Run it as root, on a
# disposable machine: it replaces the files in /etc/slurm.
set -euo pipefail

if pgrep -x slurmctld >/dev/null; then
  echo "A Slurm controller is running here already." >&2
  exit 1
fi
DEBIAN_FRONTEND=noninteractive apt-get install -y -q slurm-wlm slurmdbd munge mariadb-server >&2

node=$(hostname -s)
state_directory=/var/lib/slurm
mkdir -p /etc/slurm "$state_directory"/{controller,node} /var/log/slurm /run/{munge,mysqld}
chown munge /run/munge
chown mysql /run/mysqld

# submitit detects a killed job through sacct, which needs the accounting database.
password=$(mcookie)
cat >/etc/slurm/slurmdbd.conf <<END
AuthType=auth/munge
DbdHost=localhost
DbdAddr=127.0.0.1
CommunicationParameters=NoInAddrAny
SlurmUser=root
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=slurm
StoragePass=$password
LogFile=/var/log/slurm/slurmdbd.log
PidFile=/run/slurmdbd.pid
END
chmod 600 /etc/slurm/slurmdbd.conf

cat >/etc/slurm/slurm.conf <<END
ClusterName=local
SlurmctldHost=$node(127.0.0.1)
SlurmUser=root
StateSaveLocation=$state_directory/controller
SlurmdSpoolDir=$state_directory/node
SlurmctldLogFile=/var/log/slurm/slurmctld.log
SlurmdLogFile=/var/log/slurm/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
ReturnToService=2
KillWait=2
# A job in "urgent" pre-empts one in "main".
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=$node NodeAddr=127.0.0.1 CPUs=$(nproc) RealMemory=$(free -m | awk '/^Mem/ {print $2}')
PartitionName=main Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
END

# Retries a command for up to 60 seconds. The last attempt shows its output.
retry_until_success() {
  for _ in {1..60}; do
    "$@" >/dev/null 2>&1 && return
    sleep 1
  done
  "$@"
}

pgrep -x munged >/dev/null || runuser -u munge -- munged
pgrep -x mariadbd >/dev/null || setsid -f mariadbd --user=mysql --bind-address=127.0.0.1 &>/dev/null
retry_until_success mariadb -e "create or replace user slurm@localhost identified by '$password';
  grant all on slurm_acct_db.* to slurm@localhost"
slurmdbd
retry_until_success sacctmgr list cluster
slurmctld
slurmd
retry_until_success srun --immediate=5 true
sinfo
