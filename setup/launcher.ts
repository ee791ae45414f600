// Prints the folder that an installed package runs from. It ships compiled, since Node runs no TypeScript
// under node_modules.
import path from 'node:path'
import { ensureCopy } from './package-copy.ts'
import { progress } from './shell.ts'

try {
  const [cache, installed] = [process.env.CATNAP_CACHE, process.argv[2]]
  if (!cache || !installed) throw new Error('start this with `catnap`')
  console.log(ensureCopy(installed, path.resolve(cache, 'packages')))
} catch (error) {
  progress(`failed: ${error instanceof Error ? error.message : String(error)}`)
  process.exitCode = 1
}
