import type { Hono } from 'hono'
import { cors } from 'hono/cors'
import { newId } from '../../protocol/ids.ts'
import { OUTPUT_HEADERS } from '../../protocol/output.ts'
import type { AppEnv } from './route.ts'

const EXPOSED = ['Retry-After', 'Content-Range', 'X-Request-Id', 'Catnap-Deleted', ...Object.values(OUTPUT_HEADERS)]

export function useCommonHeaders(app: Hono<AppEnv>, alsoExposed: string[] = []): void {
  app.use(async (c, next) => {
    c.set('requestId', newId('request'))
    await next()
    c.res.headers.set('X-Request-Id', c.var.requestId)
    c.res.headers.set('Cache-Control', 'no-store')
  })
  // Any origin is safe: a key is sent only in a header, never by the browser on its own.
  app.use(cors({ origin: '*', exposeHeaders: [...EXPOSED, ...alsoExposed], maxAge: 7200 }))
}
