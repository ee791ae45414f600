import { spawn } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import path from 'node:path'
import { text } from 'node:stream/consumers'
import { onTestFinished } from 'vitest'

export const ROOT = path.resolve(import.meta.dirname, '../..')

/** In the cache, so that the guest's image can be linked into it. */
export function newFolder() {
  const folder = fs.mkdtempSync(path.join(process.env.CATNAP_CACHE, 'test-'))
  onTestFinished(() => fs.rmSync(folder, { recursive: true, force: true }))
  return folder
}

/** Nothing of the user's own Cloudflare account, catnap or proxy reaches the program. */
export async function execute([program, ...args], { env = {}, input = '', cwd } = {}) {
  const { PATH, CATNAP_CACHE, NODE_COMPILE_CACHE } = process.env
  const child = spawn(program, args, { cwd, env: { PATH, CATNAP_CACHE, NODE_COMPILE_CACHE, ...env } })
  child.stdin.on('error', () => {}).end(input)
  const [stdout, stderr, [status]] = await Promise.all([text(child.stdout), text(child.stderr), once(child, 'exit')])
  return { status, stdout, stderr }
}

export function catnap(args, { wrapper = [], from = ROOT, ...options } = {}) {
  return execute([...wrapper, process.execPath, path.join(from, 'cli/main.ts'), ...args], options)
}

/** The first shell example under a heading of the manual. */
export function example(page, heading) {
  const manual = fs.readFileSync(path.join(ROOT, 'docs', page), 'utf8')
  return /```sh\n([^]*?)```/.exec(manual.slice(manual.indexOf(`# ${heading}\n`)))[1]
}

/** Runs it with `catnap` on the path. */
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
