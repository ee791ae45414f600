import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { References } from '../../worker/archive/references.ts'
import { newSql } from './sql.ts'

const GRACE_MS = 1000
const holder = fc.constantFrom('a', 'b', 'c')
const hashes = fc.uniqueArray(fc.constantFrom('1', '2', '3', '4'), { minLength: 1 })
const setOf = (names) => ({ key: names.toSorted().join(), blobs: names.map((sha256) => ({ sha256, bytes: 1 })) })
const step = fc.oneof(
  fc.record({ offer: hashes, holder, sends: fc.boolean() }),
  fc.record({ pin: hashes, holder }),
  fc.record({ release: holder }),
  fc.record({ suspect: hashes }),
  fc.record({ waitMs: fc.constantFrom(1, GRACE_MS, 10 ** 7), crashes: fc.boolean() }),
)

test('invariant 3: what is pinned is never swept, and in the end all else is', async () => {
  await fc.assert(
    fc.property(fc.array(step, { maxLength: 40, size: 'max' }), (steps) => {
      const references = new References(newSql(), GRACE_MS)
      const [bucket, pinned, uploaded] = [new Set(), new Map(), new Map()]
      let nowMs = 0
      const pin = (name, set) => {
        if (!references.pin(name, set)) return false
        references.unpin(name, set.key, nowMs)
        return pinned.set(name, set.blobs)
      }
      const sweep = ({ crashes }) => {
        for (const object of references.beginSweep(nowMs)) {
          bucket.delete(object.id)
          if (!crashes) references.endSweep(object)
        }
      }
      for (const each of steps) {
        if (each.offer) {
          const missing = references.offer(each.holder, setOf(each.offer).blobs, uploaded.get(each.holder) ?? [], nowMs)
          const sent = missing
            .map(({ id }) => id)
            .filter((id) => each.sends && references.expecting(id, nowMs) && bucket.add(id))
          uploaded.set(each.holder, sent)
          if (missing.length === 0 && !pin(each.holder, setOf(each.offer))) throw new Error('a whole set was refused')
        }
        if (each.pin) pin(each.holder, setOf(each.pin))
        if (each.suspect) references.suspect(references.locate(setOf(each.suspect).blobs).map(({ id }) => id))
        if (each.release) references.release(each.release, nowMs)
        pinned.delete(each.release)
        nowMs += each.waitMs ?? 0
        if (each.waitMs) sweep(each)
        for (const blobs of pinned.values())
          expect(references.locate(blobs).filter(({ id }) => bucket.has(id))).toHaveLength(blobs.length)
      }
      for (const name of ['a', 'b', 'c']) references.release(name, nowMs)
      nowMs += GRACE_MS
      sweep({})
      expect([[...bucket], references.nextSweepMs()]).toEqual([[], null])
    }),
    { numRuns: 300 },
  )
})

test('a blob whose sweep has begun cannot be pinned, and is asked for again', () => {
  const references = new References(newSql(), GRACE_MS)
  const set = setOf(['1'])
  const [{ id }] = references.offer('a', set.blobs, [], 0)
  expect(references.offer('a', set.blobs, [id], 0)).toEqual([])
  references.release('a', 0)
  expect(references.beginSweep(GRACE_MS)).toMatchObject([{ id }])
  expect([references.pin('b', set), references.isKept(id)]).toEqual([false, false])
  expect(references.offer('b', set.blobs, [id], GRACE_MS)).toEqual([
    { ...set.blobs[0], id: expect.not.stringMatching(id) },
  ])
})
