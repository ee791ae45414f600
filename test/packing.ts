import { execFileSync } from 'node:child_process'
import fs from 'node:fs'
import path from 'node:path'
import { ROOT } from './folders.ts'

export function run(cwd, [program, ...args], env = process.env) {
  try {
    return execFileSync(program, args, { cwd, env, encoding: 'utf8', stdio: 'pipe' })
  } catch (error) {
    throw new Error(`${error.message}\n${error.stdout}`, { cause: error })
  }
}

/** Copies what a commit of the checkout would have, and returns the names. */
export function copySources(target) {
  const names = run(ROOT, ['git', 'ls-files', '-z', '--cached', '--others', '--exclude-standard'])
    .split('\0')
    .filter((name) => name && fs.existsSync(path.join(ROOT, name)))
  for (const name of names) fs.cpSync(path.join(ROOT, name), path.join(target, name))
  return names
}

/** Packs a copy, since `npm pack` rebuilds the SDK that other tests are importing. */
export function pack(scratch) {
  const source = path.join(scratch, 'source')
  const sources = copySources(source)
  fs.symlinkSync(path.join(ROOT, 'node_modules'), path.join(source, 'node_modules'))
  const [{ filename, files }] = JSON.parse(run(source, ['npm', 'pack', '--json']))
  return { tarball: path.join(source, filename), files, sources }
}

/** The second call must not compile, so types that are all `any` fail. */
const TYPED = `
import { Catnap, CatnapError, type SandboxInfo } from 'catnap-sandbox'
export async function stateOf(catnap: Catnap): Promise<SandboxInfo['state']> {
  const sandbox = await catnap.sandboxes.create({ memoryMiB: 256 })
  // @ts-expect-error
  await catnap.sandboxes.create({ memoryMiB: 'much' })
  return sandbox.info.state
}
export const isOurs = (error: unknown): boolean => error instanceof CatnapError
`

export function compileAgainstSdk(project) {
  fs.writeFileSync(path.join(project, 'typed.mts'), TYPED)
  const flags = ['--noEmit', '--strict', '--module', 'nodenext', '--target', 'esnext', '--skipLibCheck', 'false']
  return run(project, [path.join(ROOT, 'node_modules/.bin/tsc'), ...flags, 'typed.mts'])
}
