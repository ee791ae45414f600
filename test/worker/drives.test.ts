import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { DRIVE_CHUNK_BYTES, ROOT_NODE } from '../../protocol/drives.ts'
import { DriveError } from '../../worker/drives/errno.ts'
import { extentOf, inChunks, namesOf } from '../../worker/drives/files.ts'
import { Tree } from '../../worker/drives/tree.ts'
import { newSql } from './sql.ts'

const [id, name] = [fc.integer({ min: 1, max: 6 }), fc.constantFrom('a', 'b', 'c')]
const change = fc.oneof(
  {
    weight: 3,
    arbitrary: fc.record({ op: fc.constant('create'), parent: id, name, type: fc.constantFrom('file', 'directory') }),
  },
  fc.record({ op: fc.constantFrom('unlink', 'rmdir', 'removeAll'), parent: id, name }),
  {
    weight: 2,
    arbitrary: fc.record({
      op: fc.constant('rename'),
      parent: id,
      name,
      toParent: id,
      toName: name,
      replace: fc.boolean(),
    }),
  },
  fc.record({ op: fc.constant('commit'), id, size: fc.constantFrom(0, 5, DRIVE_CHUNK_BYTES + 1) }),
)

function everything(tree, folder = ROOT_NODE) {
  return tree
    .list(folder, '', 100)
    .entries.flatMap((node) => [node, ...(node.type === 'directory' ? everything(tree, node.id) : [])])
}

test('a drive stays one tree, counts what it holds, and sweeps just the chunks that no file has', async () => {
  await fc.assert(
    fc.property(fc.array(change, { maxLength: 60, size: 'max' }), (changes) => {
      const tree = new Tree(newSql(), 0)
      const made = []
      for (const each of changes) {
        const chunks = Array.from({ length: Math.ceil((each.size ?? 0) / DRIVE_CHUNK_BYTES) }, () =>
          tree.reserveChunk(),
        )
        made.push(...chunks)
        try {
          if (each.op === 'removeAll') tree.removeAll(each.parent, each.name)
          else tree.apply({ ...each, chunks, mode: 0o644, modifiedAtMs: 0 })
        } catch (error) {
          if (!(error instanceof DriveError)) throw error
        }
      }
      const nodes = everything(tree)
      expect({ ...tree.totals }).toEqual({
        entries: nodes.length,
        bytes: nodes.reduce((sum, { size }) => sum + size, 0),
      })
      const inUse = nodes.filter(({ type }) => type === 'file').flatMap((node) => tree.open(node.id).chunks)
      expect(new Set(tree.beginSweep(Infinity, 1000))).toEqual(new Set(made).difference(new Set(inUse)))
    }),
  )
})

test('a write is refused over a newer version if it asks so, and with chunks that are swept or not its own', () => {
  const tree = new Tree(newSql(), 0)
  const [file, other] = ['a', 'b'].map((each) => tree.create({ parent: ROOT_NODE, name: each, type: 'file', mode: 0 }))
  const commit = (node, chunk, ifVersion) => () =>
    tree.commit({ id: node.id, size: 1, chunks: [chunk], modifiedAtMs: 0, ifVersion })
  const [first, second] = [tree.reserveChunk(), tree.reserveChunk()]
  commit(file, first, file.version)()
  expect(commit(file, second, file.version)).toThrow('ESTALE')
  expect(commit(other, first)).toThrow('ESTALE')
  commit(file, second)()
  expect(tree.beginSweep(Date.now(), 10)).toEqual([first])
  expect(commit(file, first)).toThrow('ESTALE')
})

test('a body in any pieces becomes whole chunks with the same bytes', async () => {
  const size = fc.constantFrom(0, 1, 700_000, DRIVE_CHUNK_BYTES - 1, DRIVE_CHUNK_BYTES, 2 * DRIVE_CHUNK_BYTES + 3)
  await fc.assert(
    fc.asyncProperty(fc.array(size, { maxLength: 4 }), async (sizes) => {
      const pieces = sizes.map((length, index) => Buffer.alloc(length, `piece ${index}`))
      const chunks = await Array.fromAsync(inChunks(ReadableStream.from(pieces)), (chunk) => Buffer.from(chunk))
      expect(Buffer.concat(chunks).equals(Buffer.concat(pieces))).toBe(true)
      expect(chunks.slice(0, -1).filter(({ length }) => length !== DRIVE_CHUNK_BYTES)).toEqual([])
    }),
    { numRuns: 30 },
  )
})

test('ranges and paths are read as they are for a sandbox', () => {
  const extents = [null, { first: 2, last: 99 }, { first: null, last: 3 }].map((range) => extentOf(range, 10))
  expect(extents.map(({ offset, length }) => [offset, length])).toEqual([
    [0, 10],
    [2, 8],
    [7, 3],
  ])
  expect(() => extentOf({ first: 10, last: null }, 10)).toThrow(/outside the file/)
  expect(namesOf('//a/./b c/')).toEqual(['a', 'b c'])
  expect(() => namesOf('a/../b')).toThrow(/name of a file/)
})
