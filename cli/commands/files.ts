import fs from 'node:fs'
import { pipeline } from 'node:stream/promises'
import type { Command } from 'commander'
import type { DirEntry, FileContent, Files, Found, GlobOptions, SearchOptions } from '../../sdk/index.ts'
import { command, fields, type JsonOption, print, printable, printIfJson, printList } from '../output.ts'
import { addText, parseNumber } from '../values.ts'
import { findSandbox } from './options.ts'

interface FileOptions extends JsonOption {
  user?: string
  recursive?: boolean
}

async function filesOf(reference: string): Promise<Files> {
  return (await findSandbox(reference)).files
}

async function read(reference: string, path: string, { json, user }: FileOptions): Promise<void> {
  const files = await filesOf(reference)
  if (json)
    return print({ json }, { path, base64: Buffer.from(await files.read(path, { user })).toString('base64') }, '')
  await pipeline(await files.readStream(path, { user }), process.stdout, { end: false })
}

function octal(mode: number): string {
  return mode.toString(8).padStart(4, '0')
}

export function printEntries(options: JsonOption, entries: DirEntry[]): void {
  printList(options, entries, ['TYPE', 'MODE', 'SIZE', 'MODIFIED', 'NAME'], (entry) => [
    entry.type,
    octal(entry.mode),
    entry.size,
    entry.modifiedAt,
    entry.name,
  ])
}

export function contentOf(source: string | undefined): FileContent {
  if (source === undefined || source === '-') return process.stdin
  if (fs.statSync(source).isDirectory()) throw new Error(`${source} is a folder. Copy it with \`catnap sandbox cp\`.`)
  return fs.createReadStream(source)
}

function printFound<Item>(options: JsonOption, found: Found<Item>, toLine: (item: Item) => string): void {
  if (options.json) return print(options, found)
  for (const item of found.items) console.log(printable(toLine(item).replaceAll('\t', ' ')))
  if (found.truncated) console.error('catnap: there may be more. Raise --limit, or look in less.')
  if (found.skipped > 0) console.error(`catnap: ${found.skipped} files or folders could not be read.`)
}

function withExclude(target: Command): Command {
  return target.option('--exclude <pattern>', 'leave out what matches; repeatable', addText)
}

function addFindCommands(add: (usage: string, description: string) => Command): void {
  const finding = (usage: string, description: string): Command =>
    withExclude(add(usage, description)).option('--limit <n>', 'the most to find', parseNumber)

  finding('glob <sandbox> <pattern> [folder]', 'find files by a pattern, such as "**/*.ts"').action(
    async (
      reference: string,
      pattern: string,
      path: string | undefined,
      { json, ...options }: FileOptions & GlobOptions,
    ) => printFound({ json }, await (await filesOf(reference)).glob(pattern, { ...options, path }), ({ name }) => name),
  )

  finding('search <sandbox> <text> [folder]', 'find text in files')
    .option('--regex', 'the text is a regular expression')
    .option('-i, --ignore-case', 'take upper and lower case alike')
    .option('--include <pattern>', 'only files that match; repeatable', addText)
    .action(
      async (
        reference: string,
        pattern: string,
        folder: string | undefined,
        { json, ...options }: FileOptions & SearchOptions,
      ) =>
        printFound(
          { json },
          await (await filesOf(reference)).search(pattern, { ...options, path: folder }),
          ({ path, line, text }) => `${path}:${line}:${text}`,
        ),
    )

  withExclude(add('watch <sandbox> [folder]', 'print each change below a folder')).action(
    async (reference: string, path: string | undefined, { json, ...options }: FileOptions & { exclude?: string[] }) => {
      const watch = await (await filesOf(reference)).watch(path ?? '.', options)
      if (!json) console.error('Watching.')
      for await (const event of watch)
        console.log(
          json
            ? JSON.stringify(event)
            : event.type === 'file'
              ? `${event.change} ${printable(event.path)}`
              : 'overflow: some changes were missed',
        )
    },
  )
}

export function addFileCommands(parent: Command): void {
  const files = parent.command('files').description("read and write a sandbox's files")
  const add = (usage: string, description: string): Command =>
    command(files, usage, description).option('--user <name>', 'on whose behalf')

  add('read <sandbox> <path>', 'print a file').action(read)

  add('write <sandbox> <path> [source]', "write a local file, or this program's input, to a path").action(
    async (reference: string, path: string, source: string | undefined, { json, user }: FileOptions) => {
      await (await filesOf(reference)).write(path, contentOf(source), { user })
      printIfJson({ json }, { written: path })
    },
  )

  add('list <sandbox> [path]', 'list a folder, by default the one where commands start')
    .alias('ls')
    .action(async (reference: string, path: string | undefined, { json, user }: FileOptions) => {
      printEntries({ json }, await (await filesOf(reference)).list(path ?? '.', { user }))
    })

  add('rm <sandbox> <path>', 'remove a file or an empty folder')
    .option('-r, --recursive', 'remove a folder with all that is in it')
    .action(async (reference: string, path: string, { json, ...options }: FileOptions) => {
      await (await filesOf(reference)).remove(path, options)
      printIfJson({ json }, { removed: path })
    })

  add('stat <sandbox> <path>', 'describe a file, folder or link').action(
    async (reference: string, path: string, { json, user }: FileOptions) => {
      const status = await (await filesOf(reference)).stat(path, { user })
      print({ json }, status, fields({ ...status, mode: octal(status.mode) }))
    },
  )

  add('mkdir <sandbox> <path>', 'make a folder, and those above it').action(
    async (reference: string, path: string, { json, user }: FileOptions) =>
      printIfJson({ json }, await (await filesOf(reference)).mkdir(path, { user })),
  )

  add('mv <sandbox> <from> <to>', 'give a file or folder a new path')
    .option('-f, --overwrite', 'replace what is there')
    .action(async (reference: string, from: string, to: string, { json, ...options }: FileOptions) =>
      printIfJson({ json }, await (await filesOf(reference)).move(from, to, options)),
    )

  add('chmod <sandbox> <mode> <path>', 'set permissions, such as 755')
    .option('-R, --recursive', 'and those of all that is in it')
    .action(async (reference: string, mode: string, path: string, { json, ...options }: FileOptions) =>
      printIfJson({ json }, await (await filesOf(reference)).chmod(path, mode, options)),
    )

  addFindCommands(add)
}
