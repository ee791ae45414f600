import { spawnSync } from 'node:child_process'
import fs from 'node:fs'
import type { Command } from 'commander'
import { inPackage } from './paths.ts'

/** The arguments of setup/main.ts for each command that is more than a client. */
const NEEDS = new Map([
  ['catnap up', []],
  ['catnap demo', []],
  ['catnap doctor', []],
  ['host install', []],
  ['host upgrade', []],
  ['catnap deploy', ['--worker-only']],
])

/** An installed catnap has no `npm run setup`, so a command first sets up what it needs. */
export function setUpFor(command: Command): void {
  const args = NEEDS.get(`${command.parent?.name()} ${command.name()}`)
  if (!args || !fs.existsSync(inPackage('dist/copy.stamp'))) return
  const { status } = spawnSync(process.execPath, [inPackage('setup/main.ts'), ...args], { stdio: ['ignore', 2, 2] })
  if (status !== 0) throw new Error('Set-up failed. Run the command again once the cause above is mended.')
}
