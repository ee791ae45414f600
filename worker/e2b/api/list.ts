import { and, gte, inArray, sql } from 'drizzle-orm'
import type { Context, Hono } from 'hono'
import { z } from 'zod'
import { ApiError } from '../../../protocol/errors.ts'
import { LIMITS } from '../../../protocol/limits.ts'
import { sandboxes } from '../../database/tables.ts'
import type { AppEnv } from '../../http/route.ts'
import { listSandboxes } from '../../sandboxes/listing.ts'
import { admit, pageResponse, queryOf } from './call.ts'
import { parseMetadataFilter, toLabels } from './metadata.ts'
import { Paging } from './requests.ts'
import { ourName } from './templates.ts'
import { STATES, summaryOf } from './views.ts'

const Query = Paging.extend({
  metadata: z.string().default(''),
  state: z
    .string()
    .transform((text) => text.split(','))
    .pipe(z.array(z.enum(['running', 'paused'])))
    .default(['running', 'paused']),
  startedAfter: z.iso.datetime({ offset: true }).optional(),
  template: z.string().max(300).optional(),
  order: z.enum(['asc', 'desc']).default('desc'),
})

async function list(c: Context<AppEnv>, fixed: Partial<z.infer<typeof Query>> = {}): Promise<Response> {
  const { env, projectId } = await admit(c, 'viewer')
  const { metadata, state, startedAfter, template, order, limit, nextToken } = { ...queryOf(c, Query), ...fixed }
  const label = Object.entries(toLabels(parseMetadataFilter(metadata))).map(([key, value]) => ({ key, value }))
  if (label.length > LIMITS.labelFilters)
    throw new ApiError('invalid_request', `metadata: a filter has at most ${LIMITS.labelFilters} keys.`)
  const origins = ['$.template', '$.checkpoint'].map((path) => sql`json_extract(${sandboxes.json}, ${path})`)
  const where = and(
    inArray(
      sandboxes.state,
      [...new Set(state)].flatMap((each) => STATES[each]),
    ),
    startedAfter === undefined ? undefined : gte(sandboxes.createdAt, Date.parse(startedAfter)),
    template === undefined ? undefined : sql`${ourName(template)} IN (${sql.join(origins, sql`, `)})`,
  )
  const page = await listSandboxes(env, projectId, {
    label,
    where,
    limit,
    cursor: nextToken,
    isOldestFirst: order === 'asc',
  })
  return pageResponse(
    page.items.map(({ json }) => summaryOf(JSON.parse(json))),
    page.nextCursor,
  )
}

export function addListRoutes(app: Hono<AppEnv>): void {
  app.get('/v2/sandboxes', (c) => list(c))
  app.get('/sandboxes', (c) => list(c, { state: ['running'], limit: LIMITS.pageSize }))
}
