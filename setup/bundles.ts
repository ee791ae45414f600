import fs from 'node:fs'
import path from 'node:path'
import { hashSources, refresh } from './artifacts.ts'
import { progress, projectRoot, run } from './shell.ts'

const OFFLINE_WRANGLER = {
  CLOUDFLARE_CF_FETCH_ENABLED: 'false',
  WRANGLER_SEND_METRICS: 'false',
  WRANGLER_SEND_ERROR_REPORTS: 'false',
  WRANGLER_HIDE_BANNER: 'true',
  WRANGLER_NO_SKILLS_UPDATE_PROMPTS: 'true',
  WRANGLER_LOG: 'warn',
  WRANGLER_WRITE_LOGS: 'false',
}

export function bundle(entry: string, folder: string): void {
  run('node_modules/.bin/wrangler', ['deploy', entry, '--dry-run', '--outdir', folder], { env: OFFLINE_WRANGLER })
}

/** The bundle that a deployment would upload, and wrangler.toml as JSON for the local runtime. */
export async function bundleWorker(): Promise<void> {
  const key = hashSources([
    '{worker,protocol}/**/*.ts',
    'dist/dashboard.stamp',
    'wrangler.toml',
    'package*.json',
    'setup/bundles.ts',
  ])
  await refresh('dist/worker.stamp', key, async () => {
    progress('bundling the Worker')
    bundle('worker/index.ts', 'dist/worker')
    Object.assign(process.env, OFFLINE_WRANGLER)
    // Imported late: on a fresh clone it is installed only by an earlier step.
    const { unstable_readConfig: readConfig } = await import('wrangler')
    const config = readConfig({ config: path.join(projectRoot, 'wrangler.toml') })
    fs.writeFileSync(path.join(projectRoot, 'dist/worker/config.json'), JSON.stringify(config))
  })
}

export async function compileSdk(): Promise<void> {
  await refresh('dist/sdk.stamp', hashSources(['{sdk,protocol}/**/*.{ts,json}', 'package-lock.json']), () => {
    progress('compiling the SDK')
    run('node_modules/.bin/tsc', ['--project', 'sdk'])
  })
}
