// A project's event feed, its webhooks and its audit log, which docs/events.md describes.
import { z } from 'zod'
import { Flag, queryInteger, Time, WebUrl } from './fields.ts'
import { TraceQuery } from './trace.ts'

export const EventType = z.enum(['sandbox.recovered', 'sandbox.lost', 'sandbox.paused', 'project.capped'])
export type EventType = z.infer<typeof EventType>

const Details = z.record(z.string(), z.unknown())

export const ProjectEvent = z
  .object({
    seq: z.int(),
    id: z.string(),
    at: Time,
    type: EventType,
    sandboxId: z.string().nullable(),
    message: z.string(),
    details: Details,
  })
  .meta({ id: 'ProjectEvent' })
export type ProjectEvent = z.infer<typeof ProjectEvent>

export const AuditAction = z.enum([
  'key.created',
  'key.revoked',
  'secret.put',
  'secret.deleted',
  'policy.replaced',
  'connection.approved',
  'connection.denied',
  'webhook.created',
  'webhook.deleted',
  'cap.changed',
  'project.changed',
  'prices.changed',
  'host.token_issued',
  'host.removed',
])
export type AuditAction = z.infer<typeof AuditAction>

export const AuditEntry = z
  .object({
    seq: z.int(),
    id: z.string(),
    at: Time,
    type: AuditAction,
    actor: z.string().meta({ description: 'The id of a key or of a run, or "operator".' }),
    target: z.string().nullable(),
    details: Details,
  })
  .meta({ id: 'AuditEntry' })
export type AuditEntry = z.infer<typeof AuditEntry>

const FeedQuery = TraceQuery.extend({ newestFirst: Flag })

export const EventQuery = FeedQuery.extend({
  type: EventType.optional(),
  waitSeconds: queryInteger({ min: 0, max: 60 }).default(0).meta({ description: 'Waits up to this long for one.' }),
})
export type EventQuery = z.infer<typeof EventQuery>

export const AuditQuery = FeedQuery.extend({ type: AuditAction.optional() })
export type AuditQuery = z.infer<typeof AuditQuery>

export const CreateWebhook = z
  .strictObject({
    url: WebUrl,
    types: z.array(EventType).min(1).max(100).nullable().default(null).meta({ description: 'Null for all.' }),
  })
  .meta({ id: 'CreateWebhook' })
export type CreateWebhook = z.infer<typeof CreateWebhook>

export const Webhook = z
  .object({
    id: z.string(),
    url: z.string(),
    types: z.array(EventType).nullable(),
    state: z.enum(['active', 'failing', 'disabled']),
    problem: z.string().nullable(),
    deliveredAt: Time.nullable(),
    createdAt: Time,
  })
  .meta({ id: 'Webhook' })
export type Webhook = z.infer<typeof Webhook>

export const NewWebhook = z.object({ ...Webhook.shape, secret: z.string() }).meta({ id: 'NewWebhook' })
export type NewWebhook = z.infer<typeof NewWebhook>
