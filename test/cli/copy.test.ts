import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import * as fc from 'fast-check'
import * as tar from 'tar'
import { expect, test } from 'vitest'
import { parsePlace } from '../../cli/copy/command.ts'
import { packFolder, unpackFolder } from '../../cli/copy/folders.ts'
import { bodyOf } from '../protocol/pieces.ts'

const newFolder = () => fs.mkdtempDisposableSync(path.join(os.tmpdir(), 'catnap-copy-'))
const file = (text, mode = 0o644) => ({ text, mode })

/** A tree is a Map of names to trees, files, and the targets of links. */
function writeTree(place, node) {
  if (typeof node === 'string') return fs.symlinkSync(node, place)
  if (!(node instanceof Map)) return fs.writeFileSync(place, node.text, { mode: node.mode })
  fs.mkdirSync(place)
  for (const [name, child] of node) writeTree(`${place}/${name}`, child)
}

function readTree(place) {
  const status = fs.lstatSync(place)
  if (status.isSymbolicLink()) return fs.readlinkSync(place)
  if (status.isFile()) return file(fs.readFileSync(place, 'utf8'), status.mode & 0o7777)
  return new Map(fs.readdirSync(place).map((name) => [name, readTree(`${place}/${name}`)]))
}

const folderOf = (children) => new Map(Object.entries(children))

function archiveOf(entries) {
  const blocks = entries.map((entry) => {
    const header = new tar.Header({ mode: 0o777, size: 0, mtime: new Date(0), ...entry })
    header.encode()
    return header.block
  })
  return ReadableStream.from([Buffer.concat([...blocks, Buffer.alloc(1024)])])
}

test('a place is remote if a sandbox and a colon come first, and its path is kept as typed', async () => {
  const remotePath = fc.string({ unit: 'binary-ascii', minLength: 1 }).filter((text) => !text.startsWith('~'))
  await fc.assert(
    fc.property(fc.stringMatching(/^[a-z0-9][a-z0-9-]*$/), remotePath, (sandbox, rest) => {
      expect(parsePlace(`${sandbox}:${rest}`)).toEqual({ sandbox, path: rest })
      for (const start of ['./', '/', '../', ':']) expect(parsePlace(`${start}${sandbox}:${rest}`)).toBeNull()
      expect(parsePlace(sandbox)).toBeNull()
    }),
  )
  const paths = ['', '~', '~/', '~//a', '~a', 'a:b'].map((rest) => parsePlace(`box:${rest}`).path)
  expect(paths).toEqual(['.', '~/.', '~/.', '~//a', '~a', 'a:b'])
})

test('a folder is the same after packing and unpacking, even over an earlier copy', async () => {
  const odd = ['@a', '-a', '.a', '..a', ' ', 'a\nb', 'a\\b', '\\a', 'c:a', '*', 'é', 'e\u0301', '猫'.repeat(80)]
  const name = fc.oneof(
    fc.constantFrom(...odd),
    fc.string({ unit: 'binary', minLength: 1 }).filter((text) => !/\/|^\.\.?$/.test(text) && !text.includes('\0')),
  )
  const target = fc.oneof(name, fc.constantFrom('/no/such/place', '../../nowhere', '.', './a//b/', 'a/'.repeat(90)))
  const leaf = fc.oneof(target, fc.record({ text: fc.string(), mode: fc.constantFrom(0o600, 0o700, 0o400) }))
  const holding = (child) => fc.array(fc.tuple(name, child), { maxLength: 4 }).map((children) => new Map(children))
  await fc.assert(
    fc.asyncProperty(holding(fc.oneof(leaf, holding(fc.oneof(leaf, holding(leaf))))), async (tree) => {
      using folder = newFolder()
      writeTree(`${folder.path}/from`, tree)
      for (let round = 0; round < 2; round++) {
        await unpackFolder(packFolder(`${folder.path}/from`).archive, `${folder.path}/to`)
        expect(readTree(`${folder.path}/to`)).toEqual(tree)
      }
    }),
    { numRuns: 30, examples: [[new Map(odd.map((each) => [each, folderOf({ [each]: file(each), link: each })]))]] },
  )
})

test.each([
  ['*.log', 'a.log .b.log src/a.log'],
  ['build/', 'build build/x src/build'],
  ['/build', 'build build/x'],
  ['./src/*.log', 'src/a.log'],
  ['**/x', '.git/x build/x'],
  ['{.git,a.log}', '.git .git/x a.log src/a.log'],
  ['[.]b.*', '.b.log'],
  [String.raw`\[id\].ts`, '[id].ts'],
  ['#*', '#a#'],
  ['!a.log', ''],
])('the exclusion %s leaves out: %s', async (pattern, missing) => {
  using folder = newFolder()
  for (const name of ['a.log', '.b.log', '#a#', '[id].ts', '.git/x', 'build/x', 'src/a.log', 'src/build']) {
    fs.mkdirSync(path.dirname(`${folder.path}/from/${name}`), { recursive: true })
    fs.writeFileSync(`${folder.path}/from/${name}`, '')
  }
  await unpackFolder(packFolder(`${folder.path}/from`, [pattern]).archive, `${folder.path}/to`)
  const [from, to] = ['from', 'to'].map(
    (side) => new Set(fs.readdirSync(`${folder.path}/${side}`, { recursive: true })),
  )
  expect(from.difference(to)).toEqual(new Set(missing.match(/\S+/g)))
})

test('a hostile archive changes nothing outside the folder, even through links that an earlier one left', async () => {
  const name = fc.constantFrom(
    'a',
    'b',
    'a/kept',
    'a/new',
    'a/sub/new',
    'b/new',
    '.',
    '../new',
    'OUT/new',
    'a/../../new',
  )
  const entry = fc.record({
    type: fc.constantFrom('File', 'Directory', 'SymbolicLink', 'Link'),
    path: name,
    linkpath: fc.constantFrom('..', 'a', 'a/kept', 'OUT', 'OUT/kept', '../out', '../out/kept'),
  })
  const linkOut = { type: 'SymbolicLink', path: 'a', linkpath: 'OUT' }
  const through = ['File', 'Directory', 'SymbolicLink'].flatMap((type) => [
    { type, path: 'a/kept', linkpath: 'a' },
    { type, path: 'a/sub/new', linkpath: 'a' },
    { type, path: 'a', linkpath: 'a' },
  ])
  const examples = [...through, { type: 'Link', path: 'b', linkpath: 'a/kept' }].flatMap((each) => [
    [[[linkOut, each]]],
    [[[linkOut], [each]]],
  ])
  await fc.assert(
    fc.asyncProperty(fc.array(fc.array(entry, { maxLength: 3 }), { minLength: 1, maxLength: 3 }), async (archives) => {
      using folder = newFolder()
      const out = `${folder.path}/out`
      writeTree(out, folderOf({ kept: file('kept', 0o600) }))
      const outside = () => [readTree(out), fs.statSync(out).mode, fs.statSync(`${out}/kept`).nlink]
      const before = outside()
      for (const entries of archives) {
        const placed = entries.map((it) => ({
          type: it.type,
          path: it.path.replace('OUT', out),
          linkpath: it.type.endsWith('Link') ? it.linkpath.replace('OUT', out) : undefined,
        }))
        // Whether it is refused or defused does not matter.
        await unpackFolder(archiveOf(placed), `${folder.path}/to`).catch(() => {})
      }
      expect(outside()).toEqual(before)
      expect(fs.readdirSync(folder.path)).toEqual(['out', 'to'])
      expect(fs.lstatSync(`${folder.path}/to`).isDirectory()).toBe(true)
    }),
    { numRuns: 150, examples },
  )
})

test('a file from a sandbox is never set-user-ID here', async () => {
  using folder = newFolder()
  await unpackFolder(archiveOf([{ type: 'File', path: 'a', mode: 0o6755 }]), folder.path)
  expect(fs.statSync(`${folder.path}/a`).mode & 0o7700).toBe(0o700)
})

test('an archive that is cut off is an error', async () => {
  using folder = newFolder()
  const cut = archiveOf([{ type: 'File', path: 'a', size: 5000 }])
  await expect(unpackFolder(cut, folder.path)).rejects.toThrow(/truncated/i)
})

test('the error of a download that breaks is passed on', async () => {
  using folder = newFolder()
  const pieces = await Array.fromAsync(archiveOf([{ type: 'File', path: 'a', size: 5000 }]))
  await expect(unpackFolder(bodyOf(pieces, { breaks: true }).values(), folder.path)).rejects.toThrow('terminated')
})

test('a large file with two names arrives whole under both, and the size is known beforehand', async () => {
  using folder = newFolder()
  const large = file('0123456'.repeat(300_000), 0o600)
  writeTree(`${folder.path}/from`, folderOf({ a: large }))
  const { archive, bytes } = packFolder(`${folder.path}/from`)
  expect(Buffer.concat(await Array.fromAsync(archive)).length).toBe(bytes)
  fs.linkSync(`${folder.path}/from/a`, `${folder.path}/from/b`)
  await unpackFolder(packFolder(`${folder.path}/from`).archive, `${folder.path}/to`)
  expect(readTree(`${folder.path}/to`)).toEqual(folderOf({ a: large, b: large }))
})
