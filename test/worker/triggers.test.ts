import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { Name } from '../../protocol/fields.ts'
import { decide, toName } from '../../worker/triggers/payload.ts'
import { nextTimeMs } from '../../worker/triggers/schedule.ts'
import { readMessage } from '../../worker/triggers/signatures.ts'

test('any two texts give two names of sandboxes', async () => {
  const text = fc.oneof(
    fc.string({ unit: 'grapheme' }),
    fc.string({ unit: fc.constantFrom('a', 'A', '-', '/'), maxLength: 80, size: 'max' }),
  )
  await fc.assert(
    fc.asyncProperty(fc.uniqueArray(text), async (texts) => {
      const names = await Promise.all(texts.map(toName))
      expect(new Set(names.map((name) => Name.parse(name))).size).toBe(texts.length)
    }),
  )
})

test('a payload is the same text as JSON and as a form', async () => {
  await fc.assert(
    fc.property(fc.json({ stringUnit: 'grapheme' }), (text) => {
      const read = (body) => readMessage({ verify: 'github' }, { headers: {}, body: Buffer.from(body) }).text
      expect([read(text), read(String(new URLSearchParams({ payload: text })))]).toEqual([text, text])
    }),
  )
})

test('closing a pull request deletes its sandbox whatever the filter, and runs only if that names it', () => {
  const closed = (more) =>
    decide({ enabled: true, verify: 'github', bind: { name: '/number' }, ...more }, 'pull_request', {
      action: 'closed',
    })
  const deletes = { closes: true, idleBecause: 'It deletes the sandbox.' }
  expect([
    closed(),
    closed({ filter: { events: ['pull_request'] } }),
    closed({ filter: { actions: ['opened'] } }),
  ]).toEqual([deletes, deletes, deletes])
  expect([closed({ filter: { actions: ['closed'] } }), closed({ bind: {} })]).toEqual([
    { closes: true, idleBecause: null },
    { closes: false, idleBecause: null },
  ])
})

test('a closed pull request deletes nothing of a trigger for pushes, or of one that says so', () => {
  for (const more of [{ filter: { events: ['push'] } }, { closeOn: false }])
    expect(
      decide({ enabled: true, verify: 'github', bind: { name: '/a' }, ...more }, 'pull_request', { action: 'closed' })
        .closes,
    ).toBe(false)
})

test("a schedule's next time is later, and is that time of day in its zone", async () => {
  const zone = fc.constantFrom('UTC', 'Europe/Paris', 'America/New_York', 'Asia/Kathmandu')
  await fc.assert(
    fc.property(
      fc.integer({ min: 1.8e12, max: 2e12 }),
      fc.integer({ min: 4, max: 23 }),
      zone,
      (afterMs, hour, timezone) => {
        const nextMs = nextTimeMs({ cron: `30 ${hour} * * *`, timezone }, afterMs)
        const shown = new Date(nextMs).toLocaleTimeString('en-GB', { timeZone: timezone })
        expect([nextMs > afterMs, nextMs - afterMs <= 25 * 3_600_000, shown]).toEqual([
          true,
          true,
          `${String(hour).padStart(2, '0')}:30:00`,
        ])
      },
    ),
  )
})
