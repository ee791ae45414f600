// The messages of a WebSocket session, which docs/sessions.md describes.
import { z } from 'zod'
import { ANY_COUNT, integer, Path, Time, Title } from './fields.ts'
import { Cursor, Patterns, type WatchLine } from './files.ts'
import { idPattern } from './ids.ts'
import { LIMITS } from './limits.ts'
import type { ErrorLine } from './lines.ts'
import type { Approval } from './network.ts'
import type { OutputStart } from './output.ts'
import {
  Generation,
  InputFields,
  oneInput,
  oneStart,
  type OutputLine,
  SendSignal,
  StartFields,
  Window,
} from './processes.ts'
import type { Condition } from './sandboxes.ts'

export const SessionAccess = z.enum(['read', 'write'])
export type SessionAccess = z.infer<typeof SessionAccess>

export const CreateToken = z
  .strictObject({
    access: SessionAccess.default('read'),
    name: Title.optional().meta({ description: 'What the other clients see.' }),
    ttlSeconds: integer(LIMITS.tokenSeconds).default(3600),
  })
  .meta({ id: 'CreateToken' })
export type CreateToken = z.infer<typeof CreateToken>

export const Token = z
  .object({ token: z.string(), sandboxId: z.string(), access: SessionAccess, expiresAt: Time })
  .meta({ id: 'Token' })
export type Token = z.infer<typeof Token>

const Secret = z.string().regex(/^[\w-]{16,64}$/, 'must be 16 to 64 random letters, digits, "_" and "-"')

export const SessionQuery = z.strictObject({
  token: z.string().max(4096).optional(),
  client: Secret.optional().meta({ description: 'A connection replaces an earlier one that had the same.' }),
})

/** Chosen by the client, and repeated in every answer. */
export const MessageId = integer(ANY_COUNT)
const ProcessId = z.string().regex(idPattern('process'), 'must be the id of a process')
const Offset = integer(ANY_COUNT)
const ofProcess = { id: MessageId, processId: ProcessId }
const wake = z.boolean().default(true)

const Attach = z
  .strictObject({
    type: z.literal('attach'),
    ...ofProcess,
    offset: Offset.optional(),
    tailBytes: Offset.optional(),
    generation: Generation.optional(),
    passive: z.boolean().default(false),
    wake,
  })
  .check(oneStart)

const Watch = z.strictObject({
  type: z.literal('watch'),
  id: MessageId,
  path: Path,
  recursive: z.boolean().default(true),
  exclude: Patterns,
  cursor: Cursor.optional(),
  wake,
})

export type Subscription = z.infer<typeof Attach | typeof Watch>

export const ClientMessage = z.discriminatedUnion(
  'type',
  [
    Attach,
    Watch,
    z.strictObject({ type: z.literal('cancel'), id: MessageId }),
    z.strictObject({ type: z.literal('ack'), mark: z.string().max(64) }),
    z.strictObject({ type: z.literal('list'), id: MessageId }),
    z.strictObject({
      type: z.literal('open'),
      id: MessageId,
      processId: ProcessId.optional(),
      generation: Generation.optional(),
      ...StartFields.omit({ user: true, stdin: true }).shape,
    }),
    z
      .strictObject({
        type: z.literal('input'),
        ...ofProcess,
        ...InputFields.shape,
        writer: Secret.optional(),
        offset: Offset.optional(),
      })
      .check(oneInput)
      .refine(({ writer, offset }) => (writer === undefined) === (offset === undefined), {
        path: ['offset'],
        error: 'must be given with writer, and not without',
      }),
    z.strictObject({ type: z.literal('resize'), ...ofProcess, ...Window.shape }),
    z.strictObject({ type: z.literal('signal'), ...ofProcess, ...SendSignal.shape }),
  ],
  { error: 'must be attach, watch, cancel, ack, list, open, input, resize or signal' },
)
export type ClientMessage = z.infer<typeof ClientMessage>
export type ClientMessageInput = z.input<typeof ClientMessage>

export interface Participant {
  id: string
  name: string | null
  access: SessionAccess
  since: string
}

export type SessionState = Pick<Condition, 'state' | 'tier' | 'stateReason' | 'generation' | 'lastWake'>

/** What one request or subscription gets. */
export type Answer =
  | { type: 'done'; result?: unknown }
  | ({ type: 'attached' } & OutputStart)
  | { type: 'asleep' }
  | OutputLine
  | WatchLine
  | ErrorLine

/** What a connection itself does not deal with. */
export type SessionMessage = Exclude<ServerMessage, { type: 'mark' | 'closing' }>

export type ServerMessage =
  | ({ type: 'hello'; clientId: string; access: SessionAccess; expiresAt: string } & SessionState)
  | ({ type: 'state' } & SessionState)
  | { type: 'presence'; clients: Participant[] }
  | { type: 'approvals'; approvals: Approval[] }
  | { type: 'mark'; mark: string }
  | { type: 'closing'; code: number; reason: string }
  | ({ id: number | null } & Answer)
