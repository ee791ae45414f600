// The parts of HAR 1.2 that a replay needs. Any other field is kept as it is.
import { z } from 'zod'
import { integer, Time } from './fields.ts'

const Encoded = { text: z.string().optional(), encoding: z.enum(['base64', '']).optional() }
const HarHeaders = z.array(z.looseObject({ name: z.string(), value: z.string() }))

export const HarEntry = z.looseObject({
  request: z.looseObject({
    method: z.string(),
    url: z.string().refine((url) => URL.canParse(url), 'must be a whole URL'),
    postData: z.looseObject(Encoded).optional(),
    /** Of the body, so that one which was too large to keep can still be told from another. */
    _bodySha256: z.string().optional(),
  }),
  response: z.looseObject({
    // Browsers write 0 or -1 for a request that failed.
    status: integer({ min: -1, max: 999 }),
    headers: HarHeaders.default([]),
    content: z.looseObject({ ...Encoded, _omitted: z.boolean().optional() }).default({}),
  }),
})
export type HarEntry = z.infer<typeof HarEntry>

export const Har = z.looseObject({ log: z.looseObject({ entries: z.array(HarEntry) }) }).meta({ id: 'Har' })
export type Har = z.infer<typeof Har>

export const Recording = z
  .object({ name: z.string(), entries: z.int(), bytes: z.int(), updatedAt: Time })
  .meta({ id: 'Recording' })
export type Recording = z.infer<typeof Recording>
