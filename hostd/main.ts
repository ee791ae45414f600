// Usage: main.ts run|doctor OPTIONS    OPTIONS is HostOptions as JSON.
import path from 'node:path'
import v8 from 'node:v8'
import { messageOf } from '../protocol/errors.ts'
import { HostOptions } from '../protocol/host-options.ts'
import { parseInput } from '../protocol/parse.ts'
import { startDaemon } from './daemon.ts'
import { checkMachine } from './doctor.ts'
import { createLog } from './log.ts'

async function run(options: HostOptions): Promise<never> {
  // A burst of work would otherwise grow the young generation by some 60 MiB, which V8 does not give back.
  v8.setFlagsFromString('--semi-space-growth-factor=1')
  const log = createLog(options.name)
  const stopRequested = new Promise<void>((resolve) => {
    // `disconnect` is how `catnap up` says stop, and also what happens if it is killed.
    for (const event of ['SIGINT', 'SIGTERM', 'disconnect']) process.on(event, () => resolve())
    if (process.send && !process.connected) resolve()
  })
  try {
    const daemon = await startDaemon(options, log)
    void daemon.ready.then(() => process.connected && process.send?.('ready'))
    await stopRequested
    log.info('saving every sandbox')
    const savedAll = await daemon.stop()
    log.info({ savedAll }, 'stopped')
    process.exit(savedAll ? 0 : 1)
  } catch (error) {
    log.fatal({ err: error }, messageOf(error))
    process.exit(1)
  }
}

const [command, json] = process.argv.slice(2)
if (!json || (command !== 'run' && command !== 'doctor')) {
  console.error('Usage: hostd/main.ts run|doctor OPTIONS_AS_JSON (docs/hosts.md lists the options)')
  process.exit(2)
}
const given = parseInput(HostOptions, JSON.parse(json), 'option')
const options = { ...given, folder: path.resolve(given.folder) }
if (command === 'run') await run(options)
else console.log(JSON.stringify(await checkMachine(options)))
