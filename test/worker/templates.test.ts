import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { References } from '../../worker/archive/references.ts'
import { Stock } from '../../worker/billing/stock.ts'
import { blobsOfRecipe, Templates } from '../../worker/templates/templates.ts'
import { newSql } from './sql.ts'

const setOf = (blobs) => ({ key: blobs.map(({ sha256 }) => sha256).join(), blobs })
const name = fc.constantFrom('a', 'b')
const tag = fc.constantFrom('latest', 'stable')
const step = fc.oneof(
  fc.record({ begin: name }),
  fc.record({ begin: name }),
  fc.record({ finish: fc.nat(), succeeds: fc.boolean(), tag }),
  fc.record({ finish: fc.nat(), succeeds: fc.constant(true), tag }),
  fc.record({ point: fc.nat(), tag }),
  fc.record({ remove: fc.nat(), isWhole: fc.boolean() }),
)

test('a tag names only a version that is ready, numbers are not used again, and R2 keeps what is ready and no more', async () => {
  await fc.assert(
    fc.property(fc.array(step, { maxLength: 20, size: 'max' }), (steps) => {
      const sql = newSql()
      const references = new References(sql, 0)
      const templates = new Templates(sql, references, new Stock(sql))
      let [versions, count] = [[], 0]
      const [tags, last] = [new Map(), new Map()]
      const store = (id, sha256) => {
        const blob = { sha256, bytes: 1 }
        references.offer(
          'builder',
          [blob],
          references.offer('builder', [blob], [], 0).map((object) => object.id),
          0,
        )
        return templates.hold(id, setOf([blob])) && blob
      }
      for (const next of steps) {
        const chosen = versions[(next.finish ?? next.point ?? next.remove) % versions.length]
        if (next.begin) {
          last.set(next.begin, (last.get(next.begin) ?? 0) + 1)
          const draft = {
            id: `tp${count++}`,
            name: next.begin,
            state: 'building',
            createdAt: new Date(count).toISOString(),
          }
          templates.add(draft, new Uint8Array(1))
          versions.push({ ...draft, version: last.get(next.begin) })
        } else if ('finish' in next && chosen?.state === 'building') {
          const recipe = { kind: 'built', id: chosen.id, image: store(chosen.id, `image ${chosen.id}`), disk: [] }
          const cache = [store(chosen.id, `cache ${chosen.id}`)]
          templates.propose(recipe)
          const ending = next.succeeds
            ? { error: null, digest: '', tags: [next.tag], cache }
            : { error: { message: 'no' } }
          templates.finish(chosen.id, { ...ending, warnings: null }, [setOf(blobsOfRecipe(recipe)), setOf(cache)])
          chosen.state = next.succeeds ? 'ready' : 'failed'
          const key = `${chosen.name}:${next.tag}`
          if (next.succeeds && !(tags.get(key)?.version > chosen.version)) tags.set(key, chosen)
        } else if ('point' in next && chosen?.state === 'ready') {
          templates.tag(chosen.name, next.tag, chosen.version)
          tags.set(`${chosen.name}:${next.tag}`, chosen)
        } else if ('remove' in next && chosen) {
          templates.delete(next.isWhole ? chosen.name : `${chosen.name}:${chosen.version}`)
          versions = versions.filter((each) => (next.isWhole ? each.name !== chosen.name : each !== chosen))
          if (!versions.some((each) => each.name === chosen.name)) last.delete(chosen.name)
        }
      }

      const idOf = (reference) => {
        try {
          return templates.choose(reference, { isCheck: false }).template.id
        } catch {
          return undefined
        }
      }
      for (const key of ['a:latest', 'a:stable', 'b:latest', 'b:stable']) {
        const expected = versions.find((each) => each === tags.get(key))?.id
        expect([idOf(key), idOf(key.replace(':latest', ''))]).toEqual([expected, expected])
      }
      for (const { id, ...each } of versions)
        expect(idOf(`${each.name}:${each.version}`)).toBe(each.state === 'ready' ? id : undefined)
      const newest = versions.filter(
        (each) =>
          each.version ===
          Math.max(...versions.filter((other) => other.name === each.name).map(({ version }) => version)),
      )
      expect(templates.list({ limit: 9 }).items.map(({ id }) => id)).toEqual(newest.map(({ id }) => id).toReversed())

      for (const object of references.beginSweep(Number.MAX_SAFE_INTEGER)) references.endSweep(object)
      const wanted = [
        ...versions.filter(({ state }) => state === 'ready').map(({ id }) => `image ${String(id)}`),
        ...['a', 'b'].flatMap((each) => templates.cacheOf(each).map(({ sha256 }) => sha256)),
      ]
      expect(new Set(sql.exec('SELECT sha256 FROM objects_v1').map(({ sha256 }) => sha256))).toEqual(new Set(wanted))
    }),
  )
})
