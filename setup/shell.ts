import { execFileSync, spawnSync } from 'node:child_process'
import path from 'node:path'

export const projectRoot = path.resolve(import.meta.dirname, '..')

/** Progress goes to stderr, so that a command's `--json` output stays alone on stdout. */
export function progress(message: string): void {
  console.error(`setup: ${message}`)
}

interface RunOptions {
  cwd?: string
  env?: Record<string, string>
  input?: string
}

/** Runs a program with its output on stderr, and throws if it fails. */
export function run(program: string, args: string[], { cwd = projectRoot, env, input = '' }: RunOptions = {}): void {
  const { status, error } = spawnSync(program, args, {
    cwd,
    env: { ...process.env, ...env },
    input,
    stdio: ['pipe', 2, 2],
  })
  if (status !== 0) throw new Error(`\`${[program, ...args].join(' ')}\` failed: ${error?.message ?? 'see above'}`)
}

/** The program's output, or null if it is missing or fails. */
export function tryOutput(program: string, args: string[]): string | null {
  const { status, stdout } = spawnSync(program, args, { encoding: 'utf8', cwd: '/' })
  return status === 0 ? stdout : null
}

export function outputBytes(program: string, args: string[], options: RunOptions = {}): Buffer {
  return execFileSync(program, args, { ...options, maxBuffer: 1 << 30 })
}

/** At the lock file's versions, whatever the npm that started this was told. No package needs its install script. */
export function installNpmPackages(cwd: string): void {
  progress('installing npm packages')
  const flags = ['--include=dev', '--include=optional', '--ignore-scripts', '--no-global', '--no-audit', '--no-fund']
  run('npm', ['ci', ...flags, '--no-update-notifier', '--loglevel=error'], { cwd })
}
