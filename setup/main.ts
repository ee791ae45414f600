// `npm run setup`. Every step is skipped when its result is current. Until `npm ci` has run, only
// Node's own modules can be imported.
import fs from 'node:fs'
import path from 'node:path'
import { hashSources, refresh } from './artifacts.ts'
import { bundleWorker, compileSdk } from './bundles.ts'
import { buildGuest } from './guest.ts'
import { buildNative } from './native.ts'
import { progress, projectRoot, run } from './shell.ts'
import { installSystemPackages } from './toolchain.ts'

async function setUp(cache: string | undefined): Promise<void> {
  if (!cache) throw new Error('start this with `npm run setup`')
  await refresh('node_modules/.catnap-stamp', hashSources(['package-lock.json']), () => {
    progress('installing npm packages')
    run('npm', ['ci', '--include=dev', '--no-audit', '--no-fund', '--loglevel=error'])
  })
  installSystemPackages()
  const guest = { ...(await buildGuest(cache)), native: await buildNative(cache) }

  const guestFile = path.join(projectRoot, 'dist/guest.json')
  fs.mkdirSync(path.dirname(guestFile), { recursive: true })
  fs.writeFileSync(`${guestFile}.${process.pid}`, JSON.stringify(guest, null, 2))
  fs.renameSync(`${guestFile}.${process.pid}`, guestFile)
  await bundleWorker()
  await compileSdk()
}

try {
  await setUp(process.env.CATNAP_CACHE)
} catch (error) {
  progress(`failed: ${error instanceof Error ? error.message : String(error)}`)
  process.exitCode = 1
}
