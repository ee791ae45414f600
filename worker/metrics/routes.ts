import { Empty } from '../../protocol/fields.ts'
import { type App, Bytes, NoBody, route } from '../http/route.ts'
import { CONTENT_TYPE, expose } from './exposition.ts'
import { fleetGauges } from './fleet.ts'

export function addMetricsRoutes(app: App): void {
  route(
    app,
    {
      method: 'get',
      path: '/v1/metrics',
      summary: "Read the fleet's metrics, in Prometheus's text format",
      access: 'operator',
      query: Empty,
      body: NoBody,
      replies: { 200: Bytes },
    },
    async ({ env }) => new Response(expose(await fleetGauges(env)), { headers: { 'Content-Type': CONTENT_TYPE } }),
  )
}
