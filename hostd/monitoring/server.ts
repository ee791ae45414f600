import { once } from 'node:events'
import { createAdaptorServer } from '@hono/node-server'
import { Hono } from 'hono'
import { collectDefaultMetrics, register } from 'prom-client'
import type { HostHealth } from '../../protocol/health.ts'
import type { HostOptions } from '../../protocol/host-options.ts'
import type { HostContext } from '../machines/context.ts'
import { createGauges, type Watched } from './gauges.ts'

/** The sampler wakes the process this often. At its default of 10 ms an idle hostd would never rest. */
const LAG_SAMPLE_MS = 200

function healthOf({ fence, reservations }: HostContext): HostHealth {
  const { reason } = fence
  const problems = [
    ...(reason ? [`it ${reason}, so no guest may run`] : []),
    ...(reservations.isDiskShort() ? ['its disk is short of room, so it takes no sandboxes'] : []),
  ]
  return { ok: problems.length === 0, problems, hasLease: reason === null }
}

/** On a port apart from the Worker's calls, since it takes no key and the tunnel must not lead to it. */
export async function serveMonitor({ monitorPort, monitorListen }: HostOptions, watched: Watched): Promise<void> {
  if (monitorPort === null) return
  createGauges(watched)
  collectDefaultMetrics({ eventLoopMonitoringPrecision: LAG_SAMPLE_MS })
  // Prometheus's conventions keep this ending for counters, and these three repeat other gauges.
  for (const kind of ['handles', 'requests', 'resources']) register.removeSingleMetric(`nodejs_active_${kind}_total`)
  const app = new Hono()
    .get('/health', (c) => {
      const health = healthOf(watched.host)
      return c.json(health, health.ok ? 200 : 503)
    })
    .get('/metrics', async (c) => c.body(await register.metrics(), 200, { 'Content-Type': register.contentType }))
  await once(createAdaptorServer(app).listen(monitorPort, monitorListen), 'listening')
}
