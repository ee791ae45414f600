import fs from 'node:fs'
import { createRequire } from 'node:module'
import path from 'node:path'

const root = path.resolve(import.meta.dirname, '../..')
/** The one that wrangler bundles with. */
const esbuild = createRequire(import.meta.resolve('wrangler'))('esbuild')

export function readWorkerConfig() {
  return JSON.parse(fs.readFileSync(path.join(root, 'dist/worker/config.json'), 'utf8'))
}

/** Writes the script, held to Cloudflare's limits, beside the original, and returns its path. */
export async function wrapWorker(script, name, classes = readWorkerConfig().durable_objects.bindings) {
  const contents = [
    `import { limitHandler, limitObject } from './guards.ts'`,
    `import * as worker from ${JSON.stringify(script)}`,
    'export default limitHandler(worker.default)',
    ...classes.map(({ class_name: each }) => `export const ${each} = limitObject(worker.${each})`),
  ].join('\n')
  const { outputFiles } = await esbuild.build({
    stdin: { contents, resolveDir: import.meta.dirname },
    bundle: true,
    format: 'esm',
    external: ['cloudflare:*', 'node:*'],
    logLevel: 'error',
    write: false,
  })
  const file = path.join(path.dirname(script), name)
  // Another run of the tests may be starting a platform from it.
  fs.writeFileSync(`${file}.${process.pid}`, outputFiles[0].contents)
  fs.renameSync(`${file}.${process.pid}`, file)
  return file
}
