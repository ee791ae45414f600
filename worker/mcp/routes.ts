import { authorize } from '../auth/authorize.ts'
import type { App } from '../http/route.ts'

export function addMcpRoutes(app: App): void {
  app.all('/mcp', async (c) => {
    const authorization = c.req.header('Authorization')
    await authorize(c.env, authorization, 'viewer')
    // Only now, so that its schemas are no part of every isolate's start.
    const { serveMcp } = await import('./server.ts')
    return serveMcp(c.req.raw, { env: c.env, authorization, url: c.req.url })
  })
}
