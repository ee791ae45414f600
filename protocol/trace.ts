import { z } from 'zod'
import { ANY_COUNT, queryInteger, Time } from './fields.ts'
import { LIMITS } from './limits.ts'

/** Each type has fields of its own, which docs/trace.md lists. */
export const TraceEvent = z.looseObject({ seq: z.int(), at: Time, type: z.string() }).meta({ id: 'TraceEvent' })
export type TraceEvent = z.infer<typeof TraceEvent>

export const TraceQuery = z.strictObject({
  after: queryInteger(ANY_COUNT).optional(),
  cursor: queryInteger(ANY_COUNT)
    .optional()
    .meta({ description: 'The nextCursor of an earlier page, which overrides after.' }),
  limit: queryInteger({ min: 1, max: LIMITS.pageSize }).default(LIMITS.pageSize),
})
