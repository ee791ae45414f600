// What the Worker and hostd tell each other about a sandbox's traffic.
import { base64url } from 'jose'
import { z } from 'zod'
import { Name } from './fields.ts'
import { Tenancy } from './host-archive.ts'
import { Approval } from './network.ts'

/** Both as PEM. */
export const Authority = z.object({ certificate: z.string(), privateKey: z.string() })
export type Authority = z.infer<typeof Authority>

export const LentSecret = z.object({
  name: z.string(),
  value: z.string(),
  hosts: z.array(z.string()),
  headers: z.array(z.string()),
  expiresAtMs: z.number().nullable(),
  /** Why a value that has to be minted is empty. */
  problem: z.string().optional(),
})
export type LentSecret = z.infer<typeof LentSecret>

/** A host keeps what it was lent in memory alone, and for no longer than this. */
export const LOAN_MS = 60_000

export const RecordingRequest = Tenancy.extend({ name: Name })

export const Loan = z.object({ authority: Authority, secrets: z.array(LentSecret) })
export type Loan = z.infer<typeof Loan>

export const Recall = z.object({ projectId: z.string() })

/** Asking for what follows `after` lets the host forget the rest. */
export const TracePull = z.object({ after: z.number() })
export const TraceBatch = z.object({
  /** Each is JSON: a trace event without its `seq`, or a HAR entry. */
  events: z.array(z.string()),
  exchanges: z.array(z.string()),
  lastId: z.number(),
  hasMore: z.boolean(),
  approvals: z.array(Approval),
})
export type TraceBatch = z.infer<typeof TraceBatch>

export const MachineAnswer = z.object({ id: z.string(), approved: z.boolean(), rememberSeconds: z.number().optional() })
export type MachineAnswer = z.infer<typeof MachineAnswer>

/** A preview's heads travel whole in this header, so that nothing on the way acts on what they say. */
export const HEAD_HEADER = 'catnap-head'
export const MAX_HEAD_BYTES = 32 << 10

const HeaderList = z.array(z.tuple([z.string(), z.string()]))

export const PreviewRequest = z.object({
  previewId: z.string(),
  /** Of the settings in which the Worker found the preview. */
  version: z.int(),
  expiresAtMs: z.number().nullable(),
  hasToken: z.boolean(),
  port: z.int(),
  method: z.string(),
  target: z.string(),
  headers: HeaderList,
})
export type PreviewRequest = z.infer<typeof PreviewRequest>

export const PreviewReply = z.object({
  status: z.int(),
  headers: HeaderList,
  /** The guest gave no length. */
  isStream: z.boolean(),
})
export type PreviewReply = z.infer<typeof PreviewReply>

export function encodeHead(head: PreviewRequest | PreviewReply): string {
  return base64url.encode(JSON.stringify(head))
}

export function decodeHead<Schema extends z.ZodType>(schema: Schema, text: string): z.infer<Schema> {
  return schema.parse(JSON.parse(new TextDecoder().decode(base64url.decode(text))))
}
