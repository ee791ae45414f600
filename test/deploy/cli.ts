import fs from 'node:fs'
import path from 'node:path'
import { runProgram } from '../e2e/clients.ts'
import { ROOT } from '../folders.ts'

/** Nothing of the user's own Cloudflare account, catnap or proxy reaches the program. */
export function execute([program, ...args], { env = {}, input, cwd } = {}) {
  const { PATH, CATNAP_CACHE, NODE_COMPILE_CACHE } = process.env
  return runProgram(program, args, { input, cwd, env: { PATH, CATNAP_CACHE, NODE_COMPILE_CACHE, ...env } })
}

export function catnap(args, { wrapper = [], from = ROOT, ...options } = {}) {
  return execute([...wrapper, process.execPath, path.join(from, 'cli/main.ts'), ...args], options)
}

/** Runs a block of the manual with `catnap` on the path. */
export function runExample(script, { wrapper = [], env, ...options } = {}) {
  const PATH = `${path.join(ROOT, 'bin')}:${env?.PATH ?? process.env.PATH}`
  return execute([...wrapper, 'bash', '--norc', '-euo', 'pipefail', '-c', script], {
    ...options,
    env: { ...env, PATH },
  })
}

export function modeOf(file) {
  return fs.statSync(file).mode & 0o777
}
