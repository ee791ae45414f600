// The state machine behind idempotency keys and 202s, on a clock that the test drives.
import * as fc from 'fast-check'
import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { ApiError } from '../../protocol/errors.ts'
import { Calls } from '../../worker/calls/calls.ts'
import { Sealer } from '../../worker/secrecy/sealer.ts'
import { newSql } from './sql.ts'

const wait = (ms) => new Promise((resolve) => setTimeout(resolve, ms))
/** Without encryption, whose threads the test's clock could not wait for. */
const sealer = Object.assign(new Sealer({}, {}), {
  seal: async (value) => Buffer.from(JSON.stringify(value)),
  open: async (bytes) => JSON.parse(Buffer.from(bytes)),
})

beforeEach(() => {
  vi.useFakeTimers()
  vi.stubGlobal('scheduler', { wait })
})
afterEach(() => vi.useRealTimers())

function newStorage() {
  return { sql: newSql(), getAlarm: async () => null, setAlarm: async () => {} }
}

/** Like a guest: an operation's effect begins once, whoever asks, and ends a set time later. */
function newWorld(failures = []) {
  const begun = new Map()
  const perform = async ({ effect, takesMs }, { deadlineMs }) => {
    if (!begun.has(effect)) begun.set(effect, Date.now())
    if (failures.shift()) throw new ApiError('unavailable', 'away')
    const endMs = begun.get(effect) + takesMs
    await wait(Math.min(endMs, deadlineMs) - Date.now())
    return Date.now() >= endMs ? { status: 200, json: effect } : null
  }
  return { begun, perform }
}

test('invariant 5: one key has one effect, through races, failures, 202s and restarts', async () => {
  const step = fc.oneof(
    fc.record({ key: fc.constantFrom('a', 'b'), takesMs: fc.constantFrom(0, 500, 70_000) }),
    fc.record({ waitMs: fc.constantFrom(1, 30, 1000, 61_000) }),
    fc.constant({ restart: true }),
  )
  await fc.assert(
    fc.asyncProperty(fc.array(step), fc.array(fc.boolean()), async (steps, failures) => {
      const [storage, { begun, perform }, replies] = [newStorage(), newWorld([...failures]), []]
      let calls = new Calls(storage, sealer, perform)
      for (const [index, { key, takesMs, waitMs = 0, restart }] of steps.entries()) {
        if (restart) {
          calls.abandon()
          calls = new Calls(storage, sealer, perform)
        }
        const started =
          key && calls.start({ id: key, hasKey: true, bodyHash: '' }, { effect: `${key}${index}`, takesMs })
        started
          ?.then((reply) => reply && replies.push([key, reply.json]))
          .catch((error) => replies.push([key, error.code]))
        await vi.advanceTimersByTimeAsync(waitMs)
      }
      await vi.runAllTimersAsync()
      const effects = [...begun.keys()]
      expect(effects.map(([key]) => key)).toEqual([...new Set(steps.flatMap(({ key }) => key ?? []))])
      for (const [key, reply] of replies)
        expect([effects.find((effect) => effect.startsWith(key)), 'unavailable']).toContain(reply)
    }),
  )
})

test('a call without a key is stored only when it answers 202, and is forgotten after a day', async () => {
  const [storage, { perform }] = [newStorage(), newWorld()]
  const start = (id, takesMs) =>
    new Calls(storage, sealer, perform).start({ id, hasKey: false, bodyHash: '' }, { effect: id, takesMs })
  const follow = (id) => new Calls(storage, sealer, perform).follow(id)
  const started = Promise.all([start('quick', 10), start('slow', 70_000)])
  await vi.advanceTimersByTimeAsync(60_000)
  expect(await started).toEqual([{ status: 200, json: 'quick' }, null])
  expect(() => follow('quick')).toThrow(/no such call/)

  const followed = follow('slow')
  await vi.advanceTimersByTimeAsync(11_000)
  expect(await followed).toEqual({ status: 200, json: 'slow' })
  await vi.advanceTimersByTimeAsync(24 * 3_600_000)
  await new Calls(storage, sealer, perform).sweep()
  expect(() => follow('slow')).toThrow(/no such call/)
  expect(storage.sql.exec('SELECT * FROM call_chunks_v1')).toHaveLength(0)
})
