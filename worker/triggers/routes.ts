import { z } from 'zod'
import { Empty, pageOf, PageQuery } from '../../protocol/fields.ts'
import { newId } from '../../protocol/ids.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { readLimited } from '../../protocol/parse.ts'
import { CreateTrigger, Delivery, PatchTrigger, Trigger } from '../../protocol/triggers.ts'
import { toResponse, unwrap } from '../http/outcome.ts'
import { apiOriginOf, type App, Bytes, type Input, NoBody, noContent, parameter, route } from '../http/route.ts'
import { callDispatcher, dispatcherOf } from '../runs/calling.ts'
import { admitHook, idsOf } from './address.ts'
import { HEADERS } from './signatures.ts'

function referenceOf(input: Input): string {
  return parameter(input, 'trigger').slice(0, 100)
}

async function receive(input: Input): Promise<Response> {
  const { c } = input
  const { triggerId } = idsOf(parameter(input, 'hook'))
  const headers = Object.fromEntries(HEADERS.map((name) => [name, c.req.header(name) ?? '']))
  const body = await readLimited(c.req.raw.body, LIMITS.jsonBodyBytes)
  return Response.json(unwrap(await dispatcherOf(input).receive(triggerId, { headers, body })), { status: 202 })
}

function addDeliveryRoutes(app: App): void {
  const all = {
    method: 'get',
    path: '/v1/triggers/{trigger}/deliveries',
    access: 'viewer',
    query: Empty,
    body: NoBody,
  } as const
  const one = { ...all, path: `${all.path}/{delivery}`, access: 'developer' } as const

  route(
    app,
    {
      method: 'post',
      path: '/v1/hooks/{hook}',
      summary: 'Deliver a webhook to a trigger. Its signature stands in for a key',
      access: 'any',
      admit: (c) => admitHook(c.env, parameter({ c }, 'hook')),
      query: z.object({}),
      body: Bytes,
      replies: { 202: Delivery },
    },
    receive,
  )

  route(
    app,
    {
      ...all,
      summary: "List a trigger's deliveries, newest first",
      query: PageQuery,
      replies: { 200: pageOf(Delivery) },
    },
    async (input) => Response.json(unwrap(await dispatcherOf(input).deliveries(referenceOf(input), input.query))),
  )

  route(
    app,
    {
      ...one,
      summary: 'Read a delivery with its payload',
      replies: { 200: Delivery.extend({ payload: z.unknown() }) },
    },
    async (input) =>
      toResponse(unwrap(await dispatcherOf(input).delivery(referenceOf(input), parameter(input, 'delivery')))),
  )

  route(
    app,
    {
      ...one,
      method: 'post',
      path: `${one.path}/redeliver`,
      summary: 'Deliver a payload again',
      body: Empty,
      replies: { 202: Delivery },
    },
    (input) => {
      const [trigger, delivery] = [referenceOf(input), parameter(input, 'delivery').slice(0, 100)]
      return callDispatcher(input, { kind: 'redeliver', id: newId('delivery'), trigger, delivery })
    },
  )
}

export function addTriggerRoutes(app: App): void {
  const all = { method: 'get', path: '/v1/triggers', access: 'viewer', query: Empty, body: NoBody } as const
  const one = { ...all, path: '/v1/triggers/{trigger}', replies: { 200: Trigger } } as const

  route(
    app,
    {
      ...all,
      method: 'post',
      summary: 'Create a trigger',
      access: 'developer',
      body: CreateTrigger,
      replies: { 201: Trigger },
    },
    (input) =>
      callDispatcher(input, {
        kind: 'createTrigger',
        id: newId('trigger'),
        trigger: input.body,
        origin: apiOriginOf(input),
      }),
  )

  route(
    app,
    { ...all, summary: 'List triggers, newest first', query: PageQuery, replies: { 200: pageOf(Trigger) } },
    async (input) => toResponse(unwrap(await dispatcherOf(input).triggers(input.query, apiOriginOf(input)))),
  )

  route(app, { ...one, summary: 'Read a trigger' }, async (input) =>
    toResponse(unwrap(await dispatcherOf(input).trigger(referenceOf(input), apiOriginOf(input)))),
  )

  route(
    app,
    { ...one, method: 'patch', summary: 'Change a trigger', access: 'developer', body: PatchTrigger },
    async (input) =>
      toResponse(
        unwrap(await dispatcherOf(input).trigger(referenceOf(input), apiOriginOf(input), JSON.stringify(input.body))),
      ),
  )

  route(
    app,
    {
      ...one,
      method: 'delete',
      summary: 'Delete a trigger; its runs and sandboxes stay',
      access: 'developer',
      replies: { 204: NoBody },
    },
    async (input) => {
      unwrap(await dispatcherOf(input).deleteTrigger(referenceOf(input)))
      return noContent()
    },
  )

  addDeliveryRoutes(app)
}
