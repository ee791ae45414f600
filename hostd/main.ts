// Usage: main.ts run|doctor OPTIONS    OPTIONS is HostOptions as JSON, or the path of a file that holds them.
import fs from 'node:fs'
import path from 'node:path'
import v8 from 'node:v8'
import { messageOf } from '../protocol/errors.ts'
import { HostConfig, HostOptions } from '../protocol/host-options.ts'
import { parseInput, parseJson } from '../protocol/parse.ts'
import { startDaemon } from './daemon.ts'
import { checkMachine } from './doctor.ts'
import { createLog } from './log.ts'

async function run(options: HostOptions): Promise<never> {
  // A burst of work would otherwise grow the young generation by some 60 MiB, which V8 does not give back.
  v8.setFlagsFromString('--semi-space-growth-factor=1')
  const log = createLog(options.name)
  const stopRequested = new Promise<'save' | 'handOver'>((resolve) => {
    // `disconnect` is how `catnap up` says stop, and also what happens if it is killed.
    for (const event of ['SIGINT', 'SIGTERM', 'disconnect']) process.on(event, () => resolve('save'))
    process.on('SIGUSR2', () => resolve('handOver'))
    if (process.send && !process.connected) resolve('save')
  })
  try {
    const daemon = await startDaemon(options, log)
    void daemon.ready.then(() => process.connected && process.send?.('ready'))
    if ((await stopRequested) === 'handOver') {
      await daemon.handOver()
      log.info('left every VM to the next hostd')
      process.exit(0)
    }
    log.info('saving every sandbox')
    const savedAll = await daemon.stop()
    log.info({ savedAll }, 'stopped')
    process.exit(savedAll ? 0 : 1)
  } catch (error) {
    log.fatal({ err: error }, messageOf(error))
    process.exit(1)
  }
}

function readOptions(source: string): HostOptions {
  try {
    const given = source.trimStart().startsWith('{')
      ? parseInput(HostOptions, parseJson(Buffer.from(source)), 'option')
      : parseInput(HostConfig, parseJson(fs.readFileSync(source)), 'option')
    return { ...given, folder: path.resolve(given.folder) }
  } catch (error) {
    console.error(`hostd cannot use its options: ${messageOf(error)}`)
    process.exit(2)
  }
}

const [command, source] = process.argv.slice(2)
if (!source || (command !== 'run' && command !== 'doctor')) {
  console.error('Usage: hostd/main.ts run|doctor OPTIONS_AS_JSON|FILE (docs/hosts.md lists the options)')
  process.exit(2)
}
const options = readOptions(source)
if (command === 'run') await run(options)
else console.log(JSON.stringify(await checkMachine(options)))
