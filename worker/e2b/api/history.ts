// What a sandbox has done: E2B's metrics, and its logs, which are our trace.
import type { Hono } from 'hono'
import { z } from 'zod'
import { ANY_COUNT, pageOf, queryInteger } from '../../../protocol/fields.ts'
import { LIMITS } from '../../../protocol/limits.ts'
import { TraceEvent } from '../../../protocol/trace.ts'
import { toTime } from '../../database/database.ts'
import { unwrap } from '../../http/outcome.ts'
import type { AppEnv } from '../../http/route.ts'
import type { RemoteSandbox } from '../../sandboxes/remote.ts'
import { isDeveloper, queryOf, sandboxOf } from './call.ts'

const Instant = queryInteger(ANY_COUNT)
/** In seconds, and the next in milliseconds. */
const MetricsQuery = z.strictObject({ start: Instant.default(0), end: Instant.optional() })
const LogsQuery = z.strictObject({
  start: Instant.default(0),
  limit: queryInteger({ min: 0, max: LIMITS.pageSize }).default(LIMITS.pageSize),
})

async function eventsFrom(sandbox: RemoteSandbox, startMs: number, limit: number): Promise<TraceEvent[]> {
  const events: TraceEvent[] = []
  for (let after: string | null = '0'; after !== null && events.length < limit;) {
    const { json } = unwrap(await sandbox.stub.trace(sandbox.caller, Number(after), LIMITS.pageSize))
    const { items, nextCursor } = pageOf(TraceEvent).parse(JSON.parse(json))
    events.push(...items.filter(({ at }) => Date.parse(at) >= startMs))
    after = nextCursor
  }
  return events.slice(0, limit)
}

export function addHistoryRoutes(app: Hono<AppEnv>): void {
  app.get('/sandboxes/:id/metrics', async (c) => {
    const { sandbox, view } = await sandboxOf(c, 'viewer')
    const { start, end = Infinity } = queryOf(c, MetricsQuery)
    const mayWake = await isDeveloper(c)
    const metrics = unwrap(await sandbox.stub.load(sandbox.caller, { mayWake })).map((sample) => ({
      timestamp: toTime(sample.atMs),
      timestampUnix: Math.floor(sample.atMs / 1000),
      cpuCount: view.vcpus,
      cpuUsedPct: sample.cpuPercent,
      memUsed: sample.usedMemoryBytes,
      memTotal: sample.memoryBytes,
      memCache: sample.cachedBytes,
      diskUsed: sample.usedDiskBytes,
      diskTotal: sample.diskBytes,
    }))
    return c.json(metrics.filter(({ timestampUnix }) => timestampUnix >= start && timestampUnix <= end))
  })

  app.get('/sandboxes/:id/logs', async (c) => {
    const { sandbox } = await sandboxOf(c, 'developer')
    const { start, limit } = queryOf(c, LogsQuery)
    const entries = (await eventsFrom(sandbox, start, limit)).map(({ seq: _, at, type, ...fields }) => ({
      timestamp: at,
      level: type === 'egress.denied' || fields.error ? 'warn' : 'info',
      message: type,
      fields,
    }))
    const asTexts = (fields: object): object =>
      Object.fromEntries(
        Object.entries(fields).map(([name, value]) => [
          name,
          typeof value === 'string' ? value : JSON.stringify(value),
        ]),
      )
    return c.json({
      logs: entries.map(({ timestamp, level, message, fields }) => ({
        timestamp,
        line: JSON.stringify({ ...fields, level, message, logger: 'trace' }),
      })),
      logEntries: entries.map((entry) => ({ ...entry, fields: asTexts(entry.fields) })),
    })
  })
}
