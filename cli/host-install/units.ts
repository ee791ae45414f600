import { PATHS, PORTS, UNITS } from './layout.ts'

const HEADING = '# Written by `catnap host install`, and again at each upgrade. Change it with `systemctl edit`.'

/** systemd takes no program whose path has the refused characters, however they are escaped. */
export function quotePath(file: string): string {
  if (!file.startsWith('/') || Buffer.byteLength(file) > 1000 || /[\p{Cc}\p{Cs}"'\\$*?[]/u.test(file)) {
    const form =
      'an absolute path of at most 1,000 bytes, without quotes, backslashes, control characters or any of $*?['
    throw new Error(`${JSON.stringify(file.slice(0, 200))} cannot stand in a systemd unit. Give ${form}.`)
  }
  return `"${file.replaceAll('%', '%%')}"`
}

export function hostdUnit(folder: string): string {
  return `${HEADING}
[Unit]
Description=catnap host
Wants=network-online.target
Requires=${UNITS.vms}
# Units stop in the reverse order, so at a shutdown hostd still has its VMs and the network while it saves.
After=network-online.target time-sync.target ${UNITS.vms} ${UNITS.tunnel}
RequiresMountsFor=${PATHS.releases} ${quotePath(folder)}
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart=${PATHS.current}/bin/node ${PATHS.current}/hostd/main.ts run ${PATHS.config}
EnvironmentFile=-${PATHS.joinToken}
EnvironmentFile=-${PATHS.variables}
Restart=always
RestartSec=2
# A stop saves every sandbox. A restart, like a crash, leaves the VMs running for the next hostd.
KillMode=process
KillSignal=SIGTERM
RestartKillSignal=SIGUSR2
TimeoutStopSec=15min
# With cgroup v1 the VMs' cgroups are below this unit's.
Delegate=yes
TasksMax=infinity
LimitNOFILE=1048576

[Install]
WantedBy=multi-user.target
`
}

export function vmsUnit(): string {
  return `${HEADING}
# With cgroup v2, systemd cannot start a process in a cgroup that hands controllers down. So the VMs, which outlive
# hostd, have a unit of their own.
[Unit]
Description=The cgroup of catnap's VMs
# Stopping it would end them.
RefuseManualStop=yes

[Service]
Type=exec
ExecStart=/bin/sleep infinity
Slice=system.slice
Delegate=yes
TasksMax=infinity
OOMPolicy=continue
# A VMM is process 1 of its namespace, which may ignore any other signal.
KillSignal=SIGKILL
SuccessExitStatus=SIGKILL
`
}

export function tunnelUnit(cloudflared: string): string {
  return `${HEADING}
[Unit]
Description=Cloudflare Tunnel to the catnap host
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart=${quotePath(cloudflared)} tunnel --no-autoupdate --metrics 127.0.0.1:${PORTS.tunnelMetrics} run
EnvironmentFile=${PATHS.tunnelToken}
DynamicUser=yes
Restart=always
RestartSec=2

[Install]
WantedBy=multi-user.target
`
}
