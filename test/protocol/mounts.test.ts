import path from 'node:path'
import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { addMount, parseTime } from '../../cli/values.ts'
import { Mounts } from '../../protocol/mounts.ts'

const somePath = fc
  .array(fc.constantFrom('/', '/', 'a', 'b c', '.', '..', 'proc', ':', '\n'))
  .map((parts) => parts.join(''))

test('a mount path that is accepted is absolute, plain and outside the folders of the kernel', async () => {
  await fc.assert(
    fc.property(somePath, (text) => {
      const [mount] = Mounts.safeParse([{ volume: 'data', path: text }]).data ?? [{ path: '/refused' }]
      expect(path.posix.resolve('/elsewhere', mount.path)).toBe(mount.path)
      expect(mount.path).not.toMatch(/^\/(proc(\/|$)|$)/)
    }),
    { numRuns: 1000 },
  )
  expect(Mounts.parse([{ volume: 'data', path: '/a/b c/' }])).toMatchObject([{ path: '/a/b c' }])
})

test.for([
  [[{ path: '/a' }], /one of volume and drive/],
  [[{ volume: 'v', drive: 'd', path: '/a' }], /one of volume and drive/],
  [
    [
      { volume: 'v', path: '/a/' },
      { drive: 'd', path: '/a/b' },
    ],
    /in or at another/,
  ],
  [['a', 'b', 'c', 'd', 'e'].map((name) => ({ volume: name, path: `/${name}` })), /at most 4 volumes/],
])('%j is refused', ([mounts, message]) => {
  expect(Mounts.safeParse(mounts).error.message).toMatch(message)
})

test('the flag for a mount keeps any path, and the flag for a time takes a span', async () => {
  await fc.assert(
    fc.property(somePath, fc.constantFrom('', ':ro', ':rw'), (rest, access) => {
      expect(addMount(`data:/${rest}${access}`)).toEqual([
        { source: 'data', path: `/${rest}`, readOnly: access === ':ro' },
      ])
    }),
  )
  expect(() => addMount('/data')).toThrow(/NAME:\/path/)
  expect((Date.parse(parseTime('2D')) - Date.now()) / 86_400_000).toBeCloseTo(2)
})
