// Typing and moving files, each beside the measure that it is best compared with.
import { randomBytes } from 'node:crypto'
import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { packFolder, unpackFolder } from '../cli/copy/folders.ts'
import type { Sandbox } from '../sdk/index.ts'
import { type Bench, onPlatform, ROUNDS_PER_TRANSFER, SIZE } from './bench.ts'
import type { Samples } from './samples.ts'

const LARGE_BYTES = 64 << 20
const SMALL_FILES = { count: 1000, bytes: 1024, folders: 10, sentSingly: 50 }
/** A quick typist's pace. */
const KEY_PAUSE_MS = 50
/** Long enough for the session to have let go of its stream from the host. */
const ASLEEP_MS = 1500

const NAMES = {
  key: 'keystroke echo',
  frozenKey: 'keystroke echo from frozen',
  upload: 'file in',
  download: 'file out',
  output: 'process output',
  folderIn: '1,000 small files in, as a folder',
  folderOut: '1,000 small files out, as a folder',
  single: 'one small file in',
}

function requireAll(what: string, got: number, wanted: number): void {
  if (got !== wanted) throw new Error(`${what} came to ${got}, not ${wanted}`)
}

/** From the SDK's write to the echo of bash's line editor. */
async function timeKeystrokes(samples: Samples, sandbox: Sandbox, rounds: number): Promise<void> {
  using session = await sandbox.session()
  let awaited = { text: '$ ', ...Promise.withResolvers<void>() }
  using terminal = await session.open({
    onOutput: (event) => {
      if ('data' in event && Buffer.from(event.data).includes(awaited.text)) awaited.resolve()
    },
  })
  await awaited.promise
  const press = (name: string): Promise<unknown> => {
    awaited = { text: 'k', ...Promise.withResolvers<void>() }
    return Promise.all([samples.time(name, () => awaited.promise), terminal.write('k')])
  }
  for (let round = 0; round < rounds; round++) {
    await sleep(KEY_PAUSE_MS)
    await press(NAMES.key)
    if (round % 5 !== 0) continue
    await sandbox.standby()
    await sleep(ASLEEP_MS)
    await press(NAMES.frozenKey)
  }
}

async function countBytes(chunks: AsyncIterable<Uint8Array>): Promise<number> {
  let count = 0
  for await (const { length } of chunks) count += length
  return count
}

async function timeLargeFile(samples: Samples, sandbox: Sandbox): Promise<void> {
  const content = randomBytes(LARGE_BYTES)
  await samples.time(NAMES.upload, () => sandbox.files.write('large', content))
  requireAll(
    'the download',
    await samples.time(NAMES.download, async () => countBytes(await sandbox.files.readStream('large'))),
    LARGE_BYTES,
  )
  const remote = await samples.time(NAMES.output, async () => {
    const cat = await sandbox.processes.start(['cat', 'large'])
    let count = 0
    for await (const event of cat.output()) if ('data' in event) count += event.data.length
    requireAll('the output', count, LARGE_BYTES)
    return cat
  })
  await remote.remove()
  await sandbox.exec('rm large; sync')
}

/** As `catnap sandbox cp` does it, from local disk to local disk. */
async function timeSmallFiles(samples: Samples, sandbox: Sandbox): Promise<void> {
  using scratch = fs.mkdtempDisposableSync(path.join(os.tmpdir(), 'catnap-bench-'))
  const [from, to] = [path.join(scratch.path, 'from'), path.join(scratch.path, 'to')]
  for (let index = 0; index < SMALL_FILES.count; index++) {
    const folder = path.join(from, String(index % SMALL_FILES.folders))
    fs.mkdirSync(folder, { recursive: true })
    fs.writeFileSync(path.join(folder, `${index}.txt`), randomBytes(SMALL_FILES.bytes))
  }
  await samples.time(NAMES.folderIn, () => sandbox.files.unpack('small', packFolder(from).archive))
  await samples.time(NAMES.folderOut, async () => unpackFolder(await sandbox.files.pack('small'), to))
  requireAll('the folder', fs.globSync('*/*.txt', { cwd: to }).length, SMALL_FILES.count)
  for (let index = 0; index < SMALL_FILES.sentSingly; index++)
    await samples.time(NAMES.single, () => sandbox.files.write(`small/single/${index}`, randomBytes(SMALL_FILES.bytes)))
  await sandbox.exec('rm -r small; sync')
}

export function measureInteractive(bench: Bench): Promise<void> {
  const { rounds, report } = bench
  return onPlatform(bench, {}, async ({ catnap }) => {
    const sandbox = await catnap.sandboxes.create(SIZE)
    await timeKeystrokes(report.samples, sandbox, rounds)
    for (let round = 0; round < rounds; round += ROUNDS_PER_TRANSFER) {
      await timeLargeFile(report.samples, sandbox)
      await timeSmallFiles(report.samples, sandbox)
    }
    for (const name of [NAMES.upload, NAMES.download, NAMES.output])
      report.figures[`${name}, MB/s`] = LARGE_BYTES / 1000 / report.median(name)
    report.figures['small files one by one / as a folder'] =
      (SMALL_FILES.count * report.median(NAMES.single)) / report.median(NAMES.folderIn)
  })
}
