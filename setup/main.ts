// `npm run setup`. Every step is skipped when its result is current. Until `npm ci` has run, only
// Node's own modules can be imported.
import fs from 'node:fs'
import path from 'node:path'
import { hashSources, refresh } from './artifacts.ts'
import { bundleWorker, compileSdk } from './bundles.ts'
import { bundleDashboard } from './dashboard.ts'
import { buildGuest } from './guest.ts'
import { lock } from './lock.ts'
import { buildNative } from './native.ts'
import { USE_STAMP } from './old-copies.ts'
import { installNpmPackages, progress, projectRoot } from './shell.ts'
import { installSystemPackages } from './toolchain.ts'

async function setUpHosting(cache: string): Promise<void> {
  installSystemPackages()
  const guest = { ...(await buildGuest(cache)), native: await buildNative(cache) }
  const guestFile = path.join(projectRoot, 'dist/guest.json')
  fs.writeFileSync(`${guestFile}.new`, JSON.stringify(guest, null, 2))
  fs.renameSync(`${guestFile}.new`, guestFile)
}

async function setUp(cache: string | undefined): Promise<void> {
  if (!cache) throw new Error('start this with `npm run setup`')
  fs.mkdirSync(path.join(projectRoot, 'dist'), { recursive: true })
  using _lock = lock(path.join(projectRoot, 'dist/setup.lock'))
  // An installed package's copy is made with its npm packages and the SDK.
  if (!fs.existsSync(path.join(projectRoot, USE_STAMP))) {
    await refresh('node_modules/.catnap-stamp', hashSources(['package-lock.json']), () =>
      installNpmPackages(projectRoot),
    )
    await compileSdk()
  }
  if (!process.argv.includes('--worker-only')) await setUpHosting(cache)
  await bundleDashboard()
  await bundleWorker()
}

try {
  await setUp(process.env.CATNAP_CACHE)
} catch (error) {
  progress(`failed: ${error instanceof Error ? error.message : String(error)}`)
  process.exitCode = 1
}
