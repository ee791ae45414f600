import { toBase64 } from '../../protocol/bytes.ts'
import {
  AuditEntry,
  AuditQuery,
  CreateWebhook,
  EventQuery,
  NewWebhook,
  ProjectEvent,
  Webhook,
} from '../../protocol/events.ts'
import { Empty, pageOf, PageQuery } from '../../protocol/fields.ts'
import { newId } from '../../protocol/ids.ts'
import { ledgerOf } from '../billing/ledger.ts'
import { requirePublic } from '../http/outbound.ts'
import { toResponse, unwrap } from '../http/outcome.ts'
import { type App, NoBody, noContent, parameter, route } from '../http/route.ts'
import { callProject } from '../projects/operations.ts'

export function addEventRoutes(app: App): void {
  const read = { method: 'get', body: NoBody } as const
  const all = { ...read, path: '/v1/webhooks', access: 'admin', query: Empty } as const
  const one = { ...all, path: '/v1/webhooks/{webhook}' } as const

  route(
    app,
    {
      ...read,
      path: '/v1/events',
      summary: "The project's events, oldest first",
      access: 'viewer',
      query: EventQuery,
      replies: { 200: pageOf(ProjectEvent) },
    },
    async (input) => toResponse(await ledgerOf(input).events(input.query)),
  )

  route(
    app,
    {
      ...read,
      path: '/v1/audit',
      summary: "The project's audit log, or the operator's",
      access: 'admin or operator',
      query: AuditQuery,
      replies: { 200: pageOf(AuditEntry) },
    },
    async (input) => toResponse(await ledgerOf(input).auditLog(input.query)),
  )

  route(
    app,
    {
      ...all,
      method: 'post',
      summary: 'Send events to a URL; the secret is shown once',
      body: CreateWebhook,
      replies: { 201: NewWebhook },
    },
    (input) => {
      const { env, actor, body } = input
      requirePublic(env, 'url', body.url)
      const secret = `whsec_${toBase64(crypto.getRandomValues(new Uint8Array(32)))}`
      return callProject(input, { kind: 'createWebhook', actor, webhook: { id: newId('webhook'), ...body, secret } })
    },
  )

  route(app, { ...all, summary: 'List webhooks', query: PageQuery, replies: { 200: pageOf(Webhook) } }, async (input) =>
    Response.json(await ledgerOf(input).webhooks(input.query)),
  )

  route(app, { ...one, summary: 'Read a webhook', replies: { 200: Webhook } }, async (input) =>
    Response.json(unwrap(await ledgerOf(input).webhook(parameter(input, 'webhook')))),
  )

  route(app, { ...one, method: 'delete', summary: 'Delete a webhook', replies: { 204: NoBody } }, async (input) => {
    unwrap(await ledgerOf(input).deleteWebhook(input.actor, parameter(input, 'webhook')))
    return noContent()
  })
}
