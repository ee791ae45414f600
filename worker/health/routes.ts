import { ApiError } from '../../protocol/errors.ts'
import { Empty } from '../../protocol/fields.ts'
import { Health } from '../../protocol/health.ts'
import { type App, NoBody, route } from '../http/route.ts'
import { checkHealth } from './probes.ts'

export function addHealthRoutes(app: App): void {
  // Anyone may call it, so it touches nothing.
  app.get('/health', (c) => c.json({ ok: true }))

  route(
    app,
    {
      method: 'get',
      path: '/v1/health',
      summary: 'Check D1, R2, Durable Objects and the master key',
      access: 'operator',
      query: Empty,
      body: NoBody,
      replies: { 200: Health },
    },
    async ({ env }) => {
      const health = await checkHealth(env)
      if (health.ok) return Response.json(health)
      const failing = health.components.filter(({ ok }) => !ok).map(({ name }) => name)
      throw new ApiError('unavailable', `Not working: ${failing.join(', ')}. The Worker's log has the cause.`)
    },
  )
}
