import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { Approvals } from '../../../hostd/egress/approvals.ts'

const step = fc.record({
  kind: fc.constantFrom('ask', 'ask', 'answer', 'leave', 'review'),
  host: fc.constantFrom('a.test', 'b.test'),
  approved: fc.boolean(),
  rememberSeconds: fc.constantFrom(undefined, 600),
})

test('whatever happens, each question ends once, and is approved only by an approval for its host', async () => {
  await fc.assert(
    fc.asyncProperty(fc.array(step, { maxLength: 40, size: 'max' }), async (steps) => {
      const events = []
      const approvals = new Approvals({ add: ({ type }) => events.push(type) })
      const asked = []
      const approvedHosts = new Set()
      for (const { kind, host, approved, rememberSeconds } of steps) {
        const leaving = new AbortController()
        const question = {
          host,
          port: 1,
          method: null,
          path: null,
          rule: 'r',
          timeoutSeconds: 600,
          isOutdated: () => approved,
        }
        const [first] = approvals.pending
        if (kind === 'ask') asked.push({ host, leaving, outcome: approvals.ask(question, leaving.signal) })
        if (kind === 'leave') asked.at(-1)?.leaving.abort()
        if (kind === 'review') approvals.review()
        if (kind === 'answer' && first && approvals.answer({ id: first.id, approved, rememberSeconds }).approved)
          approvedHosts.add(first.host)
      }
      for (const { leaving } of asked) leaving.abort()
      for (const { host, outcome } of asked)
        expect((await outcome) !== 'approved' || approvedHosts.has(host)).toBe(true)
      expect(approvals.pending).toEqual([])
      expect(events.filter((type) => type === 'egress.asked')).toHaveLength(events.length / 2)
    }),
  )
})
