import * as fc from 'fast-check'
import { afterEach, expect, test, vi } from 'vitest'
import { MinuteRate } from '../../worker/auth/minute-rate.ts'
import { DAY_MS } from '../../worker/billing/figures.ts'
import { eventsOf } from '../../worker/events/changes.ts'
import { Feed } from '../../worker/events/feed.ts'
import { Webhooks } from '../../worker/events/webhooks.ts'
import { outlineOfAnswer, outlineOfPolicy } from '../../worker/network/outlines.ts'
import { Sealer } from '../../worker/secrecy/sealer.ts'
import { newSql } from './sql.ts'

afterEach(() => void vi.useRealTimers().unstubAllGlobals())

const SEALER = new Sealer({ MASTER_KEY: 'a master key for the tests, long enough to be taken' }, 'ledger')

/** Runs the alarm as a Durable Object would, against a server that gives these statuses and then 200. */
async function deliverAll(types, statuses, wanted = null) {
  vi.useFakeTimers({ toFake: ['Date'] })
  const [sql, answers, tries] = [newSql(), [...statuses], []]
  vi.stubGlobal('fetch', async (_, { body }) => {
    const status = answers.shift() ?? 200
    tries.push({ seq: JSON.parse(body).data.seq, status })
    return new Response(null, { status })
  })
  const events = new Feed(sql, 'event')
  const webhooks = new Webhooks(sql, SEALER, events)
  events.add({ type: 'sandbox.lost' }, Date.now())
  await webhooks.add({ id: 'wh1', url: 'https://hooks.test/', types: wanted, secret: btoa('secret') })
  for (const type of types) events.add({ type }, Date.now())
  for (let dueMs; (dueMs = webhooks.nextDueMs()) !== null; await webhooks.deliver())
    vi.setSystemTime(Math.max(dueMs, Date.now()))
  return { tries, webhook: webhooks.get('wh1') }
}

test('a webhook gets each later event of its types once and in order, whatever fails in between', async () => {
  const types = fc.array(fc.constantFrom('sandbox.lost', 'sandbox.paused'), { maxLength: 50, size: 'max' })
  await fc.assert(
    fc.asyncProperty(types, fc.array(fc.constantFrom(200, 500, 302), { maxLength: 20 }), async (added, statuses) => {
      const { tries } = await deliverAll(added, statuses, ['sandbox.lost'])
      const taken = tries.filter(({ status }) => status === 200).map(({ seq }) => seq)
      expect(taken).toEqual(added.flatMap((type, index) => (type === 'sandbox.lost' ? [index + 2] : [])))
    }),
    { numRuns: 40 },
  )
})

test('an event that fails for a day is passed over, and a 410 ends the webhook', async () => {
  const startedMs = Date.now()
  const failing = await deliverAll(['sandbox.lost', 'sandbox.lost'], Array(100).fill(500))
  expect(Date.now() - startedMs).toBeGreaterThan(DAY_MS)
  expect(failing.tries.filter(({ seq }) => seq === 3)).toHaveLength(1)
  expect(failing.webhook).toMatchObject({ state: 'failing', problem: 'The server answered 500.' })
  expect(await deliverAll(['sandbox.lost', 'sandbox.lost'], [410])).toMatchObject({
    tries: [{ seq: 2 }],
    webhook: { state: 'disabled' },
  })
})

test('a feed is read in either order, keeps a repeated entry once, and forgets old ones', () => {
  const feed = new Feed(newSql(), 'audit')
  for (const [atMs, once] of [[0], [400 * DAY_MS, 'a'], [400 * DAY_MS, 'a'], [401 * DAY_MS], [401 * DAY_MS]])
    feed.add({ type: 'key.created' }, atMs, once)
  const read = (query) => feed.read({ limit: 2, ...query }, 401 * DAY_MS)
  const [oldest, newest] = [read({}), read({ newestFirst: true })]
  const all = [...oldest.items, ...read({ cursor: Number(oldest.nextCursor) }).items]
  expect(all.map(({ at }) => Date.parse(at) / DAY_MS)).toEqual([400, 401, 401])
  expect([...newest.items, ...read({ newestFirst: true, cursor: Number(newest.nextCursor) }).items]).toEqual(
    all.toReversed(),
  )
})

test('a page of large entries ends early, and the next goes on from there', () => {
  const feed = new Feed(newSql(), 'event')
  for (let count = 0; count < 20; count++) feed.add({ type: 'sandbox.lost', details: 'x'.repeat(256 << 10) }, 0)
  const first = feed.read({ limit: 1000 }, 0)
  const second = feed.read({ limit: 1000, cursor: Number(first.nextCursor) }, 0)
  expect([first.items.length, second.items[0].seq, second.items.length, second.nextCursor]).toEqual([16, 17, 4, null])
})

test('the audit log has no header of a policy, and no query of a request that was approved', () => {
  const rule = { host: 'api.test', action: 'ask' }
  const policy = { default: 'deny', rules: [{ ...rule, headers: { 'X-Api-Key': 'hunter2' } }] }
  expect(outlineOfPolicy(policy).rules).toEqual([rule])
  expect(['/pay?key=hunter2', null].map((path) => outlineOfAnswer({ path }).path)).toEqual(['/pay', null])
})

test('a loss, a recovery and a pause that nobody asked for are each one event', () => {
  const readings = [
    { state: 'running' },
    { state: 'standby', recovery: { at: '1' } },
    { state: 'running', recovery: { at: '1' } },
    { state: 'paused', stateReason: 'requested', recovery: { at: '1' } },
    { state: 'running', recovery: { at: '1' } },
    { state: 'paused', stateReason: 'spendCap', recovery: { at: '1' } },
    { state: 'lost', recovery: { at: '2' } },
    { state: 'running', recovery: { at: '2' } },
  ].flatMap((activity) => [{ activity }, { activity }])
  const events = readings.flatMap((after, index) => [...eventsOf({ before: readings[index - 1] ?? null, after }, null)])
  expect(events.map(({ type }) => type)).toEqual(['sandbox.recovered', 'sandbox.paused', 'sandbox.lost'])
})

test('a rate takes a minute of calls at once, and the next when it says that it will', async () => {
  await fc.assert(
    fc.property(fc.integer({ min: 1, max: 300 }), (perMinute) => {
      const rate = new MinuteRate('requests')
      const refusalAt = (nowMs) => {
        try {
          return rate.take(perMinute, nowMs)
        } catch (error) {
          return error
        }
      }
      expect(Array.from({ length: perMinute }, () => refusalAt(0)).filter(Boolean)).toEqual([])
      const { code, retryAfterSeconds } = refusalAt(0)
      expect([code, refusalAt(retryAfterSeconds * 1000 + 1)]).toEqual(['rate_limited', undefined])
    }),
  )
})
