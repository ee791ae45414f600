// What hostd counts as it happens. Every label has a few fixed values, and none comes from a user.
import { Counter, Histogram } from 'prom-client'

export const wakeSeconds = new Histogram({
  name: 'catnap_host_wake_seconds',
  help: 'How long wakes took, by where the sandbox was.',
  labelNames: ['from'],
  buckets: [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30],
})

export const uploads = new Counter({
  name: 'catnap_host_uploads_total',
  help: 'Uploads of snapshots that were done, and automatic ones that failed.',
  labelNames: ['result'],
})

export const vmCrashes = new Counter({ name: 'catnap_host_vm_crashes_total', help: 'VMs that ended unasked.' })

export const loggedErrors = new Counter({ name: 'catnap_host_errors_total', help: 'Errors in the log.' })

// Prometheus sees no increase in a series that first appears with its first event.
for (const result of ['done', 'failed']) uploads.inc({ result }, 0)
for (const from of ['frozen', 'disk', 'archive', 'boot']) wakeSeconds.zero({ from })
