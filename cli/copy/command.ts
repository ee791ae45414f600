import fs from 'node:fs'
import path from 'node:path'
import { pipeline } from 'node:stream/promises'
import { type Command, InvalidArgumentError } from 'commander'
import { randomText } from '../../protocol/ids.ts'
import { type Files, hasCode } from '../../sdk/index.ts'
import { findSandbox } from '../commands/options.ts'
import { beforeLeaving } from '../leaving.ts'
import { command, type JsonOption, printIfJson } from '../output.ts'
import { addText } from '../values.ts'
import { packFolder, unpackFolder } from './folders.ts'
import { Progress } from './progress.ts'

interface CopyOptions extends JsonOption {
  user?: string
  exclude?: string[]
  quiet?: boolean
}

interface Copy {
  files: Files
  from: string
  to: string
  user: string | undefined
  exclude: string[] | undefined
  progress: Progress
  signal: AbortSignal
}

/** `SANDBOX:PATH`, where no path is the folder that relative ones start from. Null for a local path. */
export function parsePlace(text: string): { sandbox: string; path: string } | null {
  const [, sandbox, rest = ''] = /^([a-z0-9][a-z0-9-]*):(.*)$/s.exec(text) ?? []
  // With the dot, what is in the home is copied, and no folder named "~" is made.
  return sandbox ? { sandbox, path: rest.replace(/^~\/*$/, '~/.') || '.' } : null
}

/** As `cp -r`: into a folder that exists, and else as the new name. `FOLDER/.` is what is in it. */
function destinationOf({ from, to }: Copy, isFolder: boolean): string {
  const name = path.basename(from)
  return (isFolder || to.endsWith('/')) && !['', '.', '..'].includes(name) ? `${to.replace(/\/+$/, '')}/${name}` : to
}

async function copyIn(copy: Copy): Promise<string> {
  const { files, from, user, progress, signal } = copy
  const status = fs.statSync(from)
  const typeOf = (place: string): Promise<string | null> =>
    files.stat(place, { user, follow: true, signal }).then(
      ({ type }) => type,
      (error: unknown) => (hasCode(error, 'file_not_found') ? null : Promise.reject(error)),
    )
  const to = destinationOf(copy, (await typeOf(copy.to)) === 'directory')
  const options = { user, signal, onProgress: (bytes: number) => (progress.doneBytes = bytes) }
  if (status.isDirectory()) {
    const { archive, bytes } = packFolder(from, copy.exclude)
    progress.totalBytes = bytes
    await files.unpack(to, archive, options)
  } else {
    progress.totalBytes = status.isFile() ? status.size : null
    // As with cp, a file that is there keeps its mode.
    const mode = status.isFile() && (await typeOf(to)) === null ? status.mode & 0o777 : undefined
    await files.write(to, fs.createReadStream(from, { highWaterMark: 1 << 20 }), { ...options, mode })
  }
  return to
}

/** A file that is there is replaced only by a whole one. */
async function saveFile(content: AsyncIterable<Uint8Array>, to: string, mode: number): Promise<void> {
  const existing = fs.statSync(to, { throwIfNoEntry: false })
  if (existing && !existing.isFile()) return pipeline(content, fs.createWriteStream(to))
  const target = existing ? fs.realpathSync(to) : to
  fs.mkdirSync(path.dirname(target), { recursive: true })
  const draft = path.join(path.dirname(target), `.catnap-${randomText(10)}`)
  try {
    await pipeline(content, fs.createWriteStream(draft, { flags: 'wx', mode: (existing?.mode ?? mode) & 0o777 }))
    if (existing) fs.chmodSync(draft, existing.mode & 0o777)
    fs.renameSync(draft, target)
  } finally {
    fs.rmSync(draft, { force: true })
  }
}

async function copyOut(copy: Copy): Promise<string> {
  const { files, from, user, exclude, progress, signal } = copy
  const status = await files.stat(from, { user, follow: true, signal })
  const to = destinationOf(copy, fs.statSync(copy.to, { throwIfNoEntry: false })?.isDirectory() ?? false)
  // An earlier copy may have brought it from the guest.
  if (to !== copy.to && fs.lstatSync(to, { throwIfNoEntry: false })?.isSymbolicLink())
    throw new Error(`${to} is a link. Remove it, or name it as the destination to follow it.`)
  if (status.type === 'directory')
    await unpackFolder(progress.count(await files.pack(from, { user, exclude, signal })), to)
  else {
    progress.totalBytes = status.size
    await saveFile(progress.count(await files.readStream(from, { user, signal })), to, status.mode)
  }
  return to
}

async function run(source: string, destination: string, { json, user, exclude, quiet }: CopyOptions): Promise<void> {
  const [remoteSource, remoteDestination] = [parsePlace(source), parsePlace(destination)]
  const remote = remoteSource ?? remoteDestination
  if (!remote || (remoteSource && remoteDestination))
    throw new InvalidArgumentError(
      'Write one side as SANDBOX:PATH. Start a local path that has a colon with ./ instead.',
    )
  const { files } = await findSandbox(remote.sandbox)
  const abort = new AbortController()
  const [from, to] = [remoteSource?.path ?? source, remoteDestination?.path ?? destination]
  using progress = new Progress(!quiet && !json)
  const copying = (remoteSource ? copyOut : copyIn)({ files, from, to, user, exclude, progress, signal: abort.signal })
  using _stopper = beforeLeaving(() => (abort.abort(), Promise.allSettled([copying])))
  const copied = await copying.catch((cause: unknown) => {
    // That is how fetch reports a body that was cut.
    if (!(cause instanceof TypeError)) throw cause
    throw new Error(`The copy of ${source} was cut off (${cause.message}), and no file was changed. Try again.`, {
      cause,
    })
  })
  progress.finish()
  printIfJson({ json }, { path: copied, bytes: progress.doneBytes })
}

export function addCopyCommand(parent: Command): void {
  command(parent, 'cp <source> <destination>', 'copy a file or folder of any size; write one side as SANDBOX:PATH')
    .option('--exclude <pattern>', 'leave out what matches; repeatable', addText)
    .option('--user <name>', 'on whose behalf')
    .option('-q, --quiet', 'show no progress')
    .action(run)
}
