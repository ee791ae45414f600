import { z } from 'zod'
import { byteLength, FutureTime, integer, Port, Time } from './fields.ts'
import { LIMITS } from './limits.ts'

const Origin = z
  .string()
  .max(300)
  .refine(
    (text) => text === '*' || URL.parse(text)?.origin === text,
    'must be an origin such as https://app.example.com, with no path, or "*"',
  )

export const CreatePreview = z
  .strictObject({
    port: Port,
    public: z.boolean().default(false),
    expiresAt: FutureTime.nullable().default(null),
    requestsPerMinute: integer(LIMITS.previewRequestsPerMinute)
      .default(LIMITS.previewRequestsPerMinute.byDefault)
      .meta({ description: 'For requests without a token.' }),
    preserveHost: z.boolean().default(false).meta({ description: "Sends the preview's Host, and not localhost." }),
    script: z
      .string()
      .refine(
        (text) => byteLength(text) <= LIMITS.previewScriptBytes,
        `must be at most ${LIMITS.previewScriptBytes} bytes`,
      )
      .optional()
      .meta({ description: 'JavaScript that runs first in each HTML page.' }),
    relayConsoleTo: Origin.nullable()
      .default(null)
      .meta({ description: 'The origin of the embedding page, which is sent console messages and errors.' }),
  })
  .meta({ id: 'CreatePreview' })
export type CreatePreview = z.infer<typeof CreatePreview>
export type CreatePreviewInput = z.input<typeof CreatePreview>

export const Preview = z
  .object({
    id: z.string(),
    url: z.string(),
    port: z.int(),
    public: z.boolean(),
    requestsPerMinute: z.int(),
    preserveHost: z.boolean(),
    hasScript: z.boolean(),
    relayConsoleTo: z.string().nullable(),
    expiresAt: Time.nullable(),
    createdAt: Time,
  })
  .meta({ id: 'Preview' })
export type Preview = z.infer<typeof Preview>

export const NewPreview = z
  .object({
    ...Preview.shape,
    token: z.string(),
    browserUrl: z.string().meta({ description: 'The URL to open or embed, with the token if it needs one.' }),
  })
  .meta({ id: 'NewPreview' })
export type NewPreview = z.infer<typeof NewPreview>
