// Runs the Worker's bundle in workerd. It is a process of its own because Miniflare ends workerd at the
// first SIGINT, and the Worker must outlive the hosts that are still saving.
import fs from 'node:fs'
import path from 'node:path'
import { messageOf } from '../../protocol/errors.ts'
import { inPackage } from '../paths.ts'
import { log, startRuntime, WorkerSettings } from './runtime.ts'

const settings = WorkerSettings.parse(JSON.parse(process.env.CATNAP_WORKER ?? ''))
delete process.env.CATNAP_WORKER
const stopRequested = new Promise((resolve) =>
  process.connected ? process.once('disconnect', resolve) : resolve(null),
)
try {
  // Tests run the bundle inside a wrapper that holds it to Cloudflare's limits.
  const script = process.env.CATNAP_WORKER_SCRIPT ?? inPackage('dist/worker/index.js')
  const runtime = await startRuntime(settings, script)
  const url = await runtime.ready
  fs.writeFileSync(path.join(settings.folder, 'pid'), `${process.pid}\n`)
  if (process.connected) process.send?.(Number(url.port || 80))
  await stopRequested
  await runtime.dispose()
  fs.rmSync(path.join(settings.folder, 'pid'))
  process.exit(0)
} catch (error) {
  const isPortTaken = /address already in use/i.test(messageOf(error))
  log('fatal', isPortTaken ? `port ${settings.port} is in use; choose another with --port` : messageOf(error))
  process.exit(1)
}
